"""Stage II: a pair of heads for each domain, tuned around the frozen encoder and decoder."""

import copy
import logging
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn
from tqdm import trange

from calibration.heads import Heads
from edge_agent.errors import UserError
from edge_agent.features.activity import flows_of
from edge_agent.site.site import MIN_FLOWS
from train.batches import Batch, WindowStore
from train.checkpoint import Checkpoint, Target
from train.config import Config
from train.corpus.build import Corpus, build_windows
from train.fit import published_scores, published_scoring, validation_loss
from train.hardware import pick_device
from train.losses import (
    MemoryBank,
    fit_losses,
    global_contrast,
    gradient_penalty,
    local_contrast,
    wasserstein,
)
from train.network import Head, Output, affines
from train.progress import Progress
from train.target import observed, stored, target_windows

log = logging.getLogger(__name__)

Domain = tuple[Corpus, Corpus]  # training and validation windows

_FIXED_BY_STAGE_ONE = ("scoring", "features", "steps", "hidden", "latent", "variational")
_HOLD_OUT_EVERY = 5
_CRITIC_WIDTH, _CRITIC_UPDATES, _CRITIC_RATE, _PENALTY_WEIGHT = 64, 5, 1e-3, 10.0


def adapt(
    parent: Checkpoint, source: list[np.ndarray], target: list[np.ndarray], config: Config | None = None
) -> Checkpoint:
    """`source` and `target` are arrays of FLOW records. The result's `target` holds the new site's heads.

    With no source, the source's sites are imagined from the target's own normal flows.
    """
    config = _checked(parent, config)
    if not source and config.adapt.heads != "none" and (config.is_published or not config.imagined_sites):
        raise UserError("this model can't be adapted from imagined sites; give its training inputs as --source")
    seen = observed(replace(parent, target=None).detector(), target)
    if config.adapt.heads == "none":
        return replace(parent, config=config, history=[], target=Target(parent.heads, stored(seen)))
    windows = target_windows(seen, config)
    if config.adapt.trim:
        store = WindowStore(windows, parent.layout, torch.device("cpu"))
        errors = published_scores(parent.network, store, affines(parent.heads))
        windows = windows[errors <= np.quantile(errors, 1 - config.adapt.trim)]
    log.info("adapting to %d target windows", len(windows))
    is_held = np.arange(1, len(windows) + 1) % _HOLD_OUT_EVERY == 0
    domain = (windows[~is_held], windows[is_held]) if is_held.any() else (windows, windows)
    domains = [_source_windows(source or [flows_of(seen)], config), domain]
    tuner = _Tuner(parent, config, domains)
    source_heads, target_heads = tuner.run()
    return tuner.result(source_heads, Target(target_heads, stored(seen)))


def pretrain_heads(parent: Checkpoint, networks: list[list[np.ndarray]], config: Config | None = None) -> Checkpoint:
    """Adapts from all the networks together to each one. The mean of their heads is where calibration then starts."""
    config = _checked(parent, config)
    if config.adapt.heads == "none":
        return replace(parent, config=config, history=[], target=None)
    usable = [network for network in networks if sum(map(len, network)) >= MIN_FLOWS]
    if len(usable) < 2:
        raise UserError(
            f"with no --target, the source needs two or more folders of at least {MIN_FLOWS} flows, one for each "
            f"network, and has {len(usable)}; add a network, or give --target"
        )
    if len(usable) < len(networks):
        log.warning("%d folders have too few flows to be domains of their own", len(networks) - len(usable))
    pooled = [flows for network in networks for flows in network]
    domains = [_source_windows(part, config, n) for n, part in enumerate([pooled, *usable])]
    tuner = _Tuner(parent, config, domains)
    return tuner.result(Heads(*(np.mean(parts, axis=0) for parts in zip(*tuner.run(), strict=True))))


def _checked(parent: Checkpoint, config: Config | None) -> Config:
    config = config or parent.config
    for key in _FIXED_BY_STAGE_ONE:
        if getattr(config, key) != getattr(parent.config, key):
            raise UserError(
                f"{key} differs from the checkpoint's; leave the key out, or train again with edge-train fit"
            )
    return config


def _source_windows(recordings: list[np.ndarray], config: Config, domain: int = 0) -> Domain:
    sites = min(config.imagined_sites, config.adapt.imagined_sites)
    changes = {"imagined_sites": sites, "seed": config.seed + 1 + domain}  # other sites than stage I's
    return build_windows(recordings, config.model_copy(update=changes))


