import ast
import json
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
FORBIDDEN = {
    "calibration": {"torch", "edge_agent", "train", "export"},
    "edge_agent": {"torch", "onnx", "pandas", "sklearn", "train", "export"},
    "train": {"export"},
}


@pytest.mark.parametrize("package", FORBIDDEN)
def test_imports_run_one_way(package):
    imported = set()
    for path in (ROOT / package).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                imported |= {alias.name.split(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                imported.add(node.module.split(".")[0])
    assert "numpy" in imported and not imported & FORBIDDEN[package]


@pytest.mark.lengthy
def test_a_wheel_runs_the_demo_in_a_new_environment_without_torch(tmp_path):
    def run(*command):
        return subprocess.run(command, cwd=tmp_path, check=True, stdout=subprocess.PIPE, text=True).stdout

    run(sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, ROOT)
    run(sys.executable, "-m", "venv", "venv")
    run("venv/bin/pip", "install", "--quiet", "--no-compile", *tmp_path.glob("*.whl"))
    assert "torch" not in run("venv/bin/pip", "list")
    alerts = [json.loads(line) for line in run("venv/bin/edge-agent", "demo").splitlines()]
    subjects = {alert["incident"]["id"]: alert["incident"]["subject"]["address"] for alert in alerts}
    assert sorted(subjects.values()) == ["192.168.77.10", "192.168.77.30", "192.168.77.50"]
    refused = subprocess.run(
        [tmp_path / "venv/bin/edge-train", "fit", ".", "--output", "m.pt"], capture_output=True, text=True
    )
    assert refused.returncode == 1 and "[train]" in refused.stderr and "Traceback" not in refused.stderr
