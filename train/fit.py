"""Stage I: the encoder and the decoder, and then the scoring."""

import logging
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.lr_scheduler import ConstantLR, OneCycleLR
from tqdm import tqdm

from calibration.heads import Heads
from calibration.score import window_errors
from edge_agent.errors import UserError
from edge_agent.inference.scoring import DeviationScoring, PublishedScoring, Scoring
from train.batches import Batch, WindowStore, layout_for
from train.checkpoint import Checkpoint, network_for, read_tensors, write_tensors
from train.config import Config
from train.corpus.build import Corpus, build_windows
from train.hardware import from_first_process, pick_device, processes, rank
from train.losses import fit_losses
from train.network import Affine, Head, Network
from train.progress import Progress
from train.surprise import surprise_scoring

log = logging.getLogger(__name__)

PUBLISHED_PERCENTILE = 95
_PRECISION_TOLERANCE = 0.02  # of the validation loss


def fit(recordings: list[np.ndarray], config: Config, state: Path | None = None, resume: bool = False) -> Checkpoint:
    """Trains on arrays of normal FLOW records. Each epoch is saved to `state`, from where `resume` carries on."""
    pick_device(config.device)  # a missing GPU is named before the windows are made, not after
    return fit_windows(build_windows(recordings, config), config, state, resume)


def fit_windows(
    corpora: tuple[Corpus, Corpus], config: Config, state: Path | None = None, resume: bool = False
) -> Checkpoint:
    device = pick_device(config.device)
    layout = layout_for(corpora[0], config)
    training, validation = (WindowStore(corpus, layout, device, config.scoring == "deviations") for corpus in corpora)
    log.info("training on %d windows, validating on %d, on %s", len(training), len(validation), device)
    torch.manual_seed(config.seed)
    network = network_for(layout, config).to(device)
    trainer = _Trainer(network, training, config)
    run = [config.model_dump_json(exclude={"device"}), zlib.crc32(corpora[0].values.ravel().data)]
    if state and resume and (saved := _saved_state(state)):
        if saved.get("run") != run:
            raise UserError(f"{state} is from other inputs or settings; repeat those, or leave out --resume")
        trainer.restore(saved)
        log.info("resuming after epoch %d", len(trainer.progress.history))
    while not trainer.progress.is_done:
        trainer.epoch(validation)
        if state and rank() == 0:
            write_tensors(state, {"run": run, **trainer.state()})
    network.load_state_dict(trainer.progress.best_weights)
    history = trainer.progress.history
    del trainer, training  # the classifier needs their memory
    scoring: Scoring = DeviationScoring()
    if config.is_published:
        scoring = published_scoring(network, validation)
    elif config.scoring == "surprise":
        scoring = surprise_scoring(network, layout, corpora, config, device)
    heads = Heads.identity(config.latent, len(layout.features))
    return Checkpoint(config, layout, network.cpu().eval(), heads, scoring, history)


def _saved_state(path: Path) -> dict[str, Any] | None:
    saved = from_first_process(read_tensors(path) if rank() == 0 and path.exists() else None)
    if saved is None:
        log.warning("there is no %s to resume from, so training starts at the beginning", path)
    return saved


@torch.no_grad()
def validation_loss(
    network: Network, windows: WindowStore, config: Config, heads: Sequence[Head | Affine] | None = None
) -> float:
    network.eval()
    losses, steps = [], []
    for batch in windows.in_order():
        error, kl = fit_losses(network(batch.features, batch.context, heads), batch, windows.is_amount, config)
        losses.append(float(error + kl if config.scoring == "surprise" else error))
        steps.append(float(batch.weights.sum()))
    return float(np.average(losses, weights=steps))


@torch.no_grad()
def published_scores(
    network: Network, windows: WindowStore, heads: Sequence[Head | Affine] | None = None
) -> np.ndarray:
    network.eval()
    pairs = ((b.features, network(b.features, b.context, heads).reconstruction) for b in windows.in_order())
    return np.concatenate([window_errors(given.cpu().numpy(), rebuilt.cpu().numpy()) for given, rebuilt in pairs])


def published_scoring(
    network: Network, normal: WindowStore, heads: Sequence[Head | Affine] | None = None
) -> PublishedScoring:
    return PublishedScoring(float(np.percentile(published_scores(network, normal, heads), PUBLISHED_PERCENTILE)))


