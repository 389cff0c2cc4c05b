"""What runs the graph. A backend is a `calibration.heads.Model` that raises UserError if it can't start."""

import logging
from pathlib import Path

import numpy as np

from calibration.heads import Model
from edge_agent.errors import UserError
from edge_agent.inference.backends.onnx_runtime import OnnxRuntime, OnnxRuntimeOnCuda, is_installed
from edge_agent.inference.backends.tensorrt import TensorRT
from edge_agent.inference.bundle import Bundle
from edge_agent.inference.scorer import Detector

log = logging.getLogger(__name__)

BACKENDS = ("auto", "cpu", "cuda", "tensorrt")


def load_detector(folder: Path, backend: str = "auto") -> Detector:
    return detector_for(Bundle.load(folder), backend)


def detector_for(bundle: Bundle, backend: str = "auto") -> Detector:
    if backend not in BACKENDS:
        raise UserError(f"unknown backend {backend!r}; choose one of {', '.join(BACKENDS)}")
    backend, model = _best(bundle) if backend == "auto" else (backend, _start(bundle, backend))
    return Detector(model, bundle.layout, bundle.heads, bundle.scoring, bundle.graph_hash, backend)


def _best(bundle: Bundle) -> tuple[str, Model]:
    for backend, is_set_up in (("tensorrt", bundle.engine is not None), ("cuda", is_installed("onnxruntime-gpu"))):
        if is_set_up:
            try:
                return backend, _start(bundle, backend)
            except UserError as error:
                log.warning("not using %s: %s", backend, error)
    return "cpu", _start(bundle, "cpu")


def _start(bundle: Bundle, backend: str) -> Model:
    model: Model
    if backend == "cpu":
        return OnnxRuntime(bundle.graph)
    if backend == "cuda":
        model = OnnxRuntimeOnCuda(bundle.graph)
    elif bundle.engine is None:
        raise UserError("the bundle has no TensorRT engine; build one with edge-export --trt and give it to --model")
    else:
        model = TensorRT(bundle.engine)
    # Some faults of a GPU show only when it runs. Meet them now, while `auto` can still pass it over.
    model({name: np.zeros((1, *shape), np.float32) for name, shape in bundle.layout.shapes.items()}, bundle.heads)
    return model
