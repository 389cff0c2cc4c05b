"""Windows on the training device, and the batches drawn from them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from edge_agent.features.windows import Layout
from train.config import Config
from train.corpus.build import Corpus
from train.noise import Noise

_SAMPLED_STEPS = 400_000
SMALLEST_SCALE = 0.3  # so that a trait that training hardly saw doesn't reach the network as a huge number


class Batch(NamedTuple):
    features: Tensor  # (B, T, F)
    context: Tensor  # (B, T, C)
    is_noise: Tensor  # (B, T)
    weights: Tensor  # (B, T)


def layout_for(corpus: Corpus, config: Config) -> Layout:
    """Standardises by the training windows' statistics. Deviations keep their own scale, on which they're scored."""
    rebuilt, context = config.roles()
    every = 1 + corpus.weights.size // _SAMPLED_STEPS
    values, weights = corpus[::every].normal(rebuilt + context)
    sample = values[weights > 0].astype(np.float64)
    mean, scale = sample.mean(axis=0), np.maximum(sample.std(axis=0), SMALLEST_SCALE)
    if not config.is_published:
        mean[: len(rebuilt)], scale[: len(rebuilt)] = 0, 1
    return Layout(rebuilt, context, config.steps, mean.tolist(), scale.tolist())


class WindowStore:
    """A corpus's normal windows. All stay on the device in half precision, so a batch costs no transfer."""

    def __init__(self, corpus: Corpus, layout: Layout, device: torch.device, noise: float = 0.0) -> None:
        """`noise` is the share of windows that get some."""
        self.device, self.noise = device, Noise(layout, noise, device) if noise else None
        self._values, self._weights = (
            torch.from_numpy(part).to(device) for part in corpus.normal(layout.features + layout.context)
        )
        self._mean, self._scale = torch.tensor([layout.mean, layout.scale], device=device)
        self._width = len(layout.features)

    def __len__(self) -> int:
        return len(self._values)

    def batch(self, chosen: Tensor | slice, random: torch.Generator | None = None) -> Batch:
        weights = self._weights[chosen].float()
        rows = (self._values[chosen].float() - self._mean) / self._scale * weights[..., None]
        features, context = rows[..., : self._width], rows[..., self._width :]
        if self.noise:
            return Batch(*self.noise(features, context, weights > 0, random), weights)
        return Batch(features, context, torch.zeros_like(weights, dtype=torch.bool), weights)

    def sample(self, size: int) -> Batch:
        return self.batch(torch.randint(len(self), (size,), device=self.device))

    def in_order(self) -> Iterator[Batch]:
        """With the same noise each time."""
        size, random = 1 + (1 << 15) // self._values.shape[1], torch.Generator(self.device).manual_seed(0)
        return (self.batch(slice(start, start + size), random) for start in range(0, len(self), size))
