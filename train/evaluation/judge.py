"""The interface of a detector under evaluation, and its outcomes per window and per flow."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from train.evaluation.alerts import count_alerts
from train.evaluation.traffic import Split
from train.evaluation.truth import IGNORE
from train.studies.metrics import Outcome

FOLDS = 5
HELD_OUT = FOLDS - 1  # the fold that gives every method its threshold


@dataclass(frozen=True)
class Fitted:
    """A detector that has seen the calibration flows, and no labels."""

    score: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]  # OBSERVATIONs to scores, and incidents or 0
    normal_scores: np.ndarray  # of the held-out calibration flows
    threshold: float | None = None  # of a window, in place of a quantile of `normal_scores`
    notes: dict[str, Any] = field(default_factory=dict)


def folds_of(count: int, window: int) -> np.ndarray:
    """Deals windows to the folds in turn, so that each fold has some of every period."""
    return np.arange(count) // min(window, count // FOLDS) % FOLDS


def window_threshold(normal_scores: np.ndarray, window: int, quantile: float) -> float:
    return float(np.quantile(_means(normal_scores, np.arange(0, len(normal_scores), window)), quantile))


def judge(fitted: Fitted, split: Split, quantile: float) -> dict[str, Outcome]:
    """A flow is flagged if it's in an incident, and a window if its flows' mean score is over the threshold.

    A window is an attack if any of its flows is, and has the class of most of those.
    """
    scores, incidents = zip(*(fitted.score(seen) for seen in split.tests), strict=True)
    notes = fitted.notes | count_alerts(split, incidents) | {"calibration_flows": len(split.calibration)}
    counts = split.labels != IGNORE
    flow_scores, labels = np.concatenate(scores)[counts], split.labels[counts]
    threshold = fitted.threshold or window_threshold(fitted.normal_scores, split.window, quantile)

    starts = np.flatnonzero(np.diff(split.window_of[counts], prepend=-1))
    means = _means(flow_scores, starts)
    classes = np.array([_commonest(own[own != ""]) for own in np.split(labels, starts[1:])])
    return {
        "window": Outcome(classes != "", means, means > threshold, classes, notes | {"threshold": threshold}),
        "flow": Outcome(labels != "", flow_scores, np.concatenate(incidents)[counts] > 0, labels, notes),
    }


def _means(scores: np.ndarray, starts: np.ndarray) -> np.ndarray:
    return np.add.reduceat(scores.astype(float), starts) / np.diff(starts, append=len(scores))


def _commonest(names: np.ndarray) -> str:
    distinct, counts = np.unique(names, return_counts=True)
    return str(distinct[counts.argmax()]) if len(names) else ""
