"""Losses by epoch: logging them, stopping early on them, and their curves."""

import copy
import csv
import logging
import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torch import nn

from edge_agent.errors import UserError

log = logging.getLogger(__name__)


@dataclass
class Progress:
    epochs: int
    patience: int
    history: list[dict[str, float]] = field(default_factory=list)
    best_weights: dict[str, Any] = field(default_factory=dict)
    best_epoch: int = 0

    @property
    def is_done(self) -> bool:
        return len(self.history) >= min(self.epochs, self.best_epoch + self.patience)

    def record(self, model: nn.Module, losses: dict[str, float]) -> None:
        """`losses["validation"]` decides which epoch's weights are kept."""
        self.history.append(losses)
        epoch = len(self.history)
        log.info(
            "epoch %d/%d: %s", epoch, self.epochs, ", ".join(f"{name} {loss:.4g}" for name, loss in losses.items())
        )
        if not math.isfinite(losses["validation"]):
            raise UserError(f"training diverged in epoch {epoch}; lower learning_rate")
        if losses["validation"] <= min(past["validation"] for past in self.history):
            self.best_weights, self.best_epoch = copy.deepcopy(model.state_dict()), epoch
        if self.is_done and epoch < self.epochs:
            log.info("stopping early, and keeping epoch %d", self.best_epoch)


def write_curves(history: list[dict[str, float]], checkpoint: Path) -> None:
    """A table and a plot beside the checkpoint."""
    from matplotlib.figure import Figure

    names = list(history[0])
    with Path(f"{checkpoint}.losses.csv").open("w", newline="") as file:
        rows = ([epoch, *losses.values()] for epoch, losses in enumerate(history, 1))
        csv.writer(file).writerows([["epoch", *names], *rows])
    figure = Figure(figsize=(3 * len(names), 3), layout="constrained")
    for axes, name in zip(figure.subplots(1, len(names)), names, strict=True):
        axes.plot(range(1, len(history) + 1), [losses[name] for losses in history], marker=".")
        axes.set(title=name, xlabel="epoch")
    figure.savefig(f"{checkpoint}.losses.png")
