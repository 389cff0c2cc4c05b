"""Our scoring: how unlikely the network finds a flow in normal life, and how like an intrusion the classifier does."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from calibration.heads import Inputs, Outputs
from calibration.score import flow_scores, surprises
from edge_agent.features.catalog import COLUMNS, MEASURE_NAMES, deviations_in
from edge_agent.features.windows import Place
from edge_agent.habits.ranges import Ranges
from edge_agent.inference.classifier import Classifier
from edge_agent.inference.scoring import FlowScoring

# The network knows only normal life, so it also finds attacks that nobody thought of, and more that is merely rare.
NETWORKS_SHARE = 0.3


@dataclass(frozen=True)
class SurpriseScoring(FlowScoring):
    features: list[str]  # that the network rebuilds
    levels: np.ndarray  # the surprises that score 0 and 1
    ranges: Ranges
    classifier: Classifier | None = None

    def scores(
        self, windows: np.ndarray, inputs: Inputs, outputs: Outputs, place: Place
    ) -> tuple[np.ndarray, np.ndarray]:
        low, high = self.levels
        surprise, deviations = self.surprise(windows, outputs)[place], self.deviations(windows[place])
        lengths = np.linalg.norm(deviations, axis=1)
        scores = np.clip((surprise - low) / (high - low), 0, lengths)
        if self.classifier:
            likeness = self.classifier(windows, place)[:, None]
            classified = flow_scores(deviations, deviations * (1 - likeness))[1]
            scores = NETWORKS_SHARE * scores + (1 - NETWORKS_SHARE) * classified
        return deviations * (scores / np.maximum(lengths, 1e-3))[:, None], scores

    def surprise(self, windows: np.ndarray, outputs: Outputs) -> np.ndarray:
        """Of each step."""
        return carried(surprises(outputs, self._is_amount), self.deviations(windows))

    def deviations(self, rows: np.ndarray) -> np.ndarray:
        return rows.take(self._deviation_columns, axis=-1)

    def head_errors(self, inputs: Inputs, outputs: Outputs) -> tuple[np.ndarray, np.ndarray]:
        """Of the amounts alone, so that no fit makes a first or a kind of flow likelier."""
        assert outputs.adapted is not None
        return outputs.adapted - outputs.reconstruction, np.ones(outputs.adapted.shape) * self._is_amount

    @cached_property
    def _deviation_columns(self) -> list[int]:
        return [COLUMNS.index(name) for name in deviations_in(self.features)]

    @cached_property
    def _is_amount(self) -> np.ndarray:
        return np.isin(self.features, MEASURE_NAMES)

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        own = {"rebuilt": np.array(self.features), "levels": self.levels, **self.ranges._asdict()}
        return own | (self.classifier.arrays if self.classifier else {})

    @classmethod
    def of(cls, arrays: Mapping[str, np.ndarray]) -> SurpriseScoring:
        ranges = Ranges(*(arrays[name] for name in Ranges._fields))
        return cls(arrays["rebuilt"].tolist(), arrays["levels"], ranges, Classifier.of(arrays))


def carried(surprise: np.ndarray, deviations: np.ndarray) -> np.ndarray:
    """The network expects what it has just seen. So a step keeps the last one's surprise as far as it deviates alike.

    Both are (windows, steps, ...).
    """
    before = deviations[:, :-1]
    alike = np.minimum(deviations[:, 1:], before).sum(axis=2) / np.maximum(before.sum(axis=2), 1e-3)
    for step in range(1, surprise.shape[1]):
        np.maximum(surprise[:, step], surprise[:, step - 1] * alike[:, step - 1], out=surprise[:, step])
    return surprise
