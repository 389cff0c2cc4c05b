"""The flow study: methods side by side on labelled traffic, with the same windows."""

import hashlib
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, model_validator

from edge_agent.errors import UserError
from edge_agent.files import PACKAGED_MODEL
from train.adapt import adapt
from train.checkpoint import Checkpoint
from train.config import Config, load_config
from train.corpus.build import build_windows
from train.evaluation.alerts import alerts_report
from train.evaluation.judge import Fitted, judge
from train.evaluation.ours import (
    Model,
    calibration_for,
    detector_of,
    fitted_in_agent,
    load_model,
    model_fingerprint,
    with_targets_threshold,
    without_model,
)
from train.evaluation.rivals import Rival, Trees, boosted_trees, fitted_rival
from train.evaluation.traffic import Protocol, Split, Traffic, columns_of, read_traffic, split
from train.fit import fit
from train.inputs import read_inputs
from train.studies.config import Seeds, Settings
from train.studies.metrics import Outcome
from train.studies.results import Cell, code_key, fingerprint, markdown_table, run_cells, write_report
from train.tables import ColumnMapping


class CdaAdn(Settings):
    kind: Literal["cda-adn"] = "cda-adn"
    model: Path | None = None  # a checkpoint or a bundle; the shipped one if there is no `config` either
    config: Path | None = None  # trains a model on the source for each seed
    settings: dict[str, Any] = Field(default_factory=dict)  # changes to `config`
    stage_two: bool = False  # tunes the heads as `edge-train adapt` does, in place of the agent's closed form
    vetted: bool = False
    network: bool = True
    threshold: Literal["source", "target"] = "source"  # for a model that scores as the paper does


Method = CdaAdn | Rival | Trees
Fit = Callable[[Split, int, float], Fitted]  # takes the seed and the threshold's quantile


class Target(Protocol):
    path: Path
    columns: ColumnMapping | None = None
    blank_addresses: bool = False
    methods: tuple[str, ...] | None = None  # all, if not given


class FlowStudy(Settings):
    study: Literal["flows"] = "flows"
    seeds: Seeds = (0, 1, 2, 3, 4)
    source: tuple[Path, ...] = ()
    per: tuple[Literal["window", "flow"], ...] = Field(default=("window", "flow"), min_length=1)
    datasets: dict[str, Target] = Field(min_length=1)
    methods: dict[str, Annotated[Method, Field(discriminator="kind")]] = Field(min_length=1)

    @model_validator(mode="before")
    @classmethod
    def _inherit(cls, content: dict[str, Any]) -> dict[str, Any]:
        """`like = NAME` starts a data set or a method from an earlier one."""
        for part in ("datasets", "methods"):
            if isinstance(entries := content.get(part), dict):
                content = content | {part: _inherited(entries)}
        return content


def _inherited(entries: dict[str, Any]) -> dict[str, Any]:
    done: dict[str, Any] = {}
    for name, entry in entries.items():
        if isinstance(entry, dict) and "like" in entry:
            if (like := str(entry["like"])) not in done:
                raise ValueError(f"{name!r} is like {like!r}, which isn't above it")
            entry = _merged(done[like], {key: value for key, value in entry.items() if key != "like"})
        done[name] = entry
    return done


def _merged(base: Any, changes: Any) -> Any:
    if isinstance(base, dict) and isinstance(changes, dict):
        return base | {key: _merged(base.get(key), value) for key, value in changes.items()}
    return changes


