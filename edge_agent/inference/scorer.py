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
        return features, self._windower.cut(rows, features.devices, seen["flow"]["emitted"])

    def score_windows(self, seen: np.ndarray, features: Features, windows: Windows, heads: Heads) -> Scored:
        layout = self.detector.layout
        width, at_once = len(layout.features), max(_STEPS_AT_ONCE // layout.steps, 1)
        inputs, context = (np.ascontiguousarray(part) for part in np.split(windows.rows, [width], axis=1))
        errors, scores = np.empty((len(seen), width), np.float32), np.empty(len(seen), np.float32)
        order = np.argsort(windows.window_of, kind="stable")
        ends = np.searchsorted(windows.window_of[order], np.arange(0, len(windows) + at_once, at_once))
        for part, first in enumerate(range(0, len(windows), at_once)):
            members, flows = windows.members[first : first + at_once], order[ends[part] : ends[part + 1]]
            given = inputs.take(members, axis=0)
            rebuilt = self.detector.model(given, context.take(members, axis=0), heads).reconstruction
            place = (windows.window_of[flows] - first, windows.step_of[flows])
            if (threshold := self.detector.published_threshold) is None:
                errors[flows], scores[flows] = flow_scores(given[place], rebuilt[place])
            else:
                errors[flows] = np.abs(given[place] - rebuilt[place])
                scores[flows] = window_errors(given, rebuilt)[place[0]] * (SUSPECT / threshold)
        return Scored(seen, features, layout.features, errors, scores)