class _Tuner:
    """The first domain is the source. Each update takes it and one of the others, in turn."""

    def __init__(self, parent: Checkpoint, config: Config, domains: list[Domain]) -> None:
        self._parent, self._config, settings = parent, config, config.adapt
        device = pick_device(config.device)
        torch.manual_seed(config.seed)
        self._network = copy.deepcopy(parent.network).requires_grad_(False).to(device)
        self._training, self._validation = (
            [WindowStore(corpus, parent.layout, device, config.scoring == "deviations") for corpus in part]
            for part in zip(*domains, strict=True)
        )
        self._pairs = [[Head(start) for start in affines(parent.heads)] for _ in domains]
        self._heads = nn.ModuleList(head for pair in self._pairs for head in pair).to(device)
        for pair in self._pairs:
            for head, name in zip(pair, ("input", "output"), strict=True):
                head.requires_grad_(settings.heads in ("both", name))
        self._critics = nn.ModuleList(_critic(config.latent) for _ in domains[1:]).to(device)
        self._optimizer = torch.optim.Adam(self._heads.parameters(), settings.learning_rate, fused=True)
        self._critic_optimizer = torch.optim.Adam(self._critics.parameters(), _CRITIC_RATE, (0.5, 0.9), fused=True)
        self._bank = MemoryBank(settings.memory, config.latent, device)
        self._progress = Progress(settings.epochs, settings.patience)

    def run(self) -> list[Heads]:
        """Each domain's heads."""
        targets = len(self._critics)
        while not self._progress.is_done:
            self._network.train()  # samples the latents; and cuDNN has no backward pass otherwise
            self._heads.train()
            turns = trange(self._config.adapt.updates * targets, disable=None, leave=False)
            updates = [self._update(1 + turn % targets) for turn in turns]
            losses = {name: float(torch.stack([one[name] for one in updates]).mean()) for name in updates[0]}
            self._heads.eval()
            held_out = zip(self._validation, self._pairs, strict=True)
            loss = np.mean([validation_loss(self._network, windows, self._config, pair) for windows, pair in held_out])
            self._progress.record(self._heads, losses | {"validation": float(loss)})
        self._heads.load_state_dict(self._progress.best_weights)
        return [Heads(*(part.numpy(force=True) for head in pair for part in head.folded())) for pair in self._pairs]

    def result(self, heads: Heads, target: Target | None = None) -> Checkpoint:
        parent, scoring = self._parent, self._parent.scoring
        if self._config.is_published:
            normal = self._validation[0]
            scoring = published_scoring(self._network, normal, affines(heads, normal.device))
        return Checkpoint(self._config, parent.layout, parent.network, heads, scoring, self._progress.history, target)

    def _update(self, domain: int) -> dict[str, Tensor]:
        config, settings = self._config, self._config.adapt
        source, target = (self._training[index].sample(settings.batch) for index in (0, domain))
        from_source = self._network(source.features, source.context, self._pairs[0])
        passes = [(source, from_source)]
        if source.is_intrusion.any() and not target.is_intrusion.any():
            # Heads that saw only normal windows would learn to rebuild everything, attacks too.
            both = Batch(*map(torch.cat, zip(source, target, strict=True)))
            output = self._network(both.features, both.context, self._pairs[domain])
            halves = (Output(*half) for half in zip(*(part.chunk(2) for part in output), strict=True))
            passes += zip((source, target), halves, strict=True)
        else:
            passes.append((target, self._network(target.features, target.context, self._pairs[domain])))
        from_target = passes[-1][1]

        fits = [torch.stack(fit_losses(output, batch, self._training[0].is_amount, config)) for batch, output in passes]
        losses = {
            **dict(zip(("reconstruction", "kl"), torch.stack(fits).mean(dim=0), strict=True)),
            "contrastive": self._contrastive(source, from_source, target, from_target),
            "wasserstein": self._distance(
                self._critics[domain - 1],
                _normal_summaries(source, from_source),
                _normal_summaries(target, from_target),
            ),
        }
        weights = 1, config.kl_weight, settings.contrastive_weight, settings.wasserstein_weight
        self._optimizer.zero_grad()
        torch.stack([weight * loss for weight, loss in zip(weights, losses.values(), strict=True)]).sum().backward()
        nn.utils.clip_grad_norm_(self._heads.parameters(), 1.0)
        self._optimizer.step()
        return {name: loss.detach() for name, loss in losses.items()}

    def _contrastive(self, source: Batch, from_source: Output, target: Batch, from_target: Output) -> Tensor:
        settings, latents = self._config.adapt, torch.cat([from_source.latents, from_target.latents])
        summaries, known = latents.mean(dim=1), source.is_intrusion.any(dim=1)
        self._bank.remember(summaries[: len(known)], known)
        odd = torch.cat([known, self._bank.pseudo_labels(summaries[len(known) :]) | target.is_intrusion.any(dim=1)])
        local = local_contrast(
            latents, torch.cat([source.weights, target.weights]), settings.margin, settings.temperature
        )
        overall = global_contrast(summaries, odd, self._bank, settings.margin, settings.temperature)
        return settings.balance * local + (1 - settings.balance) * overall

    def _distance(self, critic: nn.Module, source: Tensor, target: Tensor) -> Tensor:
        """Brings the critic up to date, then asks it."""
        count = min(len(source), len(target))
        if not count:
            return source.new_zeros(())
        fixed = source[:count].detach(), target[:count].detach()
        for _ in range(_CRITIC_UPDATES):
            self._critic_optimizer.zero_grad()
            (_PENALTY_WEIGHT * gradient_penalty(critic, *fixed) - wasserstein(critic, *fixed)).backward()
            self._critic_optimizer.step()
        # A critic that starts out facing the wrong way is held there by its penalty; its mirror image is as valid.
        return wasserstein(critic, source, target).abs()


def _critic(latent: int) -> nn.Module:
    return nn.Sequential(nn.Linear(latent, _CRITIC_WIDTH), nn.LeakyReLU(0.2), nn.Linear(_CRITIC_WIDTH, 1))


def _normal_summaries(batch: Batch, output: Output) -> Tensor:
    return output.latents.mean(dim=1)[~batch.is_intrusion.any(dim=1)]
