"""A network's weights under the names and in the shapes of its ONNX graph, and back. export/graph.py has the graph."""

from collections.abc import Mapping

import numpy as np
import torch

from train.network import Network

_LINEAR = {"latent": "to_mean", "attention": "to_attention", "feature": "to_features"}
_LEAST_LOG_VARIANCE = -12.0


def graph_weights(network: Network) -> dict[str, np.ndarray]:
    weights: dict[str, np.ndarray] = {}
    for name in ("encoder", "decoder"):
        inputs, states, *biases = (_swapped(part.numpy(force=True)) for part in getattr(network, name).parameters())
        weights |= {f"{name}_w": inputs[None], f"{name}_r": states[None], f"{name}_b": np.concatenate(biases)[None]}
    for name, layer in _LINEAR.items():
        weight, bias = (part.numpy(force=True) for part in getattr(network, layer).parameters())
        weights |= {f"{name}_w": weight.T, f"{name}_b": bias}
    del weights["attention_b"]  # a softmax ignores it
    return weights


def load_graph_weights(network: Network, weights: Mapping[str, np.ndarray]) -> None:
    """The graph doesn't sample its latents, so it has no variances, and the network's become next to nothing."""
    state = {name: np.zeros(part.shape, np.float32) for name, part in network.state_dict().items()}
    state["to_log_variance.bias"] += _LEAST_LOG_VARIANCE
    for name in ("encoder", "decoder"):
        parts = weights[f"{name}_w"][0], weights[f"{name}_r"][0], *np.split(weights[f"{name}_b"][0], 2)
        for key, part in zip(("weight_ih", "weight_hh", "bias_ih", "bias_hh"), parts, strict=True):
            state[f"{name}.{key}_l0"] = _swapped(part)
    for name, layer in _LINEAR.items():
        state[f"{layer}.weight"] = weights[f"{name}_w"].T
        if name != "attention":
            state[f"{layer}.bias"] = weights[f"{name}_b"]
    network.load_state_dict({name: torch.tensor(part) for name, part in state.items()})


def _swapped(gates: np.ndarray) -> np.ndarray:
    """PyTorch stacks a GRU's gates as reset, update, new; ONNX as update, reset, new."""
    first, second, new = np.split(gates, 3)
    return np.concatenate([second, first, new])
