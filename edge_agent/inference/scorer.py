"""Observed flows to scores, through a site's baseline and heads."""

from dataclasses import dataclass

import numpy as np

from calibration.heads import Heads, Model
from calibration.score import SUSPECT, flow_scores, window_errors
from edge_agent.features.baseline import Baseline, Features
from edge_agent.features.windows import Layout, Windower, Windows

_STEPS_AT_ONCE = 2048  # keeps the network's intermediate values in the processor's cache


@dataclass(frozen=True)
class Detector:
    """A trained network, ready to run."""

    model: Model
    layout: Layout
    heads: Heads  # as trained
    published_threshold: float | None = None  # set for a model that scores as the paper does
    graph_hash: str = ""
    backend: str = ""


@dataclass(frozen=True)
class Scored:
    seen: np.ndarray  # OBSERVATION
    features: Features
    names: list[str]  # of the features that the network rebuilds
    errors: np.ndarray  # (flows, names)
    scores: np.ndarray


class Scorer:
    def __init__(self, detector: Detector, baseline: Baseline, heads: Heads) -> None:
        self.detector, self.baseline, self.heads = detector, baseline, heads
        self._windower = Windower(detector.layout.steps, len(detector.layout.mean))

    def score(self, seen: np.ndarray) -> Scored:
        return self.score_windows(seen, *self.windows(seen), self.heads)

    def windows(self, seen: np.ndarray) -> tuple[Features, Windows]:
        features = self.baseline.features(seen)
        rows = self.detector.layout.rows(features.values)
        streams, seconds = features.streams, seen["flow"]["emitted"]
        if self.detector.published_threshold is not None:  # the paper's windows run over the whole site
            streams = seconds = np.zeros_like(streams)
        return features, self._windower.cut(rows, streams, seconds)

    def score_windows(self, seen: np.ndarray, features: Features, windows: Windows, heads: Heads) -> Scored:
        layout, threshold = self.detector.layout, self.detector.published_threshold
        width, at_once = len(layout.features), max(_STEPS_AT_ONCE // layout.steps, 1)
        errors, scores = np.zeros((len(seen), width), np.float32), np.zeros(len(seen), np.float32)
        # A flow that deviates in nothing scores exactly 0 whatever the network says, so it needn't be asked.
        flows = np.flatnonzero(windows.rows[: len(seen), :width].any(axis=1) | (threshold is not None))
        flows = flows[np.argsort(windows.window_of[flows], kind="stable")]
        needed, window_of = np.unique(windows.window_of[flows], return_inverse=True)
        for first in range(0, len(needed), at_once):
            rows = windows.rows.take(windows.members[needed[first : first + at_once]], axis=0)
            given, context = layout.inputs(rows)
            rebuilt = self.detector.model(given, context, heads).reconstruction
            part = slice(*np.searchsorted(window_of, [first, first + at_once]))
            own, place = flows[part], (window_of[part] - first, windows.step_of[flows[part]])
            if threshold is None:
                errors[own], scores[own] = flow_scores(given[place], rebuilt[place])
            else:
                errors[own] = np.abs(given[place] - rebuilt[place])
                scores[own] = window_errors(given, rebuilt)[place[0]] * (SUSPECT / threshold)
        return Scored(seen, features, layout.features, errors, scores)
