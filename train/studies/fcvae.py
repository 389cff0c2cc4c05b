"""FC-VAE: a fully connected variational autoencoder that finds outliers among standardised rows.

PyOD's VAE has neither the published learning-rate schedule nor a score without sampling noise.
"""

from itertools import pairwise
from typing import Literal

import numpy as np
import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import nn

from train.studies.config import Settings


class FcVaeSettings(Settings):
    """The training defaults are the published ones. The layer sizes are ours."""

    kind: Literal["fc-vae"] = "fc-vae"
    hidden: tuple[PositiveInt, ...] = (128, 64)
    latent: PositiveInt = 16
    kl_weight: NonNegativeFloat = 1.0
    learning_rate: PositiveFloat = 1e-3
    batch: PositiveInt = 16
    epochs: PositiveInt = 200
    input_noise: NonNegativeFloat = 0.0  # deviation of the noise that it learns to remove
    passes: PositiveInt = 1  # how often a row goes through the network before it is compared with itself


def _layers(*widths: int) -> nn.Sequential:
    return nn.Sequential(*[part for pair in pairwise(widths) for part in (nn.Linear(*pair), nn.ReLU())][:-1])


class FcVae:
    """Has PyOD's interface: `fit` on normal rows, then `decision_function`, where higher is stranger."""

    def __init__(self, settings: FcVaeSettings, seed: int = 0) -> None:
        self.settings, self.seed = settings, seed

    def fit(self, normal: np.ndarray) -> FcVae:
        settings, rows = self.settings, torch.tensor(normal, dtype=torch.float32)
        torch.manual_seed(self.seed)
        self.encoder = _layers(rows.shape[1], *settings.hidden, 2 * settings.latent)
        self.decoder = _layers(settings.latent, *reversed(settings.hidden), rows.shape[1])
        weights = [*self.encoder.parameters(), *self.decoder.parameters()]
        optimiser = torch.optim.Adam(weights, settings.learning_rate, fused=True)
        plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(optimiser, factor=0.5, patience=5)
        for _ in range(settings.epochs):
            total = 0.0
            for batch in rows[torch.randperm(len(rows))].split(settings.batch):
                loss = self._negative_elbo(batch)
                optimiser.zero_grad()
                loss.backward()
                optimiser.step()
                total += loss.item() * len(batch)
            plateau.step(total)
        return self

    def _negative_elbo(self, rows: torch.Tensor) -> torch.Tensor:
        """rows: (batch, features)."""
        mean, log_variance = self.encoder(rows + self.settings.input_noise * torch.randn_like(rows)).chunk(2, dim=1)
        rebuilt = self.decoder(mean + (log_variance / 2).exp() * torch.randn_like(mean))
        divergence = (mean**2 + log_variance.exp() - 1 - log_variance).sum(1) / 2
        return (((rebuilt - rows) ** 2).sum(1) + self.settings.kl_weight * divergence).mean()

    @torch.no_grad()
    def decision_function(self, rows: np.ndarray) -> np.ndarray:
        """The reconstruction error.

        One pass rebuilds a row that lies between two normal clusters well. Each further pass moves it toward one of
        them, while a normal row stays near where it is.
        """
        original = rebuilt = torch.tensor(rows, dtype=torch.float32)
        for _ in range(self.settings.passes):
            rebuilt = self.decoder(self.encoder(rebuilt)[:, : self.settings.latent])
        return ((rebuilt - original).double() ** 2).mean(1).numpy()
