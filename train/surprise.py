"""What the default scoring needs beside the network: its scale, the shipped habit heads and the classifier."""

from dataclasses import replace

import numpy as np
import torch

from calibration.heads import Heads
from edge_agent.features.windows import Layout
from edge_agent.habits.ranges import Ranges
from edge_agent.inference.surprise import SurpriseScoring
from train.batches import STEPS_AT_ONCE
from train.checkpoint import run_network
from train.classifier import fit_classifier
from train.config import Config
from train.corpus.build import Corpus
from train.network import Network

_QUANTILES = (0.7, 0.97)  # of the normal flows that deviate: these score 0 and 1
_SMALLEST_STEP = 1.0  # between the two, for traffic that is too little or too even to have a tail


def surprise_scoring(
    network: Network, layout: Layout, corpora: tuple[Corpus, Corpus], config: Config, device: torch.device
) -> SurpriseScoring:
    training, validation = corpora
    classifier = fit_classifier(training, validation, config, device) if config.imagined_sites else None
    ranges = Ranges.over(training.normal_sample())
    scoring = SurpriseScoring(layout.features, np.array([0, 1], np.float32), ranges, classifier)
    return replace(scoring, levels=_levels(scoring, network.cpu().eval(), layout, validation))


def _levels(scoring: SurpriseScoring, network: Network, layout: Layout, corpus: Corpus) -> np.ndarray:
    heads = Heads.identity(network.to_mean.out_features, len(layout.features))
    chosen, found, deviates = np.flatnonzero(~corpus.injected.any(axis=1)), [], []
    for part in np.array_split(chosen, 1 + len(chosen) * layout.steps // STEPS_AT_ONCE):
        windows = corpus.values[part].astype(np.float32)
        found.append(scoring.surprise(windows, run_network(network, layout.inputs(windows), heads))[:, -1])
        deviates.append(scoring.deviations(windows[:, -1]).any(axis=1))
    surprise, is_asked = np.concatenate(found), np.concatenate(deviates)
    low, high = np.quantile(surprise[is_asked] if is_asked.any() else surprise, _QUANTILES)
    return np.array([low, max(high, low + _SMALLEST_STEP)], np.float32)
