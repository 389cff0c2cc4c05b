"""CDA-ADN's four losses. Shapes as in train.network."""

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from train.batches import Batch


def _mean_over(values: Tensor, weights: Tensor) -> Tensor:
    return (values * weights).sum() / weights.sum().clamp(min=1e-6)


def reconstruction_loss(rebuilt: Tensor, batch: Batch, published: bool) -> Tensor:
    """Squared error per step. A noisy step's target is 0: the network is to leave it unexplained.

    The published loss is the plain mean. Ours is relative to the step's size, so that large ones don't drown the rest.
    """
    errors = (rebuilt.float() - batch.features * ~batch.is_noise[..., None]).square()
    per_step = errors.mean(dim=-1) if published else errors.sum(dim=-1) / (1 + batch.features.square().sum(dim=-1))
    return _mean_over(per_step, batch.weights)


def kl_loss(mean: Tensor, log_variance: Tensor, attention: Tensor) -> Tensor:
    """Each step's divergence from N(0, I), weighted by its attention."""
    mean, log_variance = mean.float(), log_variance.float()
    per_step = (mean.square() + log_variance.exp() - 1 - log_variance).sum(dim=-1) / 2
    return (per_step * attention).sum(dim=1).mean()


def distances(first: Tensor, second: Tensor) -> Tensor:
    """Between all pairs of rows, once they are of unit length."""
    cosines = normalize(first, dim=-1) @ normalize(second, dim=-1).transpose(-1, -2)
    return (2 - 2 * cosines).clamp(min=1e-6).sqrt()


def _pair_loss(apart: Tensor, attract: Tensor, repel: Tensor, margin: float, temperature: float) -> Tensor:
    """Pulls pairs together, or pushes them to the margin. The lower the temperature, the more the nearest count."""
    shares = torch.softmax((-apart / temperature).masked_fill(~repel, -1e9), dim=-1)
    pushes = (shares * (margin - apart).clamp(min=0).square()).sum(dim=-1)
    return _mean_over(apart.square(), attract) + _mean_over(pushes, repel.any(dim=-1))


def local_contrast(latents: Tensor, weights: Tensor, margin: float, temperature: float) -> Tensor:
    """Neighbouring steps attract. Steps at least half a window apart repel."""
    steps = torch.arange(latents.shape[1], device=latents.device)
    gaps, real = (steps[:, None] - steps).abs(), (weights[:, :, None] * weights[:, None]) > 0
    distant = gaps >= max(len(steps) // 2, 2)
    return _pair_loss(distances(latents, latents), real & (gaps == 1), real & distant, margin, temperature)


def global_contrast(summaries: Tensor, odd: Tensor, bank: MemoryBank, margin: float, temperature: float) -> Tensor:
    """Windows attract the remembered ones of their own class and repel the others."""
    alike = odd[:, None] == bank.odd
    return _pair_loss(distances(summaries, bank.summaries), alike, ~alike, margin, temperature)


class MemoryBank:
    """The mean latents of the latest source windows, whose classes are known."""

    def __init__(self, size: int, latent: int, device: torch.device) -> None:
        self._size = size
        self.summaries = torch.zeros(0, latent, device=device)
        self.odd = torch.zeros(0, dtype=torch.bool, device=device)

    def remember(self, summaries: Tensor, odd: Tensor) -> None:
        self.summaries = torch.cat([self.summaries, summaries.detach()])[-self._size :]
        self.odd = torch.cat([self.odd, odd])[-self._size :]

    @torch.no_grad()
    def pseudo_labels(self, summaries: Tensor) -> Tensor:
        """True for windows further from every normal one than 95% of the normal ones are from their nearest."""
        normal = self.summaries[~self.odd]
        if len(normal) < 2:
            return torch.zeros_like(summaries[:, 0], dtype=torch.bool)
        usual = distances(normal, normal).fill_diagonal_(torch.inf).amin(dim=1).quantile(0.95)
        return distances(summaries, normal).amin(dim=1) > usual


def wasserstein(critic: nn.Module, source: Tensor, target: Tensor) -> Tensor:
    """The critic's estimate of the Wasserstein-1 distance."""
    return critic(source).mean() - critic(target).mean()


def gradient_penalty(critic: nn.Module, source: Tensor, target: Tensor) -> Tensor:
    """Holds the critic's slope at 1 on straight lines between the two domains' latents."""
    between = torch.lerp(source, target, torch.rand_like(source[:, :1])).detach().requires_grad_()
    (slope,) = torch.autograd.grad(critic(between).sum(), between, create_graph=True)
    return (slope.norm(dim=-1) - 1).square().mean()
