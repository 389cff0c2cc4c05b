"""ONNX Runtime, on one CPU core or on CUDA."""

import contextlib
import importlib.metadata
import io
from typing import Any

from calibration.heads import Heads, Inputs, Outputs
from edge_agent.errors import UserError
from edge_agent.inference.backends.nvidia import CHECK_DRIVER, NO_GPU, first_line, gpu_name, may_be_a_jetson

_CUDA = "CUDAExecutionProvider"


def is_installed(distribution: str) -> bool:
    return any(True for _ in importlib.metadata.distributions(name=distribution))


class OnnxRuntime:
    def __init__(self, graph: bytes) -> None:
        onnxruntime = _import_onnxruntime()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self._session = self._open(onnxruntime, graph, options)
        self._outputs = [output.name for output in self._session.get_outputs()]

    def _open(self, onnxruntime: Any, graph: bytes, options: Any) -> Any:
        return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])

    def __call__(self, inputs: Inputs, heads: Heads) -> Outputs:
        return Outputs(*self._session.run(self._outputs, inputs | heads._asdict()))


class OnnxRuntimeOnCuda(OnnxRuntime):
    def _open(self, onnxruntime: Any, graph: bytes, options: Any) -> Any:
        if gpu_name() is None:
            raise UserError(NO_GPU)
        if not is_installed("onnxruntime-gpu"):
            raise UserError(f"onnxruntime-gpu is not installed; {_gpu_install()}")
        if is_installed("onnxruntime"):
            raise UserError(f"onnxruntime and onnxruntime-gpu are both installed and share files; {_gpu_install()}")
        remedy = f"update the NVIDIA driver, or {_gpu_install()}"
        try:
            with contextlib.redirect_stdout(io.StringIO()):  # it prints its complaints where alerts go
                onnxruntime.preload_dlls()
                session = onnxruntime.InferenceSession(graph, options, providers=[(_CUDA, {"use_tf32": 0})])
        except Exception as error:  # its errors have no narrower base
            raise UserError(f"ONNX Runtime could not start CUDA ({first_line(error)}); {remedy}") from error
        # More often, it returns a CPU session as if nothing had happened.
        if _CUDA not in session.get_providers():
            raise UserError(f"ONNX Runtime could not start CUDA; {remedy}")
        session.disable_fallback()
        return session

    def __call__(self, inputs: Inputs, heads: Heads) -> Outputs:
        try:
            return super().__call__(inputs, heads)
        except Exception as error:
            raise UserError(f"ONNX Runtime can't run on CUDA ({first_line(error)}); {CHECK_DRIVER}") from error


def _gpu_install() -> str:
    if may_be_a_jetson():
        return "on a Jetson use the tensorrt or cpu backend, or see docs/gpu.md"
    install = "pip install 'onnxruntime-gpu[cuda,cudnn]'"
    # Installing first stops the line before it removes anything, on a machine that there is no wheel for.
    return f"run: {install} && pip uninstall -y onnxruntime onnxruntime-gpu && {install}"


def _import_onnxruntime() -> Any:
    try:
        import onnxruntime
    except ImportError as error:
        raise UserError(f"ONNX Runtime can't be loaded ({first_line(error)}); install it again with pip") from error
    onnxruntime.disable_telemetry_events()  # all that can be done if a program loaded it before edge_agent
    return onnxruntime
