import json
import subprocess
import sys
from dataclasses import replace
from importlib.util import find_spec

import onnx
import pytest

from edge_agent.errors import UserError
from edge_agent.inference.backends.nvidia import gpu_name
from edge_agent.inference.bundle import Bundle
from export.engine import build_engine

pytestmark = pytest.mark.skipif(
    not (find_spec("tensorrt_rtx") or find_spec("tensorrt")), reason="neither tensorrt nor tensorrt-rtx is installed"
)


def test_the_shipped_bundle_becomes_an_engine_without_torch_or_onnx(tmp_path):
    program = "import sys; sys.modules.update(torch=None, onnx=None); from export.command import main; main()"
    subprocess.run([sys.executable, "-c", program, "--trt", "--output", tmp_path], check=True, timeout=600)
    built, recorded = Bundle.load(tmp_path), json.loads((tmp_path / "manifest.json").read_text())["engine"]
    assert built.graph == Bundle.load().graph
    assert all(name.encode() in built.engine.plan for name in built.heads._fields)
    assert recorded["tensorrt"].startswith("tensorrt") and recorded["gpu"] == gpu_name()
    replace(built, engine=None).save(tmp_path)
    assert not (tmp_path / "model.engine").exists()


def test_a_broken_graph_fails_the_build():
    model = onnx.load_from_string(Bundle.load().graph)
    next(node for node in model.graph.node if node.op_type == "GRU").op_type = "Unknown"
    with pytest.raises(UserError, match="rejects the graph"):
        build_engine(model.SerializeToString())
