"""What a detector did on test rows, and the figures that follow. The attack is the positive class."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from sklearn import metrics

METRICS = {
    "accuracy": "Accuracy", "mcc": "MCC", "sensitivity": "Sensitivity", "specificity": "Specificity",
    "precision": "Precision", "f1": "F1", "auc_roc": "AUC-ROC", "auc_pr": "AUC-PR",
}  # fmt: skip


@dataclass(frozen=True)
class Outcome:
    """One entry per test row or window."""

    attack: np.ndarray  # the truth
    scores: np.ndarray  # higher is stranger
    flagged: np.ndarray  # the verdict, by a threshold that was chosen without `attack`
    classes: np.ndarray | None = None  # each row's class, for the recall of each attack
    notes: dict[str, Any] = field(default_factory=dict)  # sizes and choices, as JSON


def confusion(outcome: Outcome) -> np.ndarray:
    """Rows are the truth and columns the verdict, normal first."""
    return np.bincount(2 * outcome.attack.astype(int) + outcome.flagged, minlength=4).reshape(2, 2)


def measure(outcome: Outcome) -> dict[str, float]:
    """A figure that needs a class that the test rows lack is NaN."""
    (passed, false_alarms), (missed, caught) = confusion(outcome).tolist()
    attacks, normals = caught + missed, passed + false_alarms
    figures = dict.fromkeys(METRICS, np.nan)
    figures["accuracy"] = (caught + passed) / (attacks + normals)
    if normals:
        figures["specificity"] = passed / normals
    if attacks:
        figures["sensitivity"] = caught / attacks
        figures["precision"] = caught / max(caught + false_alarms, 1)
        figures["f1"] = 2 * caught / (attacks + caught + false_alarms)
    if attacks and normals:
        figures["mcc"] = float(metrics.matthews_corrcoef(outcome.attack, outcome.flagged))
        figures["auc_roc"] = float(metrics.roc_auc_score(outcome.attack, outcome.scores))
        figures["auc_pr"] = float(metrics.average_precision_score(outcome.attack, outcome.scores))
    return figures


def recall_per_class(outcome: Outcome) -> dict[str, float]:
    if outcome.classes is None:
        return {}
    classes, flagged = outcome.classes[outcome.attack], outcome.flagged[outcome.attack]
    return {str(name): float(flagged[classes == name].mean()) for name in np.unique(classes)}


def summarise(runs: Sequence[dict[str, float]]) -> dict[str, dict[str, float]]:
    """The mean and the sample deviation of each figure, over the runs that have it. One run deviates by 0."""
    values: dict[str, list[float]] = {}
    for run in runs:
        for name, value in run.items():
            if np.isfinite(value):
                values.setdefault(name, []).append(value)
    return {
        name: {"mean": float(np.mean(seen)), "deviation": float(np.std(seen, ddof=1)) if len(seen) > 1 else 0.0}
        for name, seen in values.items()
    }
