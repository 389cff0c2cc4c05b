"""Detection on labelled sites: the defaults, each part of the model, a rival, and calibration with attacks in it."""

import logging
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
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
from edge_agent.inference import surprise
from edge_agent.inference.backends import detector_for, load_detector
from edge_agent.inference.classifier import Classifier
from edge_agent.inference.scorer import Detector
from edge_agent.offline import calibrated
from edge_agent.site.site import WINDOWS, Schedule
from export.checkpoints import bundle_of
from train.config import Config
from train.corpus.build import build_windows
from train.evaluation.ours import without_model
from train.evaluation.rivals import boosted_trees
from train.fit import fit_windows
from train.inputs import read_inputs

Results = dict[str, dict]  # by site
_COLUMNS = ["Caught", "By alerts", "False alerts", "Normal flagged", "AUC", "MCC"]


def self_taught(detector: Detector, site: Recorded, windows: int = WINDOWS, rate: float = 1.0) -> dict:
    return judge(detector, None, site, Policy(Origin("benchmark"), rate, schedule=Schedule(windows)))


def after_calibrate(normal: Callable[[Recorded], Traffic], detector: Detector, site: Recorded) -> dict:
    return judge(detector, calibrated(detector, [normal(site)]), site, Policy(Origin("benchmark")))


def network_alone(detector: Detector, site: Recorded, windows: int = WINDOWS) -> dict:
    """Operations are left out too, as they are judged by rules for firsts."""
    assert isinstance(detector.scoring, surprise.SurpriseScoring)
    alone = replace(detector, scoring=replace(detector.scoring, classifier=None))
    with patch.object(flow_detector, "_FIRST_CONTROL", np.float32(0)):
        return self_taught(alone, site.flows_only, windows)


def classifier_alone(detector: Detector, site: Recorded) -> dict:
    with patch.object(surprise, "NETWORKS_SHARE", 0.0):
        return self_taught(detector, site)


def classifier_blind(detector: Detector, site: Recorded) -> dict:
    """As if no attack were like any generated one."""
    with patch.object(Classifier, "__call__", lambda _, windows, place: np.zeros(len(place[0]), np.float32)):
        return self_taught(detector, site)


Variant = Callable[[Detector, Recorded], dict]
FOR_EACH_SEED: dict[str, Variant] = {
    "Self-taught": self_taught,
    "... `--windows 10`": partial(self_taught, windows=10),
    "... `--windows 0`": partial(self_taught, windows=0),
    "... the classifier alone": classifier_alone,
    "... the classifier suspects nothing": classifier_blind,
    "... the network alone": network_alone,
    "... the same, `--windows 0`": partial(network_alone, windows=0),
}
VARIANTS: dict[str, Variant] = FOR_EACH_SEED | {
    "Self-taught, no model": lambda _, site: self_taught(without_model(), site, windows=0),
    "Self-taught, `--false-alerts-per-day 0.1`": partial(self_taught, rate=0.1),
    "Self-taught, `--false-alerts-per-day 10`": partial(self_taught, rate=10),
    "After `calibrate`": partial(after_calibrate, lambda site: site.normal),
    "... on a quarter of the traffic": partial(after_calibrate, lambda site: site.briefly),
    "... with 5% attacks, in runs": partial(after_calibrate, lambda site: site.contaminated(False)),
    "... with 5% attacks, scattered": partial(after_calibrate, lambda site: site.contaminated(True)),
}
TREES = "Boosted trees in the model's place"


@cache
def _sites(folder: Path) -> dict[str, Recorded]:
    return {each.name: Recorded.read(each) for each in sorted(folder.iterdir()) if each.is_dir()}


def _start_worker() -> None:
    logging.disable(logging.WARNING)
    torch.set_num_threads(1)


def _tried(variant: Variant, detector: Detector, sites: Path) -> Results:
    return {name: variant(detector, site) for name, site in _sites(sites).items()}


def _with_model(name: str, model: Path, sites: Path) -> dict[str, Results]:
    return {name: _tried(VARIANTS[name], load_detector(model, "cpu"), sites)}


def _with_seed(seed: int, source: Path, sites: Path) -> dict[str, Results]:
    """Seed 0 has made the shipped model already."""
    config, results = Config(seed=seed), {}
    corpora = build_windows([*read_inputs([source]).values()], config)
    if seed:
        detector = detector_for(bundle_of(fit_windows(corpora, config)), "cpu")
        results = {name: _tried(variant, detector, sites) for name, variant in FOR_EACH_SEED.items()}
    return results | {TREES: _tried(self_taught, boosted_trees(corpora[0], config), sites)}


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
@click.option("--jobs", default=1, help="Processes; one that trains takes about 11 GB.")
def main(sites: Path, model: Path, source: Path | None, seeds: int, apart: tuple[str, ...], jobs: int) -> None:
    with ProcessPoolExecutor(jobs, initializer=_start_worker) as pool:
        trainings = [pool.submit(_with_seed, seed, source, sites) for seed in range(seeds)[::-1]] if source else []
        trials = [pool.submit(_with_model, name, model, sites) for name in VARIANTS]
    runs: dict[str, list[Results]] = defaultdict(list)
    for job in (*trials, *reversed(trainings)):
        for name, results in job.result().items():
            runs[name].append(results)
    names = [*runs["Self-taught"][0]]
    for chosen in filter(None, (names, apart)):
        rows = [_row(name, [[run[site] for site in chosen] for run in own]) for name, own in runs.items()]
        attacks = sum(runs["Self-taught"][0][site]["attacks"] for site in chosen)
        print_table(f"{len(chosen)} sites, {attacks} attacks", ["Detector", *_COLUMNS], rows)


if __name__ == "__main__":
    main()
