"""Labelled sites, and how the agent does on one.

A site is a folder with `normal.*`, `test-*.*` and truth files, as docs/evaluation.md describes.
"""

import copy
import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from sklearn.metrics import matthews_corrcoef, roc_auc_score

from edge_agent.capture.files import Traffic, stream_traffic
from edge_agent.engine import Engine, Policy
from edge_agent.flows.record import joined
from edge_agent.inference.scorer import Detector
from edge_agent.offline import analysed
from edge_agent.site.site import Site
from train.evaluation.truth import IGNORE, labels_of, truth_of

CONTAMINATION = 0.05
LEAD_IN_SECONDS = 7200


def _read(path: Path) -> Traffic:
    return Traffic(*map(joined, zip(*stream_traffic(path), strict=True)))


def _shifted(traffic: Traffic, seconds: float) -> Traffic:
    flows, operations = joined([traffic.flows]), joined([traffic.operations])
    for times in (flows["start"], flows["end"], flows["emitted"], operations["time"]):
        times += seconds
    return Traffic(flows, operations)


@dataclass(frozen=True)
class Recorded:
    normal: Traffic
    tests: dict[str, tuple[Traffic, np.ndarray]]  # with each flow's label

    @classmethod
    def read(cls, folder: Path) -> Recorded:
        tests = {}
        for path in sorted(folder.glob("test-*")):
            if not path.name.endswith(".truth.csv"):
                test, truth = _read(path), truth_of(path)
                name = f"{folder.name}/{path.name.split('.')[0]}"
                tests[name] = test, labels_of(test.flows, truth) if truth.exists() else np.full(len(test.flows), "")
        return cls(_read(next(folder.glob("normal.*"))), tests)

    @property
    def briefly(self) -> Traffic:
        flows, operations = self.normal
        flows = flows[: max(len(flows) // 4, 100)]
        return Traffic(flows, operations[operations["time"] < flows["emitted"][-1]])

    @property
    def flows_only(self) -> Recorded:
        tests = {name: (Traffic(test.flows), labels) for name, (test, labels) in self.tests.items()}
        return Recorded(Traffic(self.normal.flows), tests)

    def lead_in(self, test: Traffic) -> list[Traffic]:
        """The normal traffic, moved to just before a test and repeated until it has lasted two hours."""
        seconds = self.normal.flows["emitted"]
        span, first = float(np.ptp(seconds)) + 1, test.flows["start" if len(test.operations) else "emitted"].min()
        laps = reversed(range(math.ceil(LEAD_IN_SECONDS / span)))
        return [_shifted(self.normal, math.floor(first - 1 - seconds[-1] - lap * span)) for lap in laps]

    def contaminated(self, is_scattered: bool) -> Traffic:
        """The normal flows, with as many flows from each of the site's own attacks, as far as it has them."""
        rng, normal = np.random.default_rng(0), self.normal.flows
        parts = [normal]
        attacks = [test.flows[labels == name] for test, labels in self.tests.values() for name in _attacks(labels)]
        for flows in attacks:
            count = min(int(len(normal) * CONTAMINATION / (1 - CONTAMINATION) / len(attacks)), len(flows))
            flows = joined([rng.permutation(flows)[:count] if is_scattered else flows[:count]])
            times = rng.choice(normal["emitted"], count)
            shift = times - flows["emitted"] if is_scattered else times[0] - flows["emitted"][0]
            for name in ("start", "end", "emitted"):
                flows[name] += shift
            parts.append(flows)
        flows = joined(parts)
        return (
            self.normal._replace(flows=flows.take(np.argsort(flows["emitted"], kind="stable")))
            if attacks
            else self.normal
        )


def _attacks(labels: np.ndarray) -> list[str]:
    return sorted(set(labels.tolist()) - {"", IGNORE})


def judge(detector: Detector, profile: Site | None, site: Recorded, policy: Policy) -> dict:
    """An incident is false if most of its flows are normal; any other catches the attacks that it has flows of.

    With no profile the agent teaches itself, from the normal traffic that is put before each test.
    """
    missed, true_alerts, false_alerts, results = [], 0, 0, []
    for name, (test, own_labels) in site.tests.items():
        before = [] if profile else site.lead_in(test)
        labels = np.concatenate([np.full(len(before) * len(site.normal.flows), ""), own_labels])
        steps = list(analysed(Engine(detector, policy, copy.deepcopy(profile or Site())), [*before, test]))
        scores, cases = (np.concatenate([getattr(step, part) for step in steps]) for part in ("scores", "cases"))
        is_flagged = np.zeros(len(labels), bool)
        caught: set[str] = set()
        for incident in {
            int(alert["incident"]["id"], 16) for step in steps for alert in step.events if "incident" in alert
        }:
            is_flagged |= (members := cases == incident)
            if not members.any() or (labels[members] == "").mean() > 0.5:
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
