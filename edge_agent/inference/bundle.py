"""A model on disk: the ONNX graph, its manifest and its trained heads."""

import hashlib
import io
import json
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from calibration.heads import Heads
from edge_agent.errors import UserError
from edge_agent.features.windows import Layout
from edge_agent.files import PACKAGED_MODEL, replacing

FORMAT_VERSION = 1
GRAPH, HEADS, ENGINE, MANIFEST = "model.onnx", "heads.npz", "model.engine", "manifest.json"


@dataclass(frozen=True)
class Engine:
    """The graph as TensorRT built it, which only that release and that kind of GPU can run."""

    plan: bytes
    tensorrt: str
    gpu: str | None  # TensorRT for RTX can build without one


@dataclass(frozen=True)
class Bundle:
    graph: bytes
    layout: Layout
    heads: Heads
    published_threshold: float | None = None  # set for a model that scores as the paper does
    engine: Engine | None = None

    @property
    def graph_hash(self) -> str:
        return _hash(self.graph)

    def save(self, folder: Path) -> None:
        heads = io.BytesIO()
        np.savez(heads, **self.heads._asdict())
        files = {GRAPH: self.graph, HEADS: heads.getvalue()} | ({ENGINE: self.engine.plan} if self.engine else {})
        manifest = {
            "format_version": FORMAT_VERSION,
            "sha256": {name: _hash(content) for name, content in files.items()},
            "published_threshold": self.published_threshold,
            "engine": self.engine and {"tensorrt": self.engine.tensorrt, "gpu": self.engine.gpu},
            "layout": asdict(self.layout),
        }
        folder.mkdir(parents=True, exist_ok=True)
        # The manifest goes last: until it's there, the hashes show that the bundle is incomplete.
        for name, content in {**files, MANIFEST: json.dumps(manifest, indent=1).encode() + b"\n"}.items():
            with replacing(folder / name) as file:
                file.write(content)
        if not self.engine:
            (folder / ENGINE).unlink(missing_ok=True)

    @classmethod
    def load(cls, folder: Path = PACKAGED_MODEL) -> "Bundle":
        remedy = "copy the bundle again, or write a new one with edge-export"
        try:
            manifest = json.loads((folder / MANIFEST).read_bytes())
            if manifest["format_version"] > FORMAT_VERSION:
                raise UserError(f"the model bundle {folder} is from a newer release; upgrade cda-adn")
            built = manifest.get("engine")
            files = {name: (folder / name).read_bytes() for name in (GRAPH, HEADS, *([ENGINE] if built else []))}
            for name, content in files.items():
                if _hash(content) != manifest["sha256"][name]:
                    raise UserError(f"the model bundle {folder} is damaged: {name} doesn't match its hash; {remedy}")
            heads = Heads(**np.load(io.BytesIO(files[HEADS])))
            engine = Engine(files[ENGINE], **built) if built else None
            return cls(files[GRAPH], Layout(**manifest["layout"]), heads, manifest["published_threshold"], engine)
        except OSError as error:
            raise UserError(f"can't read the model bundle: {error.filename}: {error.strerror}; {remedy}") from error
        except (ValueError, KeyError, TypeError) as error:
            raise UserError(f"the model bundle {folder} is damaged: {MANIFEST} is unreadable; {remedy}") from error


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
