"""The TensorRT backend against a stand-in. Each test has a process of its own, as Polygraphy keeps global state."""

import os
import subprocess
import sys
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import pytest

from edge_agent.inference.bundle import Bundle, Engine

pytestmark = pytest.mark.skipif(not find_spec("tensorrt_rtx"), reason="the stand-in borrows from tensorrt-rtx")

PRELUDE = """
import sys
from pathlib import Path
import numpy as np
from edge_agent.errors import UserError
from edge_agent.inference.backends import load_detector
bundle = Path("bundle")
"""


@pytest.fixture
def run(tmp_path):
    bundle = Bundle.load()
    replace(bundle, engine=Engine(bundle.graph, "tensorrt 10.3.0", "Orin")).save(tmp_path / "bundle")
    library = tmp_path / "site/nvidia/cu13/lib/libcudart.so.13"  # where CUDA 13's wheel puts it
    library.parent.mkdir(parents=True)
    library.touch()
    here = Path(__file__).parent
    path = os.pathsep.join(map(str, (here / "stand_in", tmp_path / "site", here.parents[1])))

    def run(program, fault=""):
        environment = os.environ | {"PYTHONPATH": path, "STAND_IN_FAULT": fault}
        command = [sys.executable, "-c", PRELUDE + program]
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=120)
        assert "Traceback" not in done.stderr, done.stderr
        return done

    return run


def test_it_matches_the_cpu_and_leaves_standard_output_alone(run):
    done = run("""
from edge_agent.inference.bundle import Bundle
from export.parity import check_parity
load_detector(bundle)  # dropped, as when a new model is rolled out
kept = load_detector(bundle)
assert kept.backend == "tensorrt"
check_parity(kept.model, load_detector(bundle, "cpu").model, Bundle.load(), ("TensorRT", "the CPU"))
""")
    assert (done.returncode, done.stdout) == (0, "")


def test_a_refit_and_the_scoring_can_run_at_once(run):
    done = run("""
from concurrent.futures import ThreadPoolExecutor
gpu, cpu = load_detector(bundle, "tensorrt"), load_detector(bundle, "cpu")
def is_right(seed):
    random, layout = np.random.default_rng(seed), gpu.layout
    inputs = {name: random.standard_normal((4, *shape), np.float32) for name, shape in layout.shapes.items()}
    return all(map(np.allclose, gpu.model(inputs, gpu.heads), cpu.model(inputs, gpu.heads)))
print(sum(ThreadPoolExecutor(2).map(is_right, range(40))))
""")
    assert done.stdout == "40\n"


@pytest.mark.parametrize(
    ("fault", "remedy"),
    [
        ("old driver", "update the NVIDIA driver"),
        ("runtime newer than driver", "update the NVIDIA driver"),
        ("out of memory", "free memory"),
        ("cannot run", "free memory"),
        ("no libcudart", "pip install nvidia-cuda-runtime"),
        ("no libnvinfer", "pip install '.[tensorrt]'"),
        ("bad plan", "build it again"),
    ],
)
def test_a_fault_has_its_own_remedy_and_auto_falls_back(run, fault, remedy):
    program = """
print(load_detector(bundle).backend)
try:
    load_detector(bundle, "tensorrt")
except UserError as error:
    print(error)
"""
    done = run(program, fault)
    backend, error = done.stdout.splitlines()
    assert backend == "cpu" and f"not using tensorrt: {error}" in done.stderr
    assert remedy in error and ("build it again" in error) == (fault == "bad plan")


def test_an_old_driver_stops_an_export_with_one_line(run):
    done = run("from export.command import main; sys.argv[1:] = '--trt --output new'.split(); main()", "old driver")
    [line] = done.stderr.splitlines()
    assert done.returncode == 1 and line.startswith("error: ") and "update the NVIDIA driver" in line
