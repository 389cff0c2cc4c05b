"""Detection on labelled sites: the defaults, their ablations, and calibration traffic with attacks in it.

A site is a folder with `normal.*`, `test-*.*` and truth files, as docs/evaluation.md describes.
"""

import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import click
import numpy as np
from sklearn.metrics import matthews_corrcoef, roc_auc_score

from benchmarks.measure import print_table
from calibration.heads import Heads
from edge_agent.capture.files import read_flows
from edge_agent.features.activity import Activity
from edge_agent.files import PACKAGED_MODEL
from edge_agent.flows.record import joined
from edge_agent.incidents.alerts import Origin
from edge_agent.inference.backends import load_detector
from edge_agent.inference.scorer import Detector
from edge_agent.offline import Analysis
from edge_agent.pipeline import Policy
from edge_agent.site.calibrate import calibrate
from edge_agent.site.profile import Profile
from train.evaluation.ours import without_network
from train.evaluation.truth import IGNORE, labels_of, truth_of

CONTAMINATION = 0.05


@dataclass(frozen=True)
class Site:
    normal: np.ndarray
    tests: dict[str, tuple[np.ndarray, np.ndarray]]  # flows and their labels

    @classmethod
    def read(cls, folder: Path) -> "Site":
        tests = {}
        for path in sorted(folder.glob("test-*")):
            if not path.name.endswith(".truth.csv"):
                flows, truth = read_flows(path), truth_of(path)
                name = f"{folder.name}/{path.name.split('.')[0]}"
                tests[name] = flows, labels_of(flows, truth) if truth.exists() else np.full(len(flows), "")
        return cls(read_flows(next(folder.glob("normal.*"))), tests)

    @property
    def briefly(self) -> np.ndarray:
        return self.normal[: max(len(self.normal) // 4, 100)]

    def contaminated(self, is_scattered: bool) -> np.ndarray:
        """The normal flows, with as many flows from each of the site's own attacks, as far as it has them."""
        rng, parts = np.random.default_rng(0), [self.normal]
        attacks = [flows[labels == name] for flows, labels in self.tests.values() for name in _attacks(labels)]
        for flows in attacks:
            count = min(int(len(self.normal) * CONTAMINATION / (1 - CONTAMINATION) / len(attacks)), len(flows))
            flows = joined([rng.permutation(flows)[:count] if is_scattered else flows[:count]])
            times = rng.choice(self.normal["emitted"], count)
            shift = times - flows["emitted"] if is_scattered else times[0] - flows["emitted"][0]
            for name in ("start", "end", "emitted"):
                flows[name] += shift
            parts.append(flows)
        flows = joined(parts)
        return flows.take(np.argsort(flows["emitted"], kind="stable")) if attacks else self.normal


def _attacks(labels: np.ndarray) -> list[str]:
    return sorted(set(labels.tolist()) - {"", IGNORE})


def judge(detector: Detector, profile: Profile, site: Site, per_day: float) -> dict:
    """An incident is false if most of its flows are normal; any other catches the attacks that it has flows of."""
    missed, true_alerts, false_alerts, results = [], 0, 0, []
    for name, (flows, labels) in site.tests.items():
        steps = list(Analysis(detector, profile, Policy(Origin("benchmark"), per_day)).run([Activity().observe(flows)]))
        scores, cases = (np.concatenate([getattr(step, part) for step in steps]) for part in ("scores", "cases"))
        is_flagged = np.zeros(len(flows), bool)
        caught: set[str] = set()
        for incident in {int(alert["incident"]["id"], 16) for step in steps for alert in step.alerts}:
            is_flagged |= (members := cases == incident)
            if (labels[members] == "").mean() > 0.5:
                false_alerts += 1
            elif found := _attacks(labels[members]):
                true_alerts, caught = true_alerts + 1, caught | set(found)
        missed += [f"{name}/{attack}" for attack in _attacks(labels) if attack not in caught]
        kept = labels != IGNORE
        results.append((np.where(labels == "", "", np.char.add(name, labels))[kept], scores[kept], is_flagged[kept]))
    labels, scores, is_flagged = map(np.concatenate, zip(*results, strict=True))
    is_normal = labels == ""
    pairs = [is_normal | (labels == attack) for attack in _attacks(labels)]
    return {
        "attacks": len(pairs),
        "missed": missed,
        "true": true_alerts,
        "false": false_alerts,
        "flagged": is_flagged[is_normal].mean(),
        "auc": np.mean([roc_auc_score(~is_normal[pair], scores[pair]) for pair in pairs]) if pairs else np.nan,
        "mcc": matthews_corrcoef(~is_normal, is_flagged) if pairs else np.nan,
    }


def _row(name: str, sites: list[dict]) -> list[object]:
    attacks, true, false = (sum(site[key] for site in sites) for key in ("attacks", "true", "false"))
    flagged, auc, mcc = (np.nanmean([site[key] for site in sites]) for key in ("flagged", "auc", "mcc"))
    missed = [attack for site in sites for attack in site["missed"]]
    click.echo(f"{name} missed: {', '.join(missed) or 'none'}", err=True)
    return [name, f"{attacks - len(missed)} of {attacks}", true, false, f"{flagged:.2%}", f"{auc:.3f}", f"{mcc:.2f}"]


def _variants(
    detector: Detector, stage_two: Callable[[Site], Heads] | None
) -> Iterator[tuple[str, Detector, Callable]]:
    def fitted(flows: np.ndarray, used: Detector = detector, heads: Heads | None = None) -> Profile:
        return calibrate(used, Activity().observe(flows), heads=heads)

    plain = without_network(detector)
    yield "Defaults", detector, lambda site: fitted(site.normal)
    yield "Heads not fitted", detector, lambda site: fitted(site.normal, heads=detector.heads)
    yield "No network", plain, lambda site: fitted(site.normal, plain, plain.heads)
    yield "A quarter of the calibration traffic", detector, lambda site: fitted(site.briefly)
    yield "... heads not fitted", detector, lambda site: fitted(site.briefly, heads=detector.heads)
    if stage_two:
        yield "Heads from stage II", detector, lambda site: fitted(site.normal, heads=stage_two(site))
    yield "5% attacks in calibration, in runs", detector, lambda site: fitted(site.contaminated(False))
    yield "5% attacks in calibration, scattered", detector, lambda site: fitted(site.contaminated(True))


def _stage_two(checkpoint: Path, source: Path) -> Callable[[Site], Heads]:
    from train.adapt import adapt
    from train.checkpoint import Checkpoint
    from train.inputs import read_inputs

    parent, recordings = Checkpoint.load(checkpoint), list(read_inputs([source], None).values())

    def heads(site: Site) -> Heads:
        target = adapt(parent, recordings, [site.normal]).target
        assert target
        return target.heads

    return heads


@click.command(help=__doc__)
@click.argument("sites", type=click.Path(path_type=Path, exists=True))
@click.option("--model", type=click.Path(path_type=Path), default=PACKAGED_MODEL)
@click.option("--false-alerts-per-day", default=1.0)
@click.option(
    "--stage-two", type=click.Path(path_type=Path), nargs=2, metavar="CHECKPOINT SOURCE", help="Of the model."
)
def main(sites: Path, model: Path, false_alerts_per_day: float, stage_two: tuple[Path, Path] | None) -> None:
    logging.getLogger("edge_agent").setLevel(logging.ERROR)
    loaded = [Site.read(folder) for folder in sorted(sites.iterdir()) if folder.is_dir()]
    rows = [
        _row(name, [judge(detector, profile_of(site), site, false_alerts_per_day) for site in loaded])
        for name, detector, profile_of in _variants(load_detector(model), stage_two and _stage_two(*stage_two))
    ]
    print_table(sites.name, ["Detector", "Caught", "By alerts", "False alerts", "Normal flagged", "AUC", "MCC"], rows)


if __name__ == "__main__":
    main()
