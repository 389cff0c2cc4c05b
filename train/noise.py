"""The noise that the network learns to take out of normal windows. It is made of those windows, and knows no attack.

An autoencoder that saw only normal windows would learn to copy whatever it is given. So some windows get deviations or
traits that don't belong there, and those steps are to be left unexplained.
"""

from functools import partial

import torch
from torch import Tensor

from edge_agent.features.catalog import FLOW_TRAITS, NOVELTIES
from edge_agent.features.windows import Layout

_SWAPPED_SHARE = 0.3  # of the noisy windows get another's traits; the rest get deviations
_LARGEST = 3.0  # both of a random deviation, and of the factor on a borrowed one
_FEWEST_FEATURES, _MOST_FEATURES = 0.05, 0.35  # the share that deviate at random
_JITTER = 0.1


class Noise:
    def __init__(self, layout: Layout, share: float, device: torch.device) -> None:
        self._share = share
        self._is_amount = torch.tensor([name not in NOVELTIES for name in layout.features], device=device)
        self._is_trait = torch.tensor([name in FLOW_TRAITS for name in layout.context], device=device, dtype=torch.bool)

    def __call__(
        self, features: Tensor, context: Tensor, is_real: Tensor, random: torch.Generator | None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The features and context with noise from some step on, and the steps that it changed."""
        (count, steps, width), device = features.shape, features.device
        draw = partial(torch.rand, generator=random, device=device)
        other = torch.randperm(count, generator=random, device=device)
        onset = steps * (1.5 * draw(count, 1, 1) - 0.5) - 1  # a third have it all along
        is_hit = (draw(count, 1, 1) < self._share) & (torch.arange(steps, device=device)[:, None] >= onset)
        is_hit &= is_real[..., None]
        is_swapped = draw(count, 1, 1) < _SWAPPED_SHARE

        borrowed = features[other, -1:] * (1 + (_LARGEST - 1) * draw(count, 1, 1))
        density = _FEWEST_FEATURES + (_MOST_FEATURES - _FEWEST_FEATURES) * draw(count, 1, 1)
        invented = (draw(count, 1, width) < density) * draw(count, 1, width) * _LARGEST
        amounts = torch.where(draw(count, 1, 1) < 0.5, borrowed, invented).clamp(max=_LARGEST)
        amounts = amounts * (1 + _JITTER * torch.randn(count, steps, 1, generator=random, device=device))
        noisy = torch.where(is_hit & ~is_swapped & self._is_amount, torch.maximum(features, amounts), features)
        swapped = torch.where(is_hit & is_swapped & self._is_trait, context[other, -1:], context)
        return noisy, swapped, (noisy != features).any(dim=-1) | (swapped != context).any(dim=-1)
