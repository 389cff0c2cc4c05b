"""Observed flows to scores, through a site's baseline and heads."""

from dataclasses import dataclass

import numpy as np

from calibration.heads import Heads, Model
from edge_agent.features.catalog import COLUMNS
from edge_agent.features.windows import Layout, Place, Windower, Windows
from edge_agent.habits.baseline import Baseline, Features
from edge_agent.inference.scoring import Scoring

_STEPS_AT_ONCE = 2048  # keeps the network's intermediate values in the processor's cache


@dataclass(frozen=True)
class Detector:
    """A trained network, ready to run."""

    model: Model
    layout: Layout
    heads: Heads  # as trained
    scoring: Scoring
    graph_hash: str = ""
    backend: str = ""

    def scores(self, windows: np.ndarray, place: Place, heads: Heads) -> tuple[np.ndarray, np.ndarray]:
        """The errors and scores of some flows in these windows of COLUMNS."""
        inputs = self.layout.inputs(windows)
        return self.scoring.scores(windows, inputs, self.model(inputs, heads), place)


@dataclass(frozen=True)
class Scored:
    seen: np.ndarray  # OBSERVATION
    features: Features
    windows: Windows  # of COLUMNS
    names: list[str]  # of the features that are scored
    errors: np.ndarray  # (flows, names)
    scores: np.ndarray


class Scorer:
    def __init__(self, detector: Detector, baseline: Baseline, heads: Heads | None) -> None:
        """With no `heads`, none is fitted to the site: the habits' heads are the model's own too."""
        self.detector, self.baseline, self.heads = detector, baseline, heads or detector.heads
        self._ranges = None if heads else detector.scoring.ranges
        self._names = detector.scoring.names(detector.layout)
        self._windower = Windower(detector.layout.steps, len(COLUMNS))

    def windows(self, seen: np.ndarray) -> tuple[Features, Windows]:
        """Of every flow."""
        features = self.baseline.features(seen, self._ranges)
        return features, self._cut(seen, features, None)

    def _cut(self, seen: np.ndarray, features: Features, is_wanted: np.ndarray | None) -> Windows:
        streams, seconds = self.detector.scoring.streams(features, seen["flow"]["emitted"])
        return self._windower.cut(features.values, streams, seconds, is_wanted)

    def score(self, seen: np.ndarray) -> Scored:
        features, names = self.baseline.features(seen, self._ranges), self._names
        is_wanted, is_first = self.detector.scoring.asked(features, names)
        errors, scores = np.zeros((len(seen), len(names)), np.float32), np.zeros(len(seen), np.float32)
        scored = Scored(seen, features, self._cut(seen, features, is_wanted), names, errors, scores)
        self._run(scored, is_wanted & is_first, self.detector.heads)  # so that no fit can explain a first away
        self._run(scored, is_wanted & ~is_first, self.heads)
        return scored

    def _run(self, scored: Scored, is_wanted: np.ndarray, heads: Heads) -> None:
        layout, windows = self.detector.layout, scored.windows
        at_once, chosen = max(_STEPS_AT_ONCE // layout.steps, 1), np.flatnonzero(is_wanted[windows.flows])
        chosen = chosen[np.argsort(windows.window_of[chosen], kind="stable")]
        needed, window_of = np.unique(windows.window_of[chosen], return_inverse=True)
        for first in range(0, len(needed), at_once):
            values = windows.rows.take(windows.members[needed[first : first + at_once]], axis=0)
            part = slice(*np.searchsorted(window_of, [first, first + at_once]))
            own, place = windows.flows[chosen[part]], (window_of[part] - first, windows.step_of[chosen[part]])
            scored.errors[own], scored.scores[own] = self.detector.scores(values, place, heads)
