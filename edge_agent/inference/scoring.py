"""From what a network rebuilds to scores. surprise.py has the default way; these two go by the error alone."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from calibration.heads import Inputs, Outputs
from calibration.score import SUSPECT, flow_scores, window_errors
from edge_agent.features.catalog import DEVIATIONS, deviations_in
from edge_agent.features.windows import Layout, Place
from edge_agent.habits.baseline import Features
from edge_agent.habits.ranges import Ranges

# Features that don't deviate add nothing to a score, but a little weight on them keeps a head's correction local.
_UNSCORED_WEIGHT = 0.03


class FlowScoring(ABC):
    """Each flow has a score of its own, for how it deviates from the site's habits."""

    threshold: None = None  # of a window's error
    bar: None = None  # for an incident's evidence; each site finds its own
    ranges: Ranges | None  # the habit heads for a site that fits none

    def names(self, layout: Layout) -> list[str]:
        """Of the errors that `scores` gives."""
        return deviations_in(layout.features)

    def streams(self, features: Features, seconds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The stream that each flow's window runs along, and the moment that no window waits past."""
        return features.streams, seconds

    def asked(self, features: Features, names: list[str]) -> tuple[np.ndarray, np.ndarray]:
        """Which flows go to the network, and which of those are firsts. A flow that deviates in nothing scores 0."""
        is_scored = np.array([name in names for name in DEVIATIONS], np.float32)
        return features.values[:, : len(DEVIATIONS)] @ is_scored > 0, features["new_channel"] > 0

    @abstractmethod
    def scores(
        self, windows: np.ndarray, inputs: Inputs, outputs: Outputs, place: Place
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each flow's errors by feature, and its score."""

    @abstractmethod
    def head_errors(self, inputs: Inputs, outputs: Outputs) -> tuple[np.ndarray, np.ndarray]:
        """What a fit of the output head is to take away, and how much each value weighs."""

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        """What a bundle or a checkpoint stores of it."""
        return {}


@dataclass(frozen=True)
class DeviationScoring(FlowScoring):
    """A flow scores by the part of its deviations that isn't rebuilt."""

    ranges: None = None

    def scores(
        self, windows: np.ndarray, inputs: Inputs, outputs: Outputs, place: Place
    ) -> tuple[np.ndarray, np.ndarray]:
        return flow_scores(inputs["features"][place], outputs.reconstruction[place])

    def head_errors(self, inputs: Inputs, outputs: Outputs) -> tuple[np.ndarray, np.ndarray]:
        given = inputs["features"]
        return flow_scores(given, outputs.reconstruction)[0], np.where(given > 0, 1, _UNSCORED_WEIGHT)


@dataclass(frozen=True)
class PublishedScoring:
    """Windows run over the whole site, and every flow has its window's mean squared error."""

    threshold: float
    bar = SUSPECT
    ranges = None

    def names(self, layout: Layout) -> list[str]:
        return layout.features

    def streams(self, features: Features, seconds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.zeros_like(features.streams), np.zeros_like(seconds)

    def asked(self, features: Features, names: list[str]) -> tuple[np.ndarray, np.ndarray]:
        return np.ones(len(features.values), bool), np.zeros(len(features.values), bool)

    def scores(
        self, windows: np.ndarray, inputs: Inputs, outputs: Outputs, place: Place
    ) -> tuple[np.ndarray, np.ndarray]:
        given, rebuilt = inputs["features"], outputs.reconstruction
        scores = window_errors(given, rebuilt) * (SUSPECT / self.threshold)
        return np.abs(given[place] - rebuilt[place]), scores[place[0]]

    def head_errors(self, inputs: Inputs, outputs: Outputs) -> tuple[np.ndarray, np.ndarray]:
        return inputs["features"] - outputs.reconstruction, np.ones(outputs.reconstruction.shape)

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        return {}


Scoring = FlowScoring | PublishedScoring
