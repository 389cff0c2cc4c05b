"""The network's two latent-guided heads, and refitting them to a site in closed form.

A head maps the window's mean latent c̄ to a scale and a shift per feature: c̄ @ weight + bias is (scale - 1, shift).
Shapes: B windows, T steps, F features, C context features, L latent width.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

# The pull toward the trained head, in flows' worth of evidence. Without it a head would normalise an attack away.
SHRINKAGE = 30.0


class Heads(NamedTuple):
    input_weight: np.ndarray  # (L, 2F)
    input_bias: np.ndarray  # (2F,)
    output_weight: np.ndarray
    output_bias: np.ndarray

    @classmethod
    def identity(cls, latent: int, features: int) -> Heads:
        weight, bias = np.zeros((latent, 2 * features), np.float32), np.zeros(2 * features, np.float32)
        return cls(weight, bias, weight, bias)


class Outputs(NamedTuple):
    reconstruction: np.ndarray  # (B, T, F)
    decoded: np.ndarray  # (B, T, F), before the output head
    latents: np.ndarray  # (B, T, L)
    adapted: np.ndarray | None = None  # (B, T, F): the features after their habits' heads, if the graph takes those


Inputs = dict[str, np.ndarray]  # features (B, T, F), context (B, T, C), and perhaps habit_heads (B, T, 2F)
Model = Callable[[Inputs, Heads], Outputs]
Errors = Callable[[Inputs, Outputs], tuple[np.ndarray, np.ndarray]]  # and their weights


def fit_heads(model: Model, trained: Heads, inputs: Inputs, errors: Errors) -> Heads:
    """Heads under which these normal windows score lower. Steps that are all zeros are padding.

    The reconstruction is linear in the output head's weights, so this is one ridge regression per feature, on the
    error that the score counts.
    """
    features, context, outputs = inputs["features"], inputs["context"], model(inputs, trained)
    summary = np.column_stack([outputs.latents.mean(axis=1), np.ones(len(features))]).astype(np.float64)  # (B, L+1)
    error, weights = errors(inputs, outputs)
    weights *= np.any(features, axis=2, keepdims=True) | np.any(context, axis=2, keepdims=True)
    change = np.zeros((2, summary.shape[1], features.shape[2]))
    for feature in np.flatnonzero(weights.any(axis=(0, 1))):
        terms = np.stack([outputs.decoded[..., feature], np.ones(features.shape[:2])], axis=-1)  # (B, T, 2)
        design = (terms[..., None] * summary[:, None, None, :]).reshape(-1, 2 * summary.shape[1])
        weighted = design.T * weights[..., feature].ravel()
        gram = weighted @ design + SHRINKAGE * np.eye(design.shape[1])
        change[..., feature] = np.linalg.solve(gram, weighted @ error[..., feature].ravel()).reshape(2, -1)
    step = np.concatenate(change, axis=1).astype(np.float32)  # (L+1, 2F)
    return trained._replace(output_weight=trained.output_weight + step[:-1], output_bias=trained.output_bias + step[-1])
