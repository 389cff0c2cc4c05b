import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from edge_agent.compiled import CACHE
from tests.privacy.sealed_room import LINGER
from tests.train.small import polling, write_table

ROOT = Path(__file__).parents[2]
LIBRARY = (
    "from edge_agent.files import PACKAGED_MODEL; from edge_agent.inference.backends import load_detector; "
    "detector = load_detector(PACKAGED_MODEL)"
)
TRAIN_AND_EXPORT = (
    "from train.commands import main as train; from export.command import main as export; "
    "sys.argv[1:] = 'fit flows.csv --output model.pt --imagined-sites 2 --epochs 1'.split(); train(); "
    "sys.argv[1:] = 'model.pt --output bundle'.split(); export()"
)


@pytest.mark.live
@pytest.mark.skipif(os.geteuid() != 0 or not shutil.which("ip"), reason="needs root and iproute2")
def test_nothing_is_contacted_and_no_device_id_is_written(tmp_path):
    write_table(tmp_path / "flows.csv", polling())
    home = tmp_path / "home"
    home.mkdir()
    commands = [
        [sys.executable, "-m", "edge_agent", "--iface", "lo", "--mqtt", "off", "--state", "state"],
        [sys.executable, "-c", LINGER + LIBRARY],
        [sys.executable, "-c", LINGER + TRAIN_AND_EXPORT],
    ]
    # None of this process's variables: an opt-out among them would hide a fault.
    environment = {"PATH": os.environ["PATH"], "HOME": home, "PYTHONPATH": ROOT, "OMP_NUM_THREADS": "1"}
    environment |= {"NUMBA_CACHE_DIR": CACHE.parents[1], "ORT_DISABLE_TELEMETRY": "0"}
    room = ["unshare", "--net", "--mount", sys.executable, "-m", "tests.privacy.sealed_room", json.dumps(commands)]
    done = subprocess.run(room, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    caches = {"matplotlib", "scapy"}  # of fonts and of vendors' names
    written = [str(path) for path in home.rglob("*") if path.is_file() and not caches & set(path.parts)]
    found = json.loads(done.stdout) | {"home": written}
    assert found == {"asked": ["control.test"], "unroutable": 0, "statuses": [0, 0, 0], "home": []}, done.stderr
    assert (tmp_path / "bundle/model.onnx").exists()
