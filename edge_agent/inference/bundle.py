"""A model on disk: the ONNX graph, its manifest, its trained heads and what its scoring has learned."""

import hashlib
import io
import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from calibration.heads import Heads
from edge_agent.errors import UserError
from edge_agent.features.windows import Layout
from edge_agent.files import PACKAGED_MODEL, replacing
from edge_agent.inference.scoring import DeviationScoring, PublishedScoring, Scoring
from edge_agent.inference.surprise import SurpriseScoring

FORMAT_VERSION = 2  # the first had no habit heads and no SCORING
GRAPH, HEADS, ENGINE, MANIFEST = "model.onnx", "heads.npz", "model.engine", "manifest.json"
SCORING = "scoring.npz"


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
    scoring: Scoring
    engine: Engine | None = None
    name: str = ""  # for people; `rollout` gives one

    @property
    def graph_hash(self) -> str:
        return _hash(self.graph)

    @property
    def files(self) -> dict[str, bytes]:
        """The manifest is last: until it's there, the hashes show that the bundle is incomplete."""
        files = {GRAPH: self.graph, HEADS: _packed(self.heads._asdict())}
        if arrays := self.scoring.arrays:
            files[SCORING] = _packed(arrays)
        if self.engine:
            files[ENGINE] = self.engine.plan
        manifest = {
            "format_version": FORMAT_VERSION,
            "sha256": {name: _hash(content) for name, content in files.items()},
            "published_threshold": self.scoring.threshold,
            "engine": self.engine and {"tensorrt": self.engine.tensorrt, "gpu": self.engine.gpu},
            "layout": asdict(self.layout),
            **({"name": self.name} if self.name else {}),
        }
        return {**files, MANIFEST: json.dumps(manifest, indent=1).encode() + b"\n"}

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        files = self.files
        for name, content in files.items():
            with replacing(folder / name) as file:
                file.write(content)
        for name in {SCORING, ENGINE} - files.keys():
            (folder / name).unlink(missing_ok=True)

    @classmethod
    def load(cls, folder: Path = PACKAGED_MODEL) -> Bundle:
        return cls.read(lambda name: (folder / name).read_bytes(), str(folder))

    @classmethod
    def read(cls, content_of: Callable[[str], bytes], folder: str) -> Bundle:
        remedy = "copy the bundle again, or write a new one with edge-export"
        try:
            manifest = json.loads(content_of(MANIFEST))
            if manifest["format_version"] > FORMAT_VERSION:
                raise UserError(f"the model bundle {folder} is from a newer release; upgrade cda-adn")
            built = manifest.get("engine")
            if unknown := manifest["sha256"].keys() - {GRAPH, HEADS, SCORING, ENGINE}:
                raise UserError(f"this release can't use {min(unknown)} in the model bundle {folder}; train it again")
            optional = (name for name in (SCORING, ENGINE) if name in manifest["sha256"])
            files = {name: content_of(name) for name in (GRAPH, HEADS, *optional)}
            for name, content in files.items():
                if _hash(content) != manifest["sha256"][name]:
                    raise UserError(f"the model bundle {folder} is damaged: {name} doesn't match its hash; {remedy}")
            heads = Heads(**np.load(io.BytesIO(files[HEADS])))
            engine = Engine(files[ENGINE], **built) if built else None
            arrays = np.load(io.BytesIO(files[SCORING])) if SCORING in files else {}
            layout, scoring = Layout(**manifest["layout"]), stored_scoring(manifest["published_threshold"], arrays)
            return cls(files[GRAPH], layout, heads, scoring, engine, str(manifest.get("name", "")))
        except OSError as error:
            raise UserError(f"can't read the model bundle: {error.filename}: {error.strerror}; {remedy}") from error
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise UserError(f"the model bundle {folder} is damaged: {MANIFEST} is unreadable; {remedy}") from error


def stored_scoring(published_threshold: float | None, arrays: Mapping[str, np.ndarray]) -> Scoring:
    if published_threshold is not None:
        return PublishedScoring(published_threshold)
    return SurpriseScoring.of(arrays) if arrays else DeviationScoring()


def name_in(folder: Path) -> str:
    """What the bundle in a folder is called, which by default is what the folder is."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        return str(json.loads((folder / MANIFEST).read_bytes())["name"])
    return "packaged" if folder.resolve() == PACKAGED_MODEL.resolve() else folder.resolve().name


def _packed(arrays: dict[str, Any]) -> bytes:
    file = io.BytesIO()
    np.savez(file, **arrays)
    return file.getvalue()


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
