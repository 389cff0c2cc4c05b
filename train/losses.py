"""CDA-ADN's four losses. Shapes as in train.network."""

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize, softplus

from calibration.score import AMOUNT_NOISE, LOGIT_GAIN
from train.batches import Batch
from train.config import Config
from train.network import Output

_USUAL_WEIGHT = 0.1  # of a step that deviates in nothing, as those aren't scored


def _mean_over(values: Tensor, weights: Tensor) -> Tensor:
    return (values * weights).sum() / weights.sum().clamp(min=1e-6)


def fit_losses(output: Output, batch: Batch, is_amount: Tensor, config: Config) -> tuple[Tensor, Tensor]:
    """Reconstruction and KL."""
    rebuilt = output.reconstruction.float()
    if config.scoring == "surprise":
        return _evidence_bound(rebuilt, output, batch, is_amount, config.variational)
    errors = (rebuilt - batch.features * ~batch.is_intrusion[..., None]).square()  # an intrusion is left unexplained
    # Relative to the step's size, large deviations don't drown the rest.
    relative = errors.sum(dim=-1) / (1 + batch.features.square().sum(dim=-1))
    kl = kl_loss(output.mean, output.log_variance, output.attention) * config.variational
    return _mean_over(errors.mean(dim=-1) if config.is_published else relative, batch.weights), kl


def _evidence_bound(
    rebuilt: Tensor, output: Output, batch: Batch, is_amount: Tensor, variational: bool
) -> tuple[Tensor, Tensor]:
    """Their sum bounds a step's negative log-likelihood: amounts are Gaussian, and flags Bernoulli."""
    amounts = ((batch.features - rebuilt) / AMOUNT_NOISE).square() / 2
    flags = softplus(torch.where(batch.features > 0, -LOGIT_GAIN, LOGIT_GAIN) * rebuilt)
    weights = torch.where(batch.deviates, 1, _USUAL_WEIGHT) * batch.weights
    kl = _divergences(output.mean, output.log_variance * variational)
    # Padding pays for its latents too, or they would carry messages for nothing.
    padding = (kl * (batch.weights == 0)).sum() / weights.sum().clamp(min=1e-6)
    return _mean_over(torch.where(is_amount, amounts, flags).sum(dim=-1), weights), _mean_over(kl, weights) + padding


def _divergences(mean: Tensor, log_variance: Tensor) -> Tensor:
    mean, log_variance = mean.float(), log_variance.float()
    return (mean.square() + log_variance.exp() - 1 - log_variance).sum(dim=-1) / 2


def kl_loss(mean: Tensor, log_variance: Tensor, attention: Tensor) -> Tensor:
    """Each step's divergence from N(0, I), weighted by its attention."""
    return (_divergences(mean, log_variance) * attention).sum(dim=1).mean()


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
