"""The interface of a detector under evaluation, and its outcomes per window and per flow."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from train.evaluation.traffic import Split
from train.evaluation.truth import IGNORE
from train.studies.metrics import Outcome

FOLDS = 5


@dataclass(frozen=True)
class Fitted:
    """A detector that has seen the calibration flows, and no labels."""

    # One recording's OBSERVATIONs to each flow's score and, if the detector has a rule of its own, its verdict.
    score: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray | None]]
    normal_scores: np.ndarray  # of calibration flows, each held out when it was scored
    threshold: float | None = None  # in place of a quantile of `normal_scores`
    notes: dict[str, Any] = field(default_factory=dict)


def folds_of(count: int, window: int) -> np.ndarray:
    """Deals windows to the folds in turn, so that each fold has some of every period."""
    return np.arange(count) // min(window, count // FOLDS) % FOLDS


def judge(fitted: Fitted, split: Split, quantile: float) -> dict[str, Outcome]:
    """A window scores its flows' mean. It is an attack if any of them is, and has the class of most of those."""
    scored = [fitted.score(seen) for seen in split.tests]
    counts = split.labels != IGNORE
    scores = np.concatenate([own for own, _ in scored])[counts]
    labels, window_of, normal = split.labels[counts], split.window_of[counts], fitted.normal_scores
    if fitted.threshold is None:
        normal_windows = _means(normal, np.arange(0, len(normal), split.window))
        flow_threshold, window_threshold = (float(np.quantile(own, quantile)) for own in (normal, normal_windows))
    else:
        flow_threshold = window_threshold = fitted.threshold
    verdicts = [own > flow_threshold if verdict is None else verdict for own, verdict in scored]

    starts = np.flatnonzero(np.diff(window_of, prepend=-1))
    window_scores = _means(scores, starts)
    classes = np.array([_commonest(own[own != ""]) for own in np.split(labels, starts[1:])])
    notes = fitted.notes | {"calibration_flows": len(split.calibration)}
    window_notes = notes | {"threshold": window_threshold}
    return {
        "window": Outcome(classes != "", window_scores, window_scores > window_threshold, classes, window_notes),
        "flow": Outcome(labels != "", scores, np.concatenate(verdicts)[counts], labels, notes),
    }


def _means(scores: np.ndarray, starts: np.ndarray) -> np.ndarray:
    return np.add.reduceat(scores.astype(float), starts) / np.diff(starts, append=len(scores))


def _commonest(names: np.ndarray) -> str:
    distinct, counts = np.unique(names, return_counts=True)
    return str(distinct[counts.argmax()]) if len(names) else ""
