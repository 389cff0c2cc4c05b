"""The comparison methods. Each takes the model's place in the agent, and reads the windows that it would."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal

import numpy as np
import torch
from pydantic import PositiveInt
from pyod.models.auto_encoder import AutoEncoder
from pyod.models.knn import KNN
from pyod.models.vae import VAE
from sklearn.ensemble import HistGradientBoostingClassifier

from edge_agent.features.activity import Activity
from edge_agent.features.catalog import FEATURES
from edge_agent.habits.baseline import Baseline
from edge_agent.inference.classifier import classifier_inputs
from edge_agent.inference.scorer import Detector, Scorer
from edge_agent.offline import attack_free
from edge_agent.site.site import MIN_FLOWS
from train.batches import SMALLEST_SCALE
from train.classifier import examples
from train.config import Config
from train.corpus.build import Corpus
from train.evaluation.judge import FOLDS, HELD_OUT, Fitted, folds_of
from train.evaluation.ours import (
    StepScores,
    calibration_for,
    fitted_in_agent,
    in_batches,
    stand_in,
    without_model,
)
from train.evaluation.sequences import AnomalyTransformer, GraphDeviationNetwork
from train.evaluation.traffic import Split
from train.studies.config import Settings


class Rival(Settings):
    """Learns from the site's normal flows."""

    kind: Literal["autoencoder", "vae", "anomaly-transformer", "graph-deviation-network", "neighbours"]
    with_source: bool = False  # learn from the source's flows as well as the target's
    epochs: PositiveInt = 10
    vetted: bool = False


class Trees(Settings):
    """Learns from the sites and intrusions that `edge-train fit` imagines from the source."""

    kind: Literal["boosted-trees"]
    imagined_sites: PositiveInt = Config().imagined_sites
    vetted: bool = False


def boosted_trees(corpus: Corpus, config: Config) -> Detector:
    """Untuned, on the examples that the classifier learns from."""
    names = [*FEATURES]
    found = examples(corpus, names, config.classifier.flows, config.seed)
    classifier = HistGradientBoostingClassifier(random_state=config.seed).fit(*found)

    def likeness(windows: np.ndarray) -> np.ndarray:
        window, step = np.indices(windows.shape[:2]).reshape(2, -1)
        return classifier.predict_proba(classifier_inputs(names, windows, (window, step)))[:, -1].reshape(
            windows.shape[:2]
        )

    return stand_in(likeness)


def fitted_rival(rival: Rival, source: Sequence[np.ndarray], split: Split, seed: int, quantile: float) -> Fitted:
    """Learns from four in five of the calibration windows. The others give the threshold."""
    bare = without_model()
    normal = Activity().observe(split.calibration) if rival.vetted else attack_free(bare, [split.calibration])
    folds = _folds(bare, normal, split.window)
    held_windows, held_places = folds.pop(HELD_OUT)
    for flows in source:
        folds += _folds(bare, Activity().observe(flows), split.window) if len(flows) >= MIN_FLOWS else []
    score = _trained(rival, folds, seed)
    usual = max(float(np.quantile(score(held_windows)[held_places], quantile)), 1e-9)

    def unexplained(windows: np.ndarray) -> np.ndarray:
        return 1 - usual / np.maximum(score(windows), usual)

    def own_scores(scorer: Scorer, seen: np.ndarray) -> np.ndarray:
        windows, places = _windows(scorer, seen)
        return score(windows)[places]

    detector = stand_in(unexplained)
    calibration = calibration_for(detector, split, rival.vetted, normal)
    return fitted_in_agent(detector, calibration, split.window, partial(in_batches, own_scores))


Windows = tuple[np.ndarray, tuple[np.ndarray, np.ndarray]]  # (windows, steps, columns), and each flow's place there


def _windows(scorer: Scorer, seen: np.ndarray) -> Windows:
    windows = scorer.windows(seen)[1]
    return scorer.detector.layout.rows(windows.rows)[windows.members], (windows.window_of, windows.step_of)


def _folds(detector: Detector, normal: np.ndarray, window: int) -> list[Windows]:
    """Each fold is read against a baseline of the others, as nothing deviates from a baseline that it's part of."""
    fold_of = folds_of(len(normal), window)
    return [
        _windows(Scorer(detector, Baseline.of(normal.compress(~is_own)), detector.heads), normal.compress(is_own))
        for is_own in (fold_of == fold for fold in range(FOLDS))
    ]


def _each_flow(score: Callable[[np.ndarray], np.ndarray], windows: np.ndarray) -> np.ndarray:
    """Windows overlap, so each distinct flow is scored once."""
    rows = np.ascontiguousarray(windows).reshape(-1, windows.shape[2])
    _, firsts, copies = np.unique(rows.view(f"V{rows[0].nbytes}").ravel(), return_index=True, return_inverse=True)
    return np.asarray(score(rows[firsts]), np.float32)[copies].reshape(windows.shape[:2])


def _trained(rival: Rival, folds: Sequence[Windows], seed: int) -> StepScores:
    torch.manual_seed(seed)
    rows = np.concatenate([windows[places] for windows, places in folds])
    mean, scale = rows.mean(axis=0), np.maximum(rows.std(axis=0), SMALLEST_SCALE)

    def standardised(windows: np.ndarray) -> np.ndarray:
        return (windows - mean) / scale * windows.any(axis=-1, keepdims=True)  # padding stays 0

    if rival.kind in ("anomaly-transformer", "graph-deviation-network"):
        examples = standardised(np.concatenate([windows for windows, _ in folds]))
        network = AnomalyTransformer if rival.kind == "anomaly-transformer" else GraphDeviationNetwork
        sequences = network(*examples.shape[1:])
        sequences.fit(examples, rival.epochs)
        return lambda windows: sequences.score(standardised(windows))
    detector = _pyod(rival, len(rows), seed).fit(standardised(rows))
    return partial(_each_flow, lambda own: detector.decision_function(standardised(own)))


def _pyod(rival: Rival, rows: int, seed: int) -> Any:
    dense = {
        "epoch_num": rival.epochs, "batch_size": min(256, rows // 8), "lr": 3e-3, "random_state": seed,
        "preprocessing": False, "verbose": 0, "device": "cpu", "dropout_rate": 0.0,
    }  # fmt: skip
    match rival.kind:
        case "autoencoder":
            return AutoEncoder(hidden_neuron_list=[64, 8], **dense)
        case "vae":
            sizes = {"encoder_neuron_list": [64, 32], "decoder_neuron_list": [32, 64], "latent_dim": 8}
            return VAE(**sizes, output_activation_name="identity", **dense)
    return KNN(n_neighbors=3, method="mean")
