"""What an operator would have seen: the attacks that were caught and missed, and the false alerts."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from train.evaluation.traffic import Split
from train.evaluation.truth import IGNORE
from train.studies.results import markdown_table

Run = Mapping[str, Any]  # has the keys of `count_alerts`
_COUNTS = ["Caught", "False alerts", "Hours", "False alerts a day"]


def count_alerts(split: Split, incidents: Sequence[np.ndarray]) -> dict[str, Any]:
    """`incidents` has each test's incident of each flow, or 0. One whose flows are mostly normal catches nothing."""
    attacks: dict[str, list[str]] = {"caught": [], "missed": []}
    false_alerts = 0
    labels_by_test = np.split(split.labels, np.cumsum([len(own) for own in incidents])[:-1])
    for name, labels, own in zip(split.names, labels_by_test, incidents, strict=True):
        ids, incident_of = np.unique(own, return_inverse=True)
        is_false = np.bincount(incident_of, np.where(labels == "", -1, 1)) < 0
        false_alerts += int((is_false & (ids > 0)).sum())
        found = set(np.unique(labels[(own > 0) & ~is_false[incident_of]]))
        for attack in sorted(set(np.unique(labels)) - {"", IGNORE}):
            title = f"{name}/{attack}" if len(incidents) > 1 else str(attack)
            attacks["caught" if attack in found else "missed"].append(title)
    return {**attacks, "false_alerts": false_alerts, "hours": split.seconds / 3600}


def alerts_report(runs: Mapping[tuple[str, str], Sequence[Run]], with_totals: bool) -> str:
    """`runs` has each seed's, by data set and method."""
    rows = [[*key, *_counts([own]), _names(own, "missed"), _names(own, "caught")] for key, own in runs.items()]
    table = markdown_table(["Data", "Method", *_COUNTS, "Attacks missed", "Attacks caught"], rows)
    if with_totals:
        methods = dict.fromkeys(method for _, method in runs)
        totals = ([name, *_counts([own for key, own in runs.items() if key[1] == name])] for name in methods)
        table = markdown_table(["All data together", *_COUNTS], totals) + "\n" + table
    return f"## Attacks and false alerts\n\n{table}\nFlows alone are judged, and not the operations inside them.\n"


def _counts(datasets: Sequence[Sequence[Run]]) -> list[str]:
    """Means over the seeds, summed over the data sets."""
    figures = (
        np.mean([[len(run["caught"]), len(run["missed"]), run["false_alerts"], run["hours"]] for run in runs], axis=0)
        for runs in datasets
    )
    caught, missed, false_alerts, hours = np.sum([*figures], axis=0)
    daily = f"{24 * false_alerts / hours:.1f}" if hours else "n/a"
    return [f"{caught:.1f} of {caught + missed:.1f}".replace(".0", ""), f"{false_alerts:.1f}", f"{hours:.1f}", daily]


def _names(runs: Sequence[Run], verdict: str) -> str:
    times = Counter(name for run in runs for name in run[verdict])
    names = (name if n == len(runs) else f"{name} ({n} of {len(runs)} runs)" for name, n in sorted(times.items()))
    return ", ".join(names) or "none"
