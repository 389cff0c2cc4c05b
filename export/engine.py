"""Builds a TensorRT engine from a bundle's graph. Needs neither torch nor onnx, so it runs on the device."""

import logging
from dataclasses import replace

from edge_agent.errors import UserError
from edge_agent.inference.backends.nvidia import gpu_name
from edge_agent.inference.backends.onnx_runtime import OnnxRuntime
from edge_agent.inference.backends.tensorrt import MOST_WINDOWS, TensorRT, import_tensorrt, release_of, started
from edge_agent.inference.bundle import Bundle, Engine
from export.parity import check_parity

log = logging.getLogger(__name__)


def with_engine(bundle: Bundle) -> Bundle:
    """The bundle and an engine for this machine, checked against ONNX Runtime if there is a GPU to run it."""
    engine = build_engine(bundle.graph)
    if engine.gpu:
        check_parity(TensorRT(engine), OnnxRuntime(bundle.graph), bundle, ("TensorRT", "ONNX Runtime"))
    else:
        log.warning("there is no GPU here, so the engine was built but not run")
    return replace(bundle, engine=engine)


def build_engine(graph: bytes) -> Engine:
    trt, gpu = import_tensorrt(), gpu_name()
    if gpu is None and trt.__name__ != "tensorrt_rtx":
        raise UserError("TensorRT needs an NVIDIA GPU to build an engine, and there is none; run this on the device")
    logger = trt.Logger(trt.Logger.ERROR if gpu else trt.Logger.INTERNAL_ERROR)
    builder = started(trt.Builder, logger)
    # TensorRT 10 has to be asked for strong typing, which is all that later releases have.
    typing = getattr(trt.NetworkDefinitionCreationFlag, "STRONGLY_TYPED", None)
    network = builder.create_network(0 if typing is None else 1 << int(typing))
    parser = trt.OnnxParser(network, logger)
    if not parser.parse(graph):
        cause = parser.get_error(0).desc().partition("\n")[0]
        raise UserError(f"TensorRT rejects the graph: {cause}; export the checkpoint again")
    profile, config = builder.create_optimization_profile(), builder.create_builder_config()
    for tensor in map(network.get_input, range(network.num_inputs)):
        batch, *rest = tensor.shape
        if batch < 0:
            profile.set_shape(tensor.name, (1, *rest), (MOST_WINDOWS, *rest), (MOST_WINDOWS, *rest))
    config.add_optimization_profile(profile)
    if hasattr(trt.BuilderFlag, "TF32"):
        config.clear_flag(trt.BuilderFlag.TF32)  # a profile must give the same scores on every backend
    plan = builder.build_serialized_network(network, config)
    if plan is None:
        raise UserError(f"{release_of(trt)} could not build the engine; check the GPU's driver and free memory")
    log.info("built an engine with %s for %s", release_of(trt), gpu or "any RTX GPU")
    return Engine(bytes(plan), release_of(trt), gpu)
