from dataclasses import replace

import pytest

from edge_agent.errors import UserError
from edge_agent.files import PACKAGED_MODEL
from edge_agent.inference.backends import detector_for, load_detector, onnx_runtime, tensorrt
from edge_agent.inference.bundle import Bundle, Engine
from export.engine import with_engine
from export.parity import check_parity

GPU = tensorrt.gpu_name()
without_gpu = pytest.mark.skipif(GPU is not None, reason="there is a GPU")


@without_gpu
def test_auto_falls_to_the_cpu():
    assert load_detector(PACKAGED_MODEL).backend == "cpu"


@without_gpu
def test_auto_says_why_it_passed_over_an_engine(caplog):
    assert detector_for(replace(Bundle.load(), engine=Engine(b"plan", "tensorrt 8.0", "Orin"))).backend == "cpu"
    assert "not using tensorrt" in caplog.text


@pytest.mark.parametrize(("backend", "cause"), [("tensorrt", "edge-export --trt"), ("tpu", "unknown backend")])
def test_a_backend_that_cannot_run_is_an_error(backend, cause):
    with pytest.raises(UserError, match=cause):
        load_detector(PACKAGED_MODEL, backend)


@without_gpu
@pytest.mark.filterwarnings("ignore:Specified provider")
@pytest.mark.parametrize(
    ("installed", "gpu", "cause"),
    [
        ({"onnxruntime"}, "A100", "not installed"),
        ({"onnxruntime", "onnxruntime-gpu"}, "A100", "both installed.*pip uninstall"),
        ({"onnxruntime-gpu"}, None, "no NVIDIA GPU"),
        ({"onnxruntime-gpu"}, "A100", "could not start CUDA"),
    ],
)
def test_cuda_never_falls_to_the_cpu(monkeypatch, capsys, installed, gpu, cause):
    monkeypatch.setattr(onnx_runtime, "is_installed", installed.__contains__)
    monkeypatch.setattr(onnx_runtime, "gpu_name", lambda: gpu)
    with pytest.raises(UserError, match=cause):
        load_detector(PACKAGED_MODEL, "cuda")
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"tensorrt": "tensorrt 8.0"}, "stale: built with tensorrt 8.0"),
        ({"gpu": "Orin"}, "stale: built for Orin"),
        ({}, "can't load the engine"),
    ],
)
def test_an_engine_from_elsewhere_is_named_with_the_remedy(monkeypatch, capsys, change, cause):
    pytest.importorskip("tensorrt_rtx")
    monkeypatch.setattr(tensorrt, "gpu_name", lambda: "A100")
    engine = replace(Engine(b"plan", tensorrt.release_of(tensorrt.import_tensorrt()), "A100"), **change)
    with pytest.raises(UserError, match=f"{cause}.*--trt"):
        detector_for(replace(Bundle.load(), engine=engine), "tensorrt")
    assert capsys.readouterr().out == ""


@pytest.mark.gpu
@pytest.mark.skipif(GPU is None, reason="no NVIDIA GPU")
@pytest.mark.parametrize("backend", ["cuda", "tensorrt"])
def test_a_gpu_backend_matches_the_cpu(backend):
    if backend == "cuda" and not onnx_runtime.is_installed("onnxruntime-gpu"):
        pytest.skip("onnxruntime-gpu is not installed")
    bundle = with_engine(Bundle.load()) if backend == "tensorrt" else Bundle.load()
    detector = detector_for(bundle)
    assert detector.backend == backend
    check_parity(detector.model, detector_for(bundle, "cpu").model, bundle, (backend, "cpu"))
