"""The two affine heads, and refitting them to a site in closed form.

A head maps the window's mean latent c̄ to a scale and a shift per feature: c̄ @ weight + bias is (scale - 1, shift).
Shapes: B windows, T steps, F features, C context features, L latent width.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from calibration.score import flow_scores

# The pull toward the trained head, in flows' worth of evidence. Without it a head would normalise an attack away.
SHRINKAGE = 3.0


class Heads(NamedTuple):
    input_weight: np.ndarray  # (L, 2F)
    input_bias: np.ndarray  # (2F,)
    output_weight: np.ndarray
    output_bias: np.ndarray

    @classmethod
    def identity(cls, latent: int, features: int) -> "Heads":
        weight, bias = np.zeros((latent, 2 * features), np.float32), np.zeros(2 * features, np.float32)
        return cls(weight, bias, weight, bias)


class Outputs(NamedTuple):
    reconstruction: np.ndarray  # (B, T, F)
    decoded: np.ndarray  # (B, T, F), before the output head
    latents: np.ndarray  # (B, T, L)


Model = Callable[[np.ndarray, np.ndarray, Heads], Outputs]  # features (B, T, F), context (B, T, C), heads


def fit_heads(model: Model, trained: Heads, features: np.ndarray, context: np.ndarray, is_published: bool) -> Heads:
    """Heads under which these normal windows score lower. Steps that are all zeros are padding.

    The reconstruction is linear in the output head's weights, so this is one ridge regression per feature, on the
    error that the score counts.
    """
    outputs = model(features, context, trained)
    summary = np.column_stack([outputs.latents.mean(axis=1), np.ones(len(features))]).astype(np.float64)  # (B, L+1)
    if is_published:
        error, counts = (
            features - outputs.reconstruction,
            np.broadcast_to(np.any(features, axis=2, keepdims=True), features.shape),
        )
    else:
        error, counts = flow_scores(features, outputs.reconstruction)[0], features > 0
    change = np.zeros((2, summary.shape[1], features.shape[2]))
    for feature in range(features.shape[2]):
        windows, steps = np.nonzero(counts[..., feature])
        design = np.hstack([summary[windows] * outputs.decoded[windows, steps, feature, None], summary[windows]])
        gram = design.T @ design + SHRINKAGE * np.eye(design.shape[1])
        change[..., feature] = np.linalg.solve(gram, design.T @ error[windows, steps, feature]).reshape(2, -1)
    step = np.concatenate(change, axis=1).astype(np.float32)  # (L+1, 2F)
    return trained._replace(output_weight=trained.output_weight + step[:-1], output_bias=trained.output_bias + step[-1])
