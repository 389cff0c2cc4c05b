"""The comparison methods. They read the measures of each flow and its kind, and no baseline."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import torch
from pydantic import PositiveInt
from pyod.models.auto_encoder import AutoEncoder
from pyod.models.knn import KNN
from pyod.models.vae import VAE

from edge_agent.features.activity import Activity
from edge_agent.features.services import service_traits
from train.evaluation.judge import FOLDS, Fitted, folds_of
from train.evaluation.sequences import AnomalyTransformer, GraphDeviationNetwork
from train.evaluation.traffic import Split
from train.studies.config import Settings

_SMALLEST_SCALE = 0.3  # as for CDA-ADN: a column that never varied mustn't become a huge number


class Rival(Settings):
    kind: Literal["autoencoder", "vae", "anomaly-transformer", "graph-deviation-network", "neighbours"]
    with_source: bool = False  # learn from the source's flows as well as the target's
    epochs: PositiveInt = 10


def _columns(seen: np.ndarray) -> np.ndarray:
    traits = service_traits(seen["service"].astype(np.int64))
    return np.column_stack([seen["measures"], *traits.values(), seen["to_group"], seen["failed"]]).astype(np.float32)


def _detector(rival: Rival, rows: np.ndarray, window: int, seed: int) -> Any:
    torch.manual_seed(seed)
    dense = {
        "epoch_num": rival.epochs, "batch_size": min(256, len(rows) // 8), "lr": 3e-3, "random_state": seed,
        "preprocessing": False, "verbose": 0, "device": "cpu", "dropout_rate": 0.0,
    }  # fmt: skip
    match rival.kind:
        case "autoencoder":
            return AutoEncoder(hidden_neuron_list=[64, 8], **dense)
        case "vae":
            sizes = {"encoder_neuron_list": [64, 32], "decoder_neuron_list": [32, 64], "latent_dim": 8}
            return VAE(**sizes, output_activation_name="identity", **dense)
        case "anomaly-transformer":
            return AnomalyTransformer(rows.shape[1], window, rival.epochs)
        case "graph-deviation-network":
            return GraphDeviationNetwork(rows.shape[1], rival.epochs)
    return KNN(n_neighbors=3, method="mean")


def fitted_rival(rival: Rival, source: Sequence[np.ndarray], split: Split, seed: int) -> Fitted:
    """Learns from four in five of the calibration windows. The others give the threshold."""
    target = _columns(Activity().observe(split.calibration))
    is_held = folds_of(len(target), split.window) == FOLDS - 1
    others = [_columns(Activity().observe(flows)) for flows in source] if rival.with_source else []
    rows = np.concatenate([*others, target[~is_held]])
    mean, scale = rows.mean(axis=0), np.maximum(rows.std(axis=0), _SMALLEST_SCALE)
    detector = _detector(rival, rows, split.window, seed)
    detector.fit((rows - mean) / scale)

    def score(own: np.ndarray) -> np.ndarray:
        return np.asarray(detector.decision_function((own - mean) / scale), np.float32)

    return Fitted(lambda seen: (score(_columns(seen)), None), score(target[is_held]))
