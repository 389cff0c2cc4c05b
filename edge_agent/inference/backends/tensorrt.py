"""A TensorRT engine, run through Polygraphy, which owns the CUDA buffers."""

import ctypes
import importlib
import importlib.util
import os
from typing import Any

import numpy as np

from calibration.heads import Heads, Outputs
from edge_agent.errors import UserError
from edge_agent.inference.bundle import Engine

MOST_WINDOWS = 256  # an engine's largest batch; more are run in turns
_INSTALL = "pip install '.[tensorrt]' in a clone of cda-adn, or on a Jetson see docs/gpu.md"
_REBUILD = "build it again on this machine with edge-export BUNDLE --output BUNDLE --trt"


def gpu_name() -> str | None:
    """The first GPU's, from the driver."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        return None
    device, name = ctypes.c_int(), ctypes.create_string_buffer(256)
    failed = (
        driver.cuInit(0) or driver.cuDeviceGet(ctypes.byref(device), 0) or driver.cuDeviceGetName(name, 256, device)
    )
    return None if failed else name.value.decode()


def import_tensorrt() -> Any:
    """TensorRT, or else TensorRT for RTX."""
    for name in ("tensorrt", "tensorrt_rtx"):
        if importlib.util.find_spec(name):
            try:
                return importlib.import_module(name)
            except ImportError as error:
                raise UserError(f"{name} can't be loaded ({error}); {_INSTALL}") from error
    raise UserError(f"TensorRT is not installed; {_INSTALL}")


def release_of(trt: Any) -> str:
    return f"{trt.__name__} {trt.__version__}"


class TensorRT:
    def __init__(self, engine: Engine) -> None:
        trt, gpu = import_tensorrt(), gpu_name()
        if engine.tensorrt != release_of(trt):
            raise UserError(f"the engine is stale: built with {engine.tensorrt}, not {release_of(trt)}; {_REBUILD}")
        if gpu is None:
            raise UserError("no NVIDIA GPU was found; check the driver with nvidia-smi, or use the cpu backend")
        if engine.gpu not in (None, gpu):
            raise UserError(f"the engine is stale: built for {engine.gpu}, not {gpu}; {_REBUILD}")
        if not importlib.util.find_spec("polygraphy"):
            raise UserError(f"Polygraphy is not installed; {_INSTALL}")
        os.environ["POLYGRAPHY_USE_TENSORRT_RTX"] = str(int(trt.__name__ == "tensorrt_rtx"))
        from polygraphy.backend.trt import TrtRunner, engine_from_bytes
        from polygraphy.exception import PolygraphyException
        from polygraphy.logger import G_LOGGER

        G_LOGGER.module_severity = G_LOGGER.CRITICAL + 1  # it logs where alerts go
        try:
            self._runner = TrtRunner(engine_from_bytes(engine.plan))
            self._runner.activate()
        except (PolygraphyException, OSError) as error:
            raise UserError(f"TensorRT can't load the engine ({str(error).splitlines()[0]}); {_REBUILD}") from error

    def __call__(self, features: np.ndarray, context: np.ndarray, heads: Heads) -> Outputs:
        parts = []
        for start in range(0, len(features), MOST_WINDOWS):
            turn = slice(start, start + MOST_WINDOWS)
            inputs = {"features": features[turn], "context": context[turn], **heads._asdict()}
            outputs = self._runner.infer({name: np.ascontiguousarray(value) for name, value in inputs.items()})
            parts.append([outputs[name].copy() for name in Outputs._fields])  # the runner reuses its buffers
        return Outputs(*map(np.concatenate, zip(*parts, strict=True)))
