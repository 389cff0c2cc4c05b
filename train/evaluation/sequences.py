"""Two published detectors for multivariate series, small. Both score each step of (windows, steps, columns)."""

import math

import numpy as np
import torch
from torch import Tensor, nn

_WIDTH, _BATCH = 32, 128


def _train(network: nn.Module, examples: Tensor, epochs: int) -> None:
    """The network's forward pass is its loss."""
    optimiser = torch.optim.Adam(network.parameters(), 3e-3, fused=True)
    for _ in range(epochs):
        for chosen in torch.randperm(len(examples)).split(min(_BATCH, 1 + len(examples) // 8)):
            optimiser.zero_grad()
            network(examples[chosen]).backward()
            optimiser.step()


def _divergence(first: Tensor, second: Tensor) -> Tensor:
    """KL in both directions, between distributions over the last axis."""
    return ((first - second) * (torch.log(first + 1e-4) - torch.log(second + 1e-4))).sum(dim=-1)


class _AnomalyAttention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.project = nn.Linear(_WIDTH, 3 * _WIDTH + 1)
        self.feed = nn.Sequential(nn.Linear(_WIDTH, _WIDTH), nn.GELU(), nn.Linear(_WIDTH, _WIDTH))
        self.norms = nn.ModuleList([nn.LayerNorm(_WIDTH), nn.LayerNorm(_WIDTH)])

    def forward(self, states: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The new states, the learned attention, and a Gaussian prior of learned width around each step."""
        query, key, value, width = self.project(states).split(_WIDTH, dim=-1)
        series = torch.softmax(query @ key.mT / math.sqrt(_WIDTH), dim=-1)
        steps = torch.arange(states.shape[1])
        sigma = 0.5 + nn.functional.softplus(width)
        prior = torch.softmax((-((steps[:, None] - steps) ** 2) / (2 * sigma**2)).clamp(min=-30), dim=-1)
        states = self.norms[0](states + series @ value)
        return self.norms[1](states + self.feed(states)), series, prior


class AnomalyTransformer(nn.Module):
    """Xu, Wu, Wang and Long, ICLR 2022. An anomaly is badly rebuilt, and attends to little but its neighbours."""

    _DISCREPANCY_WEIGHT = 3.0

    def __init__(self, steps: int, columns: int) -> None:
        super().__init__()
        self.embed, self.rebuild = nn.Linear(columns, _WIDTH), nn.Linear(_WIDTH, columns)
        self.layers = nn.ModuleList([_AnomalyAttention(), _AnomalyAttention()])
        angles = torch.arange(steps)[:, None] / 10_000 ** torch.linspace(0, 1, _WIDTH // 2)
        self._positions = torch.cat([angles.sin(), angles.cos()], dim=1)

    def _run(self, windows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        states, associations = self.embed(windows) + self._positions, []
        for layer in self.layers:
            states, *pair = layer(states)
            associations.append(pair)
        series, prior = map(torch.stack, zip(*associations, strict=True))
        return (self.rebuild(states) - windows).square().mean(dim=-1), series, prior

    def forward(self, windows: Tensor) -> Tensor:
        """The minimax game: the prior follows the attention, and the attention flees the prior."""
        errors, series, prior = self._run(windows)
        game = _divergence(series.detach(), prior) - _divergence(series, prior.detach())
        return 2 * errors.mean() + self._DISCREPANCY_WEIGHT * game.mean()

    def fit(self, windows: np.ndarray, epochs: int) -> None:
        _train(self, torch.from_numpy(windows), epochs)

    @torch.no_grad()
    def score(self, windows: np.ndarray) -> np.ndarray:
        scores = []
        for batch in torch.from_numpy(windows).split(_BATCH):
            errors, series, prior = self._run(batch)
            weights = torch.softmax(-_divergence(series, prior).mean(dim=0), dim=-1)
            scores.append(weights * batch.shape[1] * errors)
        return torch.cat(scores).numpy()


class GraphDeviationNetwork(nn.Module):
    """Deng and Hooi, AAAI 2021. Each column is a sensor, forecast from the recent values of the most similar ones."""

    _NEIGHBOURS, _EMBEDDING = 8, 16
    _SMALLEST_RANGE = 0.01

    def __init__(self, steps: int, columns: int) -> None:
        super().__init__()
        size = self._EMBEDDING
        self.sensors = nn.Parameter(torch.randn(columns, size) / 2)
        self.project = nn.Linear(steps - 1, size)
        self.from_values, self.from_sensors = nn.Linear(size, 2), nn.Linear(size, 2)  # as the target, as a neighbour
        self.forecast = nn.Sequential(nn.Linear(size, size), nn.ReLU(), nn.Linear(size, 1))

    def _errors(self, spans: Tensor) -> Tensor:
        """(B, sensors, steps) to the error of each sensor's last value."""
        unit = nn.functional.normalize(self.sensors.detach())
        nearest = (unit @ unit.T).topk(self._NEIGHBOURS + 1).indices  # itself too
        values = self.project(spans[..., :-1])
        own, other = (self.from_values(values) + self.from_sensors(self.sensors)).unbind(dim=-1)
        unlinked = torch.full((len(unit), len(unit)), -math.inf).scatter(1, nearest, 0.0)
        attention = torch.softmax(nn.functional.leaky_relu(own[..., None] + other[:, None], 0.2) + unlinked, dim=-1)
        return (self.forecast(torch.relu(attention @ values) * self.sensors)[..., 0] - spans[..., -1]).abs()

    def forward(self, spans: Tensor) -> Tensor:
        return self._errors(spans).square().mean()

    @torch.no_grad()
    def _all_errors(self, windows: np.ndarray) -> np.ndarray:
        return torch.cat([self._errors(batch) for batch in torch.from_numpy(windows).mT.split(32)]).numpy()

    def fit(self, windows: np.ndarray, epochs: int) -> None:
        _train(self, torch.from_numpy(windows).mT, epochs)
        low, self._median, high = np.percentile(self._all_errors(windows), [25, 50, 75], axis=0)
        self._range = high - low + self._SMALLEST_RANGE

    def score(self, windows: np.ndarray) -> np.ndarray:
        """The last step's error stands for the window: the others that are judged there are of the same second."""
        worst = ((self._all_errors(windows) - self._median) / self._range).max(axis=1)
        return np.broadcast_to(worst[:, None].astype(np.float32), windows.shape[:2])
