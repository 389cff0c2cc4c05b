"""The part of a model that has learned from generated intrusions. It has no heads, so no calibration changes it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from edge_agent.features.catalog import DEVIATIONS, FEATURES
from edge_agent.features.windows import Place, is_flow


@dataclass(frozen=True)
class Classifier:
    """A perceptron with rectifiers. It says how like an intrusion a flow is, from 0 to 1."""

    features: list[str]
    limits: np.ndarray  # (2, inputs): as far as training went. Beyond that a perceptron may say anything.
    layers: list[np.ndarray]  # (inputs + 1, outputs), with the bias last

    def __call__(self, windows: np.ndarray, place: Place) -> np.ndarray:
        values = classifier_inputs(self.features, windows, place)
        values.clip(*self.limits, out=values)
        for number, layer in enumerate(self.layers):
            values = (np.maximum(values, 0, out=values) if number else values) @ layer[:-1]
            values += layer[-1]
        return 0.5 + 0.5 * np.tanh(values[:, 0] / 2)

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        layers = {f"layer_{number}": layer for number, layer in enumerate(self.layers)}
        return {"features": np.array(self.features), "limits": self.limits, **layers}

    @classmethod
    def of(cls, arrays: Mapping[str, np.ndarray]) -> Classifier | None:
        layers = [arrays[name] for name in arrays if name.startswith("layer")]
        return cls(arrays["features"].tolist(), arrays["limits"], layers) if layers else None


def classifier_inputs(names: Sequence[str], windows: np.ndarray, place: Place) -> np.ndarray:
    """Each flow's features, then the deviations of the flow before it, and their mean over all before it.

    `windows` is (windows, steps, COLUMNS). What came before tells an attack's last flow from the next normal one.
    """
    window, step = place
    deviations = windows.take([FEATURES.index(name) for name in names if name in DEVIATIONS], axis=2)
    before = np.tri(windows.shape[1], k=-1, dtype=np.float32)
    counts = is_flow(windows).astype(np.float32) @ before.T
    means = (before @ deviations)[place] / np.maximum(counts[place], 1)[:, None]
    own = windows[place].take([FEATURES.index(name) for name in names], axis=1)
    return np.concatenate([own, deviations[window, step - 1] * (step > 0)[:, None], means], axis=1)
