"""A trained network on disk. It holds only tensors and plain values, so loading one runs no code."""

import pickle
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch

from calibration.heads import Heads, Inputs, Outputs
from edge_agent.errors import UserError
from edge_agent.features.activity import MEASURED_FLOW
from edge_agent.features.catalog import FEATURES
from edge_agent.features.windows import Layout
from edge_agent.files import replacing
from edge_agent.inference.bundle import Bundle, stored_scoring
from edge_agent.inference.scorer import Detector
from edge_agent.inference.scoring import DeviationScoring, Scoring
from train.batches import encoded
from train.config import Config
from train.graph_weights import load_graph_weights
from train.network import Network, affines

FORMAT_VERSION = 2  # the first had no habit heads and no "scoring"


def network_for(layout: Layout, config: Config) -> Network:
    return Network(len(layout.features), len(layout.context), config.hidden, config.latent, config.variational)


@torch.no_grad()
def run_network(network: Network, inputs: Inputs, heads: Heads) -> Outputs:
    """As its graph would."""
    tensors = {name: torch.from_numpy(part) for name, part in inputs.items()}
    features = encoded(tensors)
    output = network(features, tensors["context"], affines(heads))
    adapted = features.numpy() if "habit_heads" in inputs else None
    return Outputs(output.reconstruction.numpy(), output.decoded.numpy(), output.latents.numpy(), adapted)


def write_tensors(path: Path, content: dict[str, Any]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as file:
        torch.save({"format_version": FORMAT_VERSION, **content}, file)


def read_tensors(path: Path) -> dict[str, Any]:
    try:
        content = torch.load(path, map_location="cpu", weights_only=True)
    except OSError as error:
        raise UserError(f"can't read {path}: {error.strerror}; give a checkpoint that edge-train wrote") from error
    except pickle.UnpicklingError, RuntimeError, EOFError, LookupError, ValueError:
        content = None
    if not isinstance(content, dict) or "format_version" not in content:
        raise UserError(f"{path} is damaged or not a checkpoint; give a file that edge-train wrote")
    if content["format_version"] > FORMAT_VERSION:
        raise UserError(f"{path} is from a newer release; upgrade cda-adn")
    return content


@dataclass(frozen=True)
class Target:
    """The site that a checkpoint was adapted to."""

    heads: Heads
    seen: np.ndarray  # a sample of its normal flows, as MEASURED_FLOWs


@dataclass(frozen=True)
class Checkpoint:
    config: Config
    layout: Layout
    network: Network  # on the CPU, in evaluation mode
    heads: Heads  # the bundle's trained heads
    scoring: Scoring
    history: list[dict[str, float]] = field(default_factory=list)  # the latest stage's losses, by epoch
    target: Target | None = None

    def detector(self) -> Detector:
        """Runs PyTorch, with the target's heads if there are any."""
        heads = self.target.heads if self.target else self.heads
        return Detector(self.run, self.layout, heads, self.scoring, backend="pytorch")

    def run(self, inputs: Inputs, heads: Heads) -> Outputs:
        return run_network(self.network, inputs, heads)

    def save(self, path: Path) -> None:
        content: dict[str, Any] = {
            "config": self.config.model_dump(exclude={"columns"}),
            "columns": self.config.columns and self.config.columns.model_dump(exclude_unset=True),
            "layout": asdict(self.layout),
            "weights": self.network.state_dict(),
            "heads": [torch.tensor(part) for part in self.heads],
            "published_threshold": self.scoring.threshold,
            "history": self.history,
        }
        content["scoring"] = {
            name: part.tolist() if part.dtype.kind == "U" else torch.tensor(part)
            for name, part in self.scoring.arrays.items()
        }
        if self.target:
            content["target_heads"] = [torch.tensor(part) for part in self.target.heads]
            content["target_seen"] = torch.from_numpy(
                self.target.seen.view(np.uint8).reshape(-1, MEASURED_FLOW.itemsize)
            )
            content["target_has_vlans"] = True
        write_tensors(path, content)

    @classmethod
    def of_bundle(cls, bundle: Bundle) -> Checkpoint:
        """The network that the graph was exported from. Settings that leave no trace in it take their defaults."""
        layout, stored = bundle.layout, onnx.load_from_string(bundle.graph).graph.initializer
        weights = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in stored}
        hidden, latent = weights["latent_w"].shape
        read = layout.features + layout.context + bundle.scoring.names(layout)
        features = tuple(name for name in FEATURES if name in read)
        config = Config(features=features, steps=layout.steps, hidden=hidden, latent=latent)
        if isinstance(bundle.scoring, DeviationScoring):
            config = config.changed({"scoring": "deviations"})
        elif bundle.scoring.threshold is not None:
            config = config.changed({"scoring": "published", "imagined_sites": 0, "stride": layout.steps // 2})
        network = network_for(layout, config).eval()
        load_graph_weights(network, weights)
        return cls(config, layout, network, bundle.heads, bundle.scoring)

    @classmethod
    def load(cls, path: Path) -> Checkpoint:
        """From a checkpoint's file or a bundle's folder."""
        if path.is_dir():
            return cls.of_bundle(Bundle.load(path))
        content = read_tensors(path)
        try:
            config = Config(**content["config"], columns=content["columns"])
            layout, target = Layout(**content["layout"]), None
            network = network_for(layout, config).eval()
            network.load_state_dict(content["weights"])
            if "target_heads" in content:
                seen = content["target_seen"].numpy().view(MEASURED_FLOW).squeeze(1)
                if "target_has_vlans" not in content:  # those bytes were padding, which holds anything
                    seen["flow"]["vlan"] = 0
                target = Target(Heads(*(part.numpy() for part in content["target_heads"])), seen)
            heads = Heads(*(part.numpy() for part in content["heads"]))
            arrays = {name: np.asarray(part) for name, part in content.get("scoring", {}).items()}
            scoring = stored_scoring(content["published_threshold"], arrays)
            return cls(config, layout, network, heads, scoring, content["history"], target)
        except (KeyError, TypeError, ValueError, RuntimeError) as error:
            raise UserError(f"{path} isn't a finished checkpoint of this release; train it again") from error
