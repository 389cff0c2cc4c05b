"""A TensorRT engine, run through Polygraphy, which owns the CUDA buffers."""

import importlib
import importlib.util
import os
import sys
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from calibration.heads import Heads, Inputs, Outputs
from edge_agent.errors import UserError
from edge_agent.inference.backends.nvidia import CHECK_DRIVER, NO_GPU, first_line, gpu_name, may_be_a_jetson
from edge_agent.inference.bundle import Engine

MOST_WINDOWS = 256  # an engine's largest batch; more are run in turns
_INSTALL = "pip install '.[tensorrt]' in a clone of cda-adn, or on a Jetson see docs/gpu.md"
_REBUILD = "build it again on this machine with edge-export BUNDLE --output BUNDLE --trt"


def import_tensorrt() -> Any:
    """TensorRT, or else TensorRT for RTX."""
    for name in ("tensorrt", "tensorrt_rtx"):
        if importlib.util.find_spec(name):
            try:
                return importlib.import_module(name)
            except (ImportError, OSError) as error:
                raise UserError(f"{name} can't be loaded ({error}); {_INSTALL}") from error
    raise UserError(f"TensorRT is not installed; {_INSTALL}")


def release_of(trt: Any) -> str:
    return f"{trt.__name__} {trt.__version__}"


def started(part: Any, logger: Any) -> Any:
    """A `trt.Runtime` or a `trt.Builder`."""
    try:
        return part(logger)
    except TypeError as error:  # how the bindings report that CUDA didn't start
        raise UserError(f"TensorRT can't start CUDA, as when the driver is too old for it; {CHECK_DRIVER}") from error


class TensorRT:
    """Safe to call from several threads, as a refit and the scoring do."""

    def __init__(self, engine: Engine) -> None:
        trt, gpu = import_tensorrt(), gpu_name()
        if engine.tensorrt != release_of(trt):
            raise UserError(f"the engine is stale: built with {engine.tensorrt}, not {release_of(trt)}; {_REBUILD}")
        if gpu is None:
            raise UserError(NO_GPU)
        if engine.gpu not in (None, gpu):
            raise UserError(f"the engine is stale: built for {engine.gpu}, not {gpu}; {_REBUILD}")
        self._runner = _active_runner(trt, engine.plan)
        self._lock = threading.Lock()  # the runner has one set of buffers
        # Also runs at exit. A runner that is left active complains on standard output, where alerts go.
        weakref.finalize(self, _deactivate, self._runner, self._lock)

    def __call__(self, inputs: Inputs, heads: Heads) -> Outputs:
        parts = []
        for start in range(0, len(inputs["features"]), MOST_WINDOWS):
            turn = {name: part[start : start + MOST_WINDOWS] for name, part in inputs.items()} | heads._asdict()
            with self._lock, _explained("TensorRT can't run the engine", CHECK_DRIVER):
                outputs = self._runner.infer({name: np.ascontiguousarray(value) for name, value in turn.items()})
                # The runner reuses its buffers.
                parts.append([outputs[name].copy() for name in Outputs._fields if name in outputs])
        return Outputs(*map(np.concatenate, zip(*parts, strict=True)))


def _active_runner(trt: Any, plan: bytes) -> Any:
    if not importlib.util.find_spec("polygraphy"):
        raise UserError(f"Polygraphy is not installed; {_INSTALL}")
    os.environ["POLYGRAPHY_USE_TENSORRT_RTX"] = str(int(trt.__name__ == "tensorrt_rtx"))
    from polygraphy.backend.trt import TrtRunner, engine_from_bytes, get_trt_logger
    from polygraphy.logger import G_LOGGER

    G_LOGGER.module_severity = G_LOGGER.CRITICAL + 1  # it logs where alerts go
    _start_cuda()
    runtime = started(trt.Runtime, get_trt_logger())
    with _explained("TensorRT can't load the engine", _REBUILD):
        runner = TrtRunner(engine_from_bytes(plan, runtime))
    with _explained("TensorRT can't start the engine", CHECK_DRIVER):
        runner.activate()
    return runner


def _start_cuda() -> None:
    from polygraphy import cuda

    # Polygraphy searches this variable's folders, but doesn't know where CUDA 13's wheel keeps the library.
    folders = [folder for folder in os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep) if folder]
    folders += [str(found.parent) for site in sys.path for found in Path(site).glob("nvidia/*/lib/libcudart.so*")]
    os.environ["LD_LIBRARY_PATH"] = os.pathsep.join(dict.fromkeys(folders))
    install = "sudo apt install nvidia-jetpack-runtime" if may_be_a_jetson() else "pip install nvidia-cuda-runtime"
    with _explained("the CUDA runtime library can't be loaded", f"run: {install}"):
        cuda.wrapper()
    with _explained("CUDA can't start", CHECK_DRIVER):  # or the engine would get the blame
        cuda.Stream().free()


@contextmanager
def _explained(problem: str, remedy: str) -> Iterator[None]:
    from polygraphy.exception import PolygraphyException

    try:
        yield
    except (PolygraphyException, OSError) as error:
        raise UserError(f"{problem} ({first_line(error)}); {remedy}") from error


def _deactivate(runner: Any, lock: threading.Lock) -> None:
    with lock, suppress(Exception):  # a GPU that has failed can't free its buffers either
        runner.deactivate()
