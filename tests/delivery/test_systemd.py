import shutil
import socket
import subprocess
import sys
import uuid
from pathlib import Path

import pytest

from edge_agent.delivery.systemd import notify


@pytest.mark.parametrize("abstract", [False, True])
def test_notify(tmp_path, monkeypatch, caplog, abstract):
    address = f"@{uuid.uuid4()}" if abstract else str(tmp_path / "n")
    monkeypatch.setenv("NOTIFY_SOCKET", address)
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(address.replace("@", "\0"))
        notify("READY=1")
        assert manager.recv(100, socket.MSG_DONTWAIT) == b"READY=1"
    notify("WATCHDOG=1")
    assert "Cannot notify" in caplog.text


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
def test_systemd_accepts_the_unit(tmp_path):
    text = (Path(__file__).parents[2] / "deploy/edge-agent.service").read_text()
    unit = tmp_path / "edge-agent.service"
    unit.write_text(text.replace("/opt/cda-adn/bin", str(Path(sys.executable).parent)))  # the program must exist
    result = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert unit.name not in result.stderr  # an unknown setting is only a warning