class Bench:
    """Makes a study's cells. A stage I is trained once, and kept under `output` for all cells that can share it."""

    def __init__(self, study: FlowStudy, output: Path, data: Path, folder: Path) -> None:
        self._study, self._output, self._data, self._folder = study, output, data, folder
        self._read = lru_cache(read_traffic)
        self._trees = lru_cache(lambda config: boosted_trees(build_windows(self.source, config)[0], config))
        self._outcomes = lru_cache(1)(lambda compute: compute())  # a trial's cells are neighbours

    @cached_property
    def source(self) -> list[np.ndarray]:
        if not self._study.source:
            raise UserError("a method learns from the source, and there is none; list its files under source")
        return list(read_inputs(self._data / path for path in self._study.source).values())

    @cached_property
    def _source_key(self) -> str:
        return fingerprint(*columns_of(self.source))

    def traffic(self, target: Target) -> Traffic:
        return self._read(self._data / target.path, target.columns, target.blank_addresses)

    def report(self) -> str:
        outcomes, sizes = run_cells(self._cells(), self._output), {}
        for (dataset, _), seeds in outcomes.items():
            first = next(iter(seeds.values()))
            counts = (first.notes["calibration_flows"], (~first.attack).sum(), first.attack.sum())
            sizes[dataset] = [dataset, *(f"{count:,}" for count in counts)]
        table = markdown_table(["Data", "Calibration flows", "Judged, normal", "Judged, attacks"], sizes.values())
        suffix = f", per {self._study.per[0]}"  # either unit's notes have the alerts
        runs = {
            (dataset.removesuffix(suffix), method): [outcome.notes for outcome in seeds.values()]
            for (dataset, method), seeds in outcomes.items()
            if dataset.endswith(suffix)
        }
        paths = {target.path for target in self._study.datasets.values()}
        alerts = alerts_report(runs, with_totals=1 < len(paths) == len(self._study.datasets))
        settings = self._study.model_dump(mode="json")
        return write_report(outcomes, self._output, settings, f"## Sizes\n\n{table}", alerts)

    def _cells(self) -> list[Cell]:
        cells, study = [], self._study
        for name, target in study.datasets.items():
            if unknown := set(target.methods or ()) - set(study.methods):
                raise UserError(f"{name!r} lists the method {min(unknown)!r}, which has no table; correct the name")
            traffic = self.traffic(target)
            common = [traffic.fingerprint(), target.model_dump(include=set(Protocol.model_fields))]
            for title in target.methods or study.methods:
                key, fit_to = self._method(study.methods[title], traffic)
                for seed in study.seeds:
                    trial = partial(_trial, fit_to, traffic, target, seed)
                    for unit in study.per:
                        compute = partial(self._outcome, trial, unit)
                        cells.append(Cell(f"{name}, per {unit}", title, seed, [common, key], compute))
        return cells

    def _outcome(self, trial: Callable[[], dict[str, Outcome]], unit: str) -> Outcome:
        return self._outcomes(trial)[unit]

    def _method(self, method: Method, traffic: Traffic) -> tuple[Any, Fit]:
        """What the method's outcome depends on, and how to fit it."""
        key = [method.model_dump(exclude={"model", "config"})]
        if isinstance(method, Rival):
            source = self.source if method.with_source else []
            return [key, method.with_source and self._source_key], partial(fitted_rival, method, source)
        if isinstance(method, Trees):
            return [key, self._source_key], partial(self._fitted_trees, method)
        start = self.start(method, traffic)
        uses_source = (method.stage_two and self._study.source) or isinstance(start, Config)
        origin = start.model_dump() if isinstance(start, Config) else model_fingerprint(start)
        return [key, origin, bool(uses_source) and self._source_key], partial(self._fitted, method, start)

    def start(self, method: CdaAdn, traffic: Traffic) -> Model | Config:
        if method.config:
            if method.model:
                raise UserError("a method has both a model and a config; keep one")
            return load_config(self._folder / method.config).changed(method.settings, "a method's settings")
        model = load_model(method.model and self._folder / method.model, traffic)
        if (method.stage_two or method.settings) and not isinstance(model, Checkpoint):
            model = Checkpoint.load(self._folder / (method.model or PACKAGED_MODEL))
        if isinstance(model, Checkpoint):
            model.config.changed(method.settings, "a method's settings")
        return model

    def adapted(self, method: CdaAdn, start: Model | Config, parts: Split, seed: int) -> Model:
        model = self._stage_one(start.changed({"seed": seed})) if isinstance(start, Config) else start
        if not (method.stage_two and isinstance(model, Checkpoint)):
            return model
        config = start if isinstance(start, Config) else model.config.changed({"device": "auto", **method.settings})
        count = -(-len(parts.calibration) // parts.window)
        source = self.source if self._study.source else []
        return adapt(model, source, [parts.calibration], config.changed({"seed": seed, "adapt.windows": count}))

    def _stage_one(self, config: Config) -> Checkpoint:
        origin = config.model_dump_json(exclude={"adapt"}) + self._source_key + code_key()
        key = hashlib.sha256(origin.encode()).hexdigest()
        if not (path := self._output / "cells" / f"stage-one-{key[:16]}.pt").exists():
            fit(self.source, config).save(path)
        return replace(Checkpoint.load(path), config=config)

    def _fitted(self, method: CdaAdn, start: Model | Config, parts: Split, seed: int, quantile: float) -> Fitted:
        model = self.adapted(method, start, parts, seed)
        model = model if method.network else without_model()
        detector, calibration = detector_of(model), calibration_for(model, parts, method.vetted)
        if method.threshold == "target":
            detector = with_targets_threshold(detector, calibration, parts.window, quantile)
        return fitted_in_agent(detector, calibration, parts.window)

    def _fitted_trees(self, method: Trees, parts: Split, seed: int, quantile: float) -> Fitted:
        """Like the shipped model, they are trained once for all seeds."""
        detector = self._trees(Config(imagined_sites=method.imagined_sites))
        return fitted_in_agent(detector, calibration_for(detector, parts, method.vetted), parts.window)


def _trial(fit_to: Fit, traffic: Traffic, target: Target, seed: int) -> dict[str, Outcome]:
    parts = split(traffic, target, seed)
    return judge(fit_to(parts, seed, target.quantile), parts, target.quantile)


def run(config: FlowStudy, output: Path, data: Path = Path(), folder: Path = Path()) -> str:
    """Writes the report under `output` and returns its Markdown. Models and configs are relative to `folder`."""
    return Bench(config, output, data, folder).report()
