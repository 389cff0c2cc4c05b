"""Windows on the training device, and the batches drawn from them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from edge_agent.features.windows import Layout
from train.config import Config
from train.corpus.build import Corpus

_SAMPLED_STEPS = 400_000
_SMALLEST_SCALE = 0.3  # so that a trait that training hardly saw doesn't reach the network as a huge number


class Batch(NamedTuple):
    features: Tensor  # (B, T, F)
    context: Tensor  # (B, T, C)
    injected: Tensor  # (B, T)
    weights: Tensor  # (B, T)


def layout_for(corpus: Corpus, config: Config) -> Layout:
    """Standardises by the training windows' statistics. Deviations keep their own scale, on which they're scored."""
    rebuilt, context = config.roles()
    every = 1 + corpus.weights.size // _SAMPLED_STEPS
    sample = corpus.values[::every][corpus.weights[::every] > 0].astype(np.float64)
    mean, scale = sample.mean(axis=0), np.maximum(sample.std(axis=0), _SMALLEST_SCALE)
    if not config.is_published:
        mean[: len(rebuilt)], scale[: len(rebuilt)] = 0, 1
    return Layout(rebuilt, context, config.steps, mean.tolist(), scale.tolist())


class WindowStore:
    """The whole corpus stays on the device in half precision, so a batch costs no transfer."""

    def __init__(self, corpus: Corpus, layout: Layout, device: torch.device) -> None:
        self.device, self.has_intrusions = device, bool(corpus.injected.any())
        self._values, self._injected, self._weights = (
            torch.from_numpy(part).to(device) for part in (corpus.values, corpus.injected, corpus.weights)
        )
        self._mean, self._scale = torch.tensor([layout.mean, layout.scale], device=device)
        self._width = len(layout.features)

    def __len__(self) -> int:
        return len(self._values)

    def __getitem__(self, chosen: Tensor | slice) -> Batch:
        weights = self._weights[chosen].float()
        rows = (self._values[chosen].float() - self._mean) / self._scale * weights[..., None]
        return Batch(rows[..., : self._width], rows[..., self._width :], self._injected[chosen], weights)

    def sample(self, size: int) -> Batch:
        return self[torch.randint(len(self), (size,), device=self.device)]

    def in_order(self) -> Iterator[Batch]:
        size = 1 + (1 << 15) // self._values.shape[1]
        return (self[start : start + size] for start in range(0, len(self), size))
