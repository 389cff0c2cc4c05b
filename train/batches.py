"""Windows on the training device, and the batches drawn from them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from edge_agent.features.catalog import DEVIATIONS, FEATURES, HABIT_TRAITS, MEASURE_NAMES
from edge_agent.features.windows import Layout
from train.config import Config
from train.corpus.build import Corpus
from train.network import under_habit_heads

_SETTLED = 0.8  # a quantile
STEPS_AT_ONCE = 1 << 15
SMALLEST_SCALE = 0.3  # so that a trait that training hardly saw doesn't reach the network as a huge number


class Batch(NamedTuple):
    features: Tensor  # (B, T, F), after the habit heads
    context: Tensor  # (B, T, C)
    is_intrusion: Tensor  # (B, T)
    deviates: Tensor  # (B, T)
    weights: Tensor  # (B, T)


def layout_for(corpus: Corpus, config: Config) -> Layout:
    """Standardises by the training windows' statistics, but for what our own scorings rebuild."""
    rebuilt, context = config.roles()
    sample = corpus.normal_sample()[:, [FEATURES.index(name) for name in rebuilt + context]].astype(np.float64)
    mean, scale = sample.mean(axis=0), np.maximum(sample.std(axis=0), SMALLEST_SCALE)
    if not config.is_published:
        mean[: len(rebuilt)], scale[: len(rebuilt)] = 0, 1
    layout = Layout(rebuilt, context, config.steps, mean.tolist(), scale.tolist())
    if config.scoring == "surprise":
        return replace(layout, has_habit_heads=True, ceilings=ceilings(sample[:, len(rebuilt) :], context).tolist())
    return layout


def ceilings(sample: np.ndarray, names: Sequence[str]) -> np.ndarray:
    """Real sites grow older and larger than imagined ones. Their habits are read as the most settled of those."""
    is_capped = np.array([name in HABIT_TRAITS for name in names], bool)
    return np.where(is_capped, np.quantile(sample, _SETTLED, axis=0), sample.max(axis=0))


class WindowStore:
    """A corpus's windows as the encoder reads them, on the device in half precision, so a batch costs no transfer."""

    def __init__(self, corpus: Corpus, layout: Layout, device: torch.device, with_intrusions: bool = False) -> None:
        chosen = np.flatnonzero(~corpus.injected.any(axis=1) | with_intrusions)
        self.device, self._width, self._at_once = device, len(layout.features), 1 + STEPS_AT_ONCE // layout.steps
        self.is_amount = torch.from_numpy(np.isin(layout.features, MEASURE_NAMES)).to(device)
        shape = len(chosen), layout.steps, len(layout.features + layout.context)
        self._values = torch.empty(shape, dtype=torch.float16, device=device)
        self._deviates = torch.empty(shape[:2], dtype=torch.bool, device=device)
        for start in range(0, len(chosen), self._at_once):
            part = slice(start, start + self._at_once)
            windows = torch.from_numpy(corpus.values[chosen[part]]).float()  # several times as fast as NumPy
            inputs = {name: torch.from_numpy(each) for name, each in layout.inputs(windows.numpy()).items()}
            self._values[part] = torch.cat([encoded(inputs), inputs["context"]], dim=-1)
            self._deviates[part] = windows[..., : len(DEVIATIONS)].sum(dim=-1) > 0
        self._injected, self._weights = (
            torch.from_numpy(part[chosen]).to(device) for part in (corpus.injected, corpus.weights)
        )

    def __len__(self) -> int:
        return len(self._values)

    def batch(self, chosen: Tensor | slice) -> Batch:
        rows = self._values[chosen].float()
        marks = self._injected[chosen], self._deviates[chosen], self._weights[chosen].float()
        return Batch(rows[..., : self._width], rows[..., self._width :], *marks)

    def sample(self, size: int) -> Batch:
        return self.batch(torch.randint(len(self), (size,), device=self.device))

    def in_order(self) -> Iterator[Batch]:
        return (self.batch(slice(start, start + self._at_once)) for start in range(0, len(self), self._at_once))


def encoded(inputs: dict[str, Tensor]) -> Tensor:
    """The features that the encoder reads."""
    heads = inputs.get("habit_heads")
    return inputs["features"] if heads is None else under_habit_heads(inputs["features"], heads)
