"""The supervised study's six classifiers, all with scikit-learn's interface."""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np
import torch
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC
from torch import nn

Name = Literal["svm", "forest", "neighbours", "logistic", "bi-gru", "cnn"]

_WIDTH = 32
_BATCH = 128


class BiGru(nn.Module):
    """Reads a row's features as a sequence, from both ends."""

    def __init__(self, features: int) -> None:
        super().__init__()
        self.gru = nn.GRU(1, _WIDTH, batch_first=True, bidirectional=True)
        self.head = nn.Linear(2 * _WIDTH * features, 1)

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        return self.head(self.gru(rows[:, :, None])[0].flatten(1))


def cnn(features: int) -> nn.Module:
    return nn.Sequential(
        nn.Unflatten(1, (1, features)),
        nn.Conv1d(1, _WIDTH, 3, padding=1), nn.ReLU(),
        nn.Conv1d(_WIDTH, _WIDTH, 3, padding=1), nn.ReLU(),
        nn.Flatten(), nn.Linear(_WIDTH * features, _WIDTH), nn.ReLU(), nn.Linear(_WIDTH, 1),
    )  # fmt: skip


class NetworkClassifier:
    def __init__(self, build: Callable[[int], nn.Module], epochs: int, seed: int) -> None:
        self.build, self.epochs, self.seed = build, epochs, seed

    def fit(self, matrix: np.ndarray, labels: np.ndarray) -> NetworkClassifier:
        torch.manual_seed(self.seed)
        rows, truth = torch.tensor(matrix, dtype=torch.float32), torch.tensor(labels, dtype=torch.float32)
        self.network = self.build(rows.shape[1])
        batches = [batch for _ in range(self.epochs) for batch in torch.randperm(len(rows)).split(_BATCH)]
        optimiser = torch.optim.Adam(self.network.parameters(), 1e-2, fused=True)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, len(batches))
        for batch in batches:
            optimiser.zero_grad()
            nn.functional.binary_cross_entropy_with_logits(self.network(rows[batch])[:, 0], truth[batch]).backward()
            optimiser.step()
            schedule.step()
        return self

    @torch.no_grad()
    def decision_function(self, matrix: np.ndarray) -> np.ndarray:
        batches = torch.tensor(matrix, dtype=torch.float32).split(8 * _BATCH)
        return torch.cat([self.network(batch)[:, 0] for batch in batches]).numpy()

    def score(self, matrix: np.ndarray, labels: np.ndarray) -> float:
        return float(np.mean((self.decision_function(matrix) > 0) == labels))


def make_classifier(name: Name, epochs: int, seed: int) -> Any:
    return {
        "svm": SVC(),
        "forest": RandomForestClassifier(random_state=seed),
        "neighbours": KNeighborsClassifier(),
        "logistic": LogisticRegression(max_iter=1000),
        "bi-gru": NetworkClassifier(BiGru, epochs, seed),
        "cnn": NetworkClassifier(cnn, epochs, seed),
    }[name]


def margins(classifier: Any, matrix: np.ndarray) -> np.ndarray:
    """Above 0 where the classifier says attack."""
    if hasattr(classifier, "decision_function"):
        return classifier.decision_function(matrix)
    return classifier.predict_proba(matrix)[:, 1] - 0.5
