"""ONNX Runtime, on one CPU core or on CUDA."""

import contextlib
import importlib.metadata
import io
from typing import Any

import numpy as np

from calibration.heads import Heads, Outputs
from edge_agent.errors import UserError
from edge_agent.inference.backends.tensorrt import gpu_name

_CUDA = "CUDAExecutionProvider"
_GPU_INSTALL = "pip uninstall -y onnxruntime onnxruntime-gpu && pip install 'onnxruntime-gpu[cuda,cudnn]'"


def is_installed(distribution: str) -> bool:
    return any(True for _ in importlib.metadata.distributions(name=distribution))


class OnnxRuntime:
    def __init__(self, graph: bytes, cuda: bool = False) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        if cuda:
            self._session = _cuda_session(onnxruntime, graph, options)
        else:
            self._session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])

    def __call__(self, features: np.ndarray, context: np.ndarray, heads: Heads) -> Outputs:
        inputs = {"features": features, "context": context, **heads._asdict()}
        return Outputs(*self._session.run(Outputs._fields, inputs))


def _cuda_session(onnxruntime: Any, graph: bytes, options: Any) -> Any:
    if not is_installed("onnxruntime-gpu"):
        raise UserError(f"onnxruntime-gpu is not installed; run: {_GPU_INSTALL}")
    if is_installed("onnxruntime"):
        raise UserError(f"onnxruntime and onnxruntime-gpu are both installed and share files; run: {_GPU_INSTALL}")
    if gpu_name() is None:
        raise UserError("no NVIDIA GPU was found; check the driver with nvidia-smi, or use the cpu backend")
    with contextlib.redirect_stdout(io.StringIO()):  # it prints its complaints where alerts go
        if hasattr(onnxruntime, "preload_dlls"):
            onnxruntime.preload_dlls()
        session = onnxruntime.InferenceSession(graph, options, providers=[(_CUDA, {"use_tf32": 0})])
    # When CUDA fails to start, ONNX Runtime returns a CPU session as if nothing had happened.
    if _CUDA not in session.get_providers():
        raise UserError(f"ONNX Runtime could not start CUDA; update the NVIDIA driver, or run: {_GPU_INSTALL}")
    session.disable_fallback()
    return session
