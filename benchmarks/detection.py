"""Detection on labelled sites: the defaults, each part of the model, a rival, and calibration with attacks in it."""

import logging
from collections.abc import Callable
from concurrent.futures import Future, ProcessPoolExecutor
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from unittest.mock import patch

import click
import numpy as np
import torch

from benchmarks.measure import print_table
from benchmarks.sites import Recorded, judge
from edge_agent.capture.files import Traffic
from edge_agent.detectors import flows as flow_detector
from edge_agent.engine import Policy
from edge_agent.files import PACKAGED_MODEL
from edge_agent.incidents.alerts import Origin
from edge_agent.inference import scoring
from edge_agent.inference.backends import detector_for
from edge_agent.inference.bundle import Bundle
from edge_agent.inference.scorer import Detector
from edge_agent.offline import calibrated
from edge_agent.site.site import WINDOWS, Schedule
from export.checkpoints import bundle_of
from train.config import Config
from train.evaluation.ours import without_model
from train.evaluation.rivals import Trees, boosted_trees
from train.fit import fit
from train.inputs import read_inputs

Results = dict[str, dict]  # by site
_COLUMNS = ["Caught", "By alerts", "False alerts", "Normal flagged", "AUC", "MCC"]


def self_taught(detector: Detector, site: Recorded, windows: int = WINDOWS, rate: float = 1.0) -> dict:
    return judge(detector, None, site, Policy(Origin("benchmark"), rate, schedule=Schedule(windows)))


def after_calibrate(normal: Callable[[Recorded], Traffic], detector: Detector, site: Recorded) -> dict:
    return judge(detector, calibrated(detector, [normal(site)]), site, Policy(Origin("benchmark")))


def network_alone(detector: Detector, site: Recorded, windows: int = WINDOWS) -> dict:
    """Operations are left out too, as they are judged by rules for firsts."""
    with patch.object(flow_detector, "_FIRST_CONTROL", np.float32(0)):
        return self_taught(replace(detector, scoring=scoring.DeviationScoring()), site.flows_only, windows)


def classifier_alone(detector: Detector, site: Recorded) -> dict:
    with patch.object(scoring, "NETWORKS_SHARE", 0.0):
        return self_taught(detector, site)


VARIANTS: dict[str, Callable[[Detector, Recorded], dict]] = {
    "Self-taught": self_taught,
    "... `--windows 10`": partial(self_taught, windows=10),
    "... `--windows 0`": partial(self_taught, windows=0),
    "... `--false-alerts-per-day 0.1`": partial(self_taught, rate=0.1),
    "... `--false-alerts-per-day 10`": partial(self_taught, rate=10),
    "... the classifier alone": classifier_alone,
    "... the network alone": network_alone,
    "... the same, `--windows 0`": partial(network_alone, windows=0),
    "... no model": lambda _, site: self_taught(without_model(), site, windows=0),
    "After `calibrate`": partial(after_calibrate, lambda site: site.normal),
    "... on a quarter of the traffic": partial(after_calibrate, lambda site: site.briefly),
    "... with 5% attacks, in runs": partial(after_calibrate, lambda site: site.contaminated(False)),
    "... with 5% attacks, scattered": partial(after_calibrate, lambda site: site.contaminated(True)),
}


@cache
def _sites(folder: Path) -> dict[str, Recorded]:
    return {each.name: Recorded.read(each) for each in sorted(folder.iterdir()) if each.is_dir()}


def _start_worker() -> None:
    logging.disable(logging.WARNING)
    torch.set_num_threads(1)


def _trained(source: Path, seed: int) -> Bundle:
    return bundle_of(fit([*read_inputs([source]).values()], Config(seed=seed)))


def _variant(name: str, bundle: Bundle, sites: Path) -> Results:
    detector = detector_for(bundle, "cpu")
    return {title: VARIANTS[name](detector, site) for title, site in _sites(sites).items()}


def _trees(source: Path, seed: int, sites: Path) -> Results:
    detector = boosted_trees(Trees(kind="boosted-trees"), [*read_inputs([source]).values()], seed)
    return {title: self_taught(detector, site) for title, site in _sites(sites).items()}


def _row(name: str, models: list[list[dict]]) -> list[object]:
    """Each model's counts, and the mean of their other figures."""

    def counts(count: Callable[[dict], int]) -> str:
        return ", ".join(str(sum(map(count, sites))) for sites in models)

    every = [site for sites in models for site in sites]
    flagged, auc, mcc = (np.nanmean([site[key] for site in every]) for key in ("flagged", "auc", "mcc"))
    missed = sorted({attack for site in every for attack in site["missed"]})
    click.echo(f"{name} missed: {', '.join(missed) or 'none'}", err=True)
    caught = counts(lambda site: site["attacks"] - len(site["missed"]))
    alerts = counts(lambda site: site["true"]), counts(lambda site: site["false"])
    return [name, caught, *alerts, f"{flagged:.2%}", f"{auc:.3f}", f"{mcc:.2f}"]


@click.command(help=__doc__)
@click.argument("sites", type=click.Path(path_type=Path, exists=True))
@click.option("--model", type=click.Path(path_type=Path), default=PACKAGED_MODEL)
@click.option("--source", type=click.Path(path_type=Path, exists=True), help="The model's training traffic.")
@click.option("--seeds", default=3, help="With --source: boosted trees for each, and a new model for each but 0.")
@click.option("--apart", multiple=True, help="A site for a second table.")
@click.option("--jobs", default=1, help="Processes; each takes up to 4 GB.")
def main(sites: Path, model: Path, source: Path | None, seeds: int, apart: tuple[str, ...], jobs: int) -> None:
    runs: dict[str, list[Future[Results]]] = {name: [] for name in VARIANTS}
    with ProcessPoolExecutor(jobs, initializer=_start_worker) as pool:

        def try_out(bundle: Bundle) -> None:
            for name in VARIANTS:
                runs[name].append(pool.submit(_variant, name, bundle, sites))

        trainings = [pool.submit(_trained, source, seed) for seed in range(1, seeds)] if source else []
        if source:
            runs["Boosted trees, self-taught"] = [pool.submit(_trees, source, seed, sites) for seed in range(seeds)]
        try_out(Bundle.load(model))
        for training in trainings:
            try_out(training.result())
    names = [*runs["Self-taught"][0].result()]
    for chosen in filter(None, (names, apart)):
        results = {name: [[run.result()[site] for site in chosen] for run in own] for name, own in runs.items()}
        attacks = sum(site["attacks"] for site in results["Self-taught"][0])
        title = f"{len(chosen)} sites, {attacks} attacks"
        print_table(title, ["Detector", *_COLUMNS], [_row(name, models) for name, models in results.items()])


if __name__ == "__main__":
    main()
