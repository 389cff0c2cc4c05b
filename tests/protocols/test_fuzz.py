import json
import os
import subprocess
import sys
from pathlib import Path

from edge_agent.protocols.record import PROTOCOLS
from tests.shared_data import DATA

PACKETS = 10_000_000 if os.environ.get("CDA_ADN_LONG_FUZZ") else 300_000


def test_mutated_messages_under_bounds_checking():
    run = subprocess.run(
        [sys.executable, "-m", "tests.protocols.fuzz", str(PACKETS), *sorted(DATA.glob("protocols/*/*.pcap*"))],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"NUMBA_BOUNDSCHECK": "1"},
        capture_output=True,
        text=True,
        timeout=1800,
    )
    assert run.returncode == 0, run.stderr
    print(run.stdout)
    result = json.loads(run.stdout)
    assert result["checked"] and result["packets"] >= PACKETS
    assert set(result["protocols"]) == set(PROTOCOLS[1:])