class _Objective(nn.Module):
    """The losses as one module, which is how DistributedDataParallel wants them."""

    def __init__(self, network: Network, is_amount: Tensor, config: Config) -> None:
        super().__init__()
        self.network, self._is_amount, self._config = network, is_amount, config

    def forward(self, batch: Batch) -> Tensor:
        is_shown = torch.rand_like(batch.context[:, :1]) >= self._config.fit.context_dropout
        output = self.network(batch.features, batch.context * is_shown)
        return torch.stack(fit_losses(output, batch, self._is_amount, self._config))


class _Trainer:
    def __init__(self, network: Network, windows: WindowStore, config: Config) -> None:
        self._network, self._windows, self._config = network, windows, config
        settings, device = config.fit, windows.device
        self._objective: nn.Module = _Objective(network, windows.is_amount, config)
        if processes() > 1:
            self._objective = nn.parallel.DistributedDataParallel(self._objective)
        self._batch = min(settings.batch, len(windows))
        if self._batch < processes():
            raise UserError(f"a batch of {self._batch} can't be shared by {processes()} processes; start fewer")
        self._updates = len(windows) // self._batch  # an epoch
        self._optimizer = torch.optim.AdamW(
            network.parameters(), settings.learning_rate, weight_decay=settings.weight_decay, fused=True
        )
        total = max(settings.epochs * self._updates, 20)  # OneCycleLR divides by zero on a shorter rise
        self._schedule = (
            OneCycleLR(self._optimizer, settings.learning_rate, total_steps=total, pct_start=0.1)
            if settings.schedule == "one-cycle"
            else ConstantLR(self._optimizer, factor=1)
        )
        self._is_mixed = config.precision == "mixed" or (config.precision == "auto" and device.type == "cuda")
        self._scaler = torch.amp.GradScaler(device.type, enabled=self._is_mixed)
        self.progress = Progress(settings.epochs, settings.patience)

    def _parts(self) -> dict[str, Any]:
        return {
            "network": self._network,
            "optimizer": self._optimizer,
            "schedule": self._schedule,
            "scaler": self._scaler,
        }

    def state(self) -> dict[str, Any]:
        parts = {name: part.state_dict() for name, part in self._parts().items()}
        return {**parts, "progress": vars(self.progress), "is_mixed": self._is_mixed}

    def restore(self, state: dict[str, Any]) -> None:
        for name, part in self._parts().items():
            if state[name]:  # a run in full precision leaves no scaler
                part.load_state_dict(state[name])
        self.progress, self._is_mixed = Progress(**state["progress"]), self._is_mixed and state["is_mixed"]

    def _autocast(self) -> torch.autocast:
        return torch.autocast(self._windows.device.type, torch.float16, enabled=self._is_mixed)

    def epoch(self, validation: WindowStore) -> None:
        config, device, epoch = self._config, self._windows.device, len(self.progress.history)
        # Seeded by the epoch, so that a resumed run repeats an unbroken one. All processes draw the same order.
        random = np.random.default_rng([config.seed, epoch])
        order = random.permutation(len(self._windows))[: self._updates * self._batch].reshape(self._updates, -1)
        torch.manual_seed(int(random.integers(2**32)) + rank())
        batches = torch.from_numpy(order).to(device)[:, rank() :: processes()]
        self._network.train()
        totals = torch.zeros(2, device=device)
        for update, chosen in enumerate(tqdm(batches, f"epoch {epoch + 1}", disable=rank() > 0 or None, leave=False)):
            warmth = min((epoch + update / self._updates) / max(config.fit.kl_warmup_epochs, 1e-9), 1)
            totals += self._update(self._windows.batch(chosen), config.kl_weight * warmth)
        reconstruction, kl = (totals / self._updates).tolist()
        loss = from_first_process(validation_loss(self._network, validation, config))
        self.progress.record(self._network, {"reconstruction": reconstruction, "kl": kl, "validation": loss})
        if self._is_mixed:
            with self._autocast():
                mixed = from_first_process(validation_loss(self._network, validation, config))
            if not abs(mixed - loss) <= _PRECISION_TOLERANCE * loss:
                log.warning("mixed precision gives a loss of %.4g, not %.4g; going on in full precision", mixed, loss)
                self._is_mixed = False

    def _update(self, batch: Batch, kl_weight: float) -> Tensor:
        with self._autocast():
            losses = self._objective(batch)
        self._optimizer.zero_grad()
        self._scaler.scale(losses[0] + kl_weight * losses[1]).backward()
        self._scaler.unscale_(self._optimizer)
        nn.utils.clip_grad_norm_(self._network.parameters(), 1.0)
        self._scaler.step(self._optimizer)
        self._scaler.update()
        self._schedule.step()
        return losses.detach()
