"""The two ways from what a network rebuilds to scores: ours, and the paper's."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from calibration.score import SUSPECT, flow_scores, window_errors
from edge_agent.features.catalog import FEATURES
from edge_agent.habits.baseline import Features
from edge_agent.inference.classifier import Classifier, Place

# The network knows only normal life, so it also finds attacks that nobody thought of, and more that is merely rare.
# On its word alone a flow counts for this much: such a thing has to go on.
NETWORKS_SHARE = 0.25
# Features that don't deviate add nothing to a score, but a little weight on them keeps a head's correction local.
_UNSCORED_WEIGHT = 0.03


@dataclass(frozen=True)
class DeviationScoring:
    """A flow scores by the part of its deviations that normal life doesn't explain."""

    classifier: Classifier | None = None
    threshold: ClassVar[None] = None  # of a window's error
    bar: ClassVar[None] = None  # for an incident's evidence; each site finds its own

    def streams(self, features: Features, seconds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The stream that each flow's window runs along, and the moment that no window waits past."""
        return features.streams, seconds

    def asked(self, features: Features, rebuilt: list[str]) -> tuple[np.ndarray, np.ndarray]:
        """Which flows go to the network, and which of those are out of the fitted heads' reach.

        A flow that deviates in nothing scores exactly 0 whatever the network says.
        """
        return features.values.T[[FEATURES.index(name) for name in rebuilt]].any(axis=0), features["new_channel"] > 0

    def scores(
        self, windows: np.ndarray, given: np.ndarray, rebuilt: np.ndarray, place: Place
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each flow's errors by feature, and its score."""
        deviations = given[place]
        errors, scores = flow_scores(deviations, rebuilt[place])
        if self.classifier is None:
            return errors, scores
        likeness = self.classifier(windows, place)[:, None]
        other_errors, other_scores = flow_scores(deviations, deviations * (1 - likeness))
        return _blended(errors, other_errors), _blended(scores, other_scores)

    def head_errors(self, given: np.ndarray, rebuilt: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What a fit of the heads is to take away, and how much each value weighs."""
        return flow_scores(given, rebuilt)[0], np.where(given > 0, 1, _UNSCORED_WEIGHT)


@dataclass(frozen=True)
class PublishedScoring:
    """Windows run over the whole site, and every flow has its window's mean squared error."""

    threshold: float
    classifier: ClassVar[None] = None
    bar: ClassVar[float] = SUSPECT

    def streams(self, features: Features, seconds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.zeros_like(features.streams), np.zeros_like(seconds)

    def asked(self, features: Features, rebuilt: list[str]) -> tuple[np.ndarray, np.ndarray]:
        return np.ones(len(features.values), bool), np.zeros(len(features.values), bool)

    def scores(
        self, windows: np.ndarray, given: np.ndarray, rebuilt: np.ndarray, place: Place
    ) -> tuple[np.ndarray, np.ndarray]:
        return np.abs(given[place] - rebuilt[place]), window_errors(given, rebuilt)[place[0]] * (
            SUSPECT / self.threshold
        )

    def head_errors(self, given: np.ndarray, rebuilt: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return given - rebuilt, np.ones(given.shape)


Scoring = DeviationScoring | PublishedScoring


def stored_scoring(published_threshold: float | None, classifier: Classifier | None) -> Scoring:
    return DeviationScoring(classifier) if published_threshold is None else PublishedScoring(published_threshold)


def _blended(networks: np.ndarray, classifiers: np.ndarray) -> np.ndarray:
    return NETWORKS_SHARE * networks + (1 - NETWORKS_SHARE) * classifiers
