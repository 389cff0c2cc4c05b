"""CDA-ADN's network. Shapes: B windows, T steps, F features, C context features, L latent width."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from calibration.heads import Heads

SLACK_WEIGHT = 0.2  # being below the usual high tells less than being above it


def under_habit_heads(features: Tensor, heads: Tensor) -> Tensor:
    """Each step has the head of its own habit, (B, T, 2F). The result grows only as a logarithm."""
    stretch, shift = heads.chunk(2, dim=-1)
    excess = features * (1 + stretch) + shift
    return nn.functional.leaky_relu(excess.sign() * excess.abs().log1p(), SLACK_WEIGHT)


def _modulated(values: Tensor, scale_and_shift: Tensor) -> Tensor:
    scale, shift = scale_and_shift.unsqueeze(1).chunk(2, dim=-1)
    return values + values * scale + shift


class Affine(NamedTuple):
    """A head as the graph takes it: c̄ @ weight + bias is (scale - 1, shift)."""

    weight: Tensor  # (L, 2F)
    bias: Tensor  # (2F,)

    def __call__(self, values: Tensor, summary: Tensor) -> Tensor:
        return _modulated(values, summary @ self.weight + self.bias)


class Head(nn.Module):
    """A latent-guided affine head, in the form that is trained: a change to `start`, which is zero at first."""

    start_weight: Tensor
    start_bias: Tensor

    def __init__(self, start: Affine) -> None:
        super().__init__()
        self.register_buffer("start_weight", start.weight)
        self.register_buffer("start_bias", start.bias)
        # A latent that is all but constant on a quiet site mustn't be magnified: an attack would move it.
        self.norm = nn.BatchNorm1d(len(start.weight), eps=0.01)
        self.linear = nn.Linear(*start.weight.shape)
        nn.init.zeros_(self.linear.weight)
        nn.init.zeros_(self.linear.bias)

    def forward(self, values: Tensor, summary: Tensor) -> Tensor:
        return _modulated(values, summary @ self.start_weight + self.start_bias + self.linear(self.norm(summary)))

    def folded(self) -> Affine:
        """The same function in evaluation mode, with the batch normalisation folded in."""
        norm = self.norm
        assert norm.running_var is not None and norm.running_mean is not None
        gain = norm.weight / torch.sqrt(norm.running_var + norm.eps)
        weight, bias = gain[:, None] * self.linear.weight.T, self.linear(norm.bias - gain * norm.running_mean)
        return Affine(self.start_weight + weight, self.start_bias + bias)


def affines(heads: Heads, device: torch.device | None = None) -> tuple[Affine, Affine]:
    """The input and the output head."""
    parts = [torch.tensor(part, device=device) for part in heads]
    return Affine(*parts[:2]), Affine(*parts[2:])


class Output(NamedTuple):
    reconstruction: Tensor  # (B, T, F)
    decoded: Tensor  # (B, T, F), before the output head
    latents: Tensor  # (B, T, L)
    mean: Tensor  # (B, T, L)
    log_variance: Tensor  # (B, T, L)
    attention: Tensor  # (B, T)


class Network(nn.Module):
    """The encoder, the attention and the decoder. Heads belong to a domain, so they're passed in."""

    def __init__(self, features: int, context: int, hidden: int, latent: int, variational: bool = True) -> None:
        super().__init__()
        self.variational = variational
        self.encoder = nn.GRU(features + context, hidden, batch_first=True)
        self.to_mean = nn.Linear(hidden, latent)
        self.to_log_variance = nn.Linear(hidden, latent)
        self.to_attention = nn.Linear(latent, 1)
        self.decoder = nn.GRU(latent + context, hidden, batch_first=True)
        self.to_features = nn.Linear(hidden, features)
        nn.init.constant_(self.to_log_variance.bias, -6.0)  # noise at full strength would drown the first epochs

    def encode(self, features: Tensor, context: Tensor) -> tuple[Tensor, Tensor]:
        states, _ = self.encoder(torch.cat([features, context], dim=-1))
        return self.to_mean(states), self.to_log_variance(states).clamp(-12, 6)

    def decode(self, latents: Tensor, context: Tensor) -> tuple[Tensor, Tensor]:
        attention = torch.softmax(self.to_attention(latents), dim=1)
        # Times T, so that even attention leaves the latents at their own scale.
        states, _ = self.decoder(torch.cat([attention * latents.shape[1] * latents, context], dim=-1))
        return self.to_features(states), attention.squeeze(-1)

    def forward(self, features: Tensor, context: Tensor, heads: Sequence[Head | Affine] | None = None) -> Output:
        """`heads` are the input and output head; None stands for the identity and spares a pass."""
        mean, log_variance = self.encode(features, context)
        if heads is not None:  # the input head needs c̄, so a first pass over the unchanged input provides it
            mean, log_variance = self.encode(heads[0](features, mean.mean(dim=1)), context)
        latents = mean
        if self.training and self.variational:
            latents = mean + torch.exp(log_variance / 2) * torch.randn_like(mean)
        decoded, attention = self.decode(latents, context)
        reconstruction = decoded if heads is None else heads[1](decoded, latents.mean(dim=1))
        return Output(reconstruction, decoded, latents, mean, log_variance, attention)
