"""Stands in for TensorRT, the NVIDIA driver and the CUDA runtime, under the real Polygraphy.

A plan is an ONNX graph, and the GPU's memory is the host's. STAND_IN_FAULT names what goes wrong.
"""

import ctypes
import os
import time
from types import SimpleNamespace

import numpy as np
import onnxruntime
import tensorrt_rtx as real

__version__ = "10.3.0"
FAULT = os.environ.get("STAND_IN_FAULT")
if FAULT == "no libnvinfer":
    raise OSError("libnvinfer.so.10: cannot open shared object file")


def __getattr__(name):
    return getattr(real, name)  # the enumerations and the base classes


class _CudaRuntime:
    def __init__(self):
        self._memory = []
        self.cudaFree = self.cudaStreamDestroy = self.cudaStreamSynchronize = lambda *_: 0

    def cudaStreamCreate(self, stream):
        stream._obj.value = 1
        return 35 if FAULT == "runtime newer than driver" else 0

    def cudaMalloc(self, pointer, size):
        self._memory.append(ctypes.create_string_buffer(size.value))
        pointer._obj.value = ctypes.addressof(self._memory[-1])
        return 0

    def cudaMemcpyAsync(self, target, source, size, *_):
        ctypes.memmove(target, source, size.value)
        return 0


def _name_the_gpu(name, *_):
    name.value = b"Orin"
    return 0


class _Library(ctypes.CDLL):
    def __new__(cls, name, *arguments, **options):
        if name == "libcuda.so.1":
            return SimpleNamespace(cuInit=lambda _: 0, cuDeviceGet=lambda *_: 0, cuDeviceGetName=_name_the_gpu)
        if "libcudart" in str(name):
            if FAULT == "no libcudart" or not os.path.isabs(name):  # noqa: PTH117
                raise OSError(f"{name}: cannot open shared object file")
            return _CudaRuntime()
        return super().__new__(cls)


ctypes.CDLL = _Library


def init_libnvinfer_plugins(*_):
    pass


class Runtime:
    def __init__(self, _logger):
        if FAULT == "old driver":
            raise TypeError("pybind11::init(): factory function returned nullptr")

    def deserialize_cuda_engine(self, plan):
        return None if FAULT in ("bad plan", "runtime newer than driver") else ICudaEngine(plan)


Builder = Runtime  # only as far as its failure goes


class ICudaEngine:
    def __init__(self, plan):
        self.session = onnxruntime.InferenceSession(plan, providers=["CPUExecutionProvider"])
        self.inputs = [tensor.name for tensor in self.session.get_inputs()]
        self._tensors = {tensor.name: tensor for tensor in self.session.get_inputs() + self.session.get_outputs()}
        self.num_io_tensors = len(self._tensors)

    def get_tensor_name(self, index):
        return list(self._tensors)[index]

    def get_tensor_mode(self, name):
        return real.TensorIOMode.INPUT if name in self.inputs else real.TensorIOMode.OUTPUT

    def get_tensor_shape(self, name):
        return tuple(size if isinstance(size, int) else -1 for size in self._tensors[name].shape)

    def get_tensor_dtype(self, _name):
        return real.float32

    def get_tensor_format(self, *_):
        return real.TensorFormat.LINEAR

    def is_shape_inference_io(self, _name):
        return False

    def create_execution_context(self):
        return None if FAULT == "out of memory" else IExecutionContext(self)


class IExecutionContext:
    active_optimization_profile = 0

    def __init__(self, engine):
        self._engine, self._shapes, self._addresses, self._allocators = engine, {}, {}, {}
        self.get_tensor_shape, self.get_tensor_address = self._shapes.get, self._addresses.get
        self.set_input_shape, self.set_tensor_address, self.set_output_allocator = map(
            _setter, (self._shapes, self._addresses, self._allocators)
        )

    def execute_async_v3(self, _stream):
        time.sleep(0.001)  # other threads run while the GPU works
        inputs = {name: self._array(name) for name in self._engine.inputs}
        for name, output in zip(
            self._allocators, self._engine.session.run(list(self._allocators), inputs), strict=True
        ):
            allocator = self._allocators[name]
            ctypes.memmove(allocator.reallocate_output(name, 0, output.nbytes, 256), output.ctypes.data, output.nbytes)
            allocator.notify_shape(name, output.shape)
        return FAULT != "cannot run"

    def _array(self, name):
        return np.ctypeslib.as_array(
            ctypes.cast(self._addresses[name], ctypes.POINTER(ctypes.c_float)), tuple(self._shapes[name])
        )


def _setter(table):
    return lambda name, value: table.update({name: value}) or True
