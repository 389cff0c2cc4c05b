"""Trains the classifier, on the imagined sites' flows and generated intrusions."""

import logging
from typing import NamedTuple

import numpy as np
import torch
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits
from torch.optim.lr_scheduler import OneCycleLR
from tqdm import trange

from edge_agent.features.catalog import DEVIATIONS, FEATURES, deviations_in
from edge_agent.inference.classifier import Classifier, classifier_inputs
from train.batches import SMALLEST_SCALE, ceilings
from train.config import Config
from train.corpus.build import Corpus

log = logging.getLogger(__name__)

_INTRUSION_WEIGHT = 2.0  # where a flow could be either, suspecting it is the lesser error
_WINDOWS_AT_ONCE = 1 << 13
_SAMPLED_ROWS = 100_000
_FEWEST_UPDATES = 100


class Examples(NamedTuple):
    inputs: np.ndarray
    is_intrusion: np.ndarray
    weights: np.ndarray


def examples(corpus: Corpus, names: list[str], most: int, seed: int) -> Examples:
    """About `most` of the flows that deviate, as no others are asked about. A slight deviation weighs little."""
    columns, random = [FEATURES.index(name) for name in names if name in DEVIATIONS], np.random.default_rng(seed)
    starts = range(0, len(corpus), _WINDOWS_AT_ONCE)
    blocks = [corpus.values[start : start + _WINDOWS_AT_ONCE] for start in starts]
    energy = np.concatenate([np.square(block[..., columns], dtype=np.float32).sum(axis=2) for block in blocks])
    is_chosen = (energy > 0) & (random.random(energy.shape, np.float32) * np.count_nonzero(energy) < most)
    inputs, filled = np.empty((is_chosen.sum(), len(names) + 2 * len(columns)), np.float16), 0
    for start, block in zip(starts, blocks, strict=True):
        window, step = np.nonzero(is_chosen[start : start + len(block)])
        inputs[filled : filled + len(step)] = classifier_inputs(names, block.astype(np.float32), (window, step))
        filled += len(step)
    energy, is_intrusion = energy[is_chosen], corpus.injected[is_chosen]
    return Examples(inputs, is_intrusion, energy / (1 + energy) * np.where(is_intrusion, _INTRUSION_WEIGHT, 1))


def fit_classifier(training: Corpus, validation: Corpus, config: Config, device: torch.device) -> Classifier:
    settings, rebuilt = config.classifier, deviations_in(config.roles()[0])
    names = [name for name in FEATURES if name in rebuilt or name in config.features]
    found = examples(training, names, settings.flows, config.seed)
    sample = found.inputs[:: 1 + len(found.inputs) // _SAMPLED_ROWS].astype(np.float32)
    is_context = np.r_[[name not in DEVIATIONS for name in names], np.zeros(2 * len(rebuilt), bool)]
    mean, scale = (
        sample.mean(axis=0) * is_context,
        np.where(is_context, np.maximum(sample.std(axis=0), SMALLEST_SCALE), 1),
    )
    limits = np.stack([sample.min(axis=0), sample.max(axis=0)])
    limits[1, : len(names)] = ceilings(sample[:, : len(names)], names)
    inputs, labels, weights, shift, spread, may_hide, highest = (
        torch.from_numpy(part).to(device) for part in (*found, mean, scale, is_context, limits[1])
    )

    torch.manual_seed(config.seed)
    width = settings.hidden
    layers = nn.Linear(len(mean), width), nn.Linear(width, width), nn.Linear(width, 1)
    network = nn.Sequential(layers[0], nn.ReLU(), layers[1], nn.ReLU(), layers[2]).to(device)
    rate, updates = config.fit.learning_rate, max(settings.epochs * len(inputs) // settings.batch, _FEWEST_UPDATES)
    optimizer = torch.optim.AdamW(network.parameters(), rate, weight_decay=settings.weight_decay, fused=True)
    schedule = OneCycleLR(optimizer, rate, total_steps=updates, pct_start=0.1)
    for _ in trange(updates, desc="classifier", disable=None, leave=False):
        chosen = torch.randint(len(inputs), (settings.batch,), device=device)
        rows = (inputs[chosen].float().minimum(highest) - shift) / spread
        is_hidden = may_hide & (torch.rand_like(rows) < settings.context_dropout)
        logits = network(rows * ~is_hidden)[:, 0]
        optimizer.zero_grad()
        binary_cross_entropy_with_logits(logits, labels[chosen].float(), weights[chosen].float()).backward()
        optimizer.step()
        schedule.step()

    first, *others = (torch.vstack([layer.weight.T, layer.bias]).numpy(force=True) for layer in layers)
    unscaled = first[:-1] / scale[:, None]  # so that the device needs no statistics
    classifier = Classifier(names, limits, [np.vstack([unscaled, first[-1] - mean @ unscaled]), *others])
    _log_errors(classifier, validation)
    return classifier


def _log_errors(classifier: Classifier, corpus: Corpus) -> None:
    window, step = np.nonzero(corpus.values[..., : len(DEVIATIONS)].any(axis=2))
    is_suspected = classifier(corpus.values.astype(np.float32), (window, step)) > 0.5
    is_intrusion = corpus.injected[window, step]
    log.info(
        "the classifier misses %d of %d flows of intrusions, and suspects %d of %d others that deviate",
        *((is_intrusion & ~is_suspected).sum(), is_intrusion.sum()),
        *((~is_intrusion & is_suspected).sum(), (~is_intrusion).sum()),
    )
