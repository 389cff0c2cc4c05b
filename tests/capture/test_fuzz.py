import json
import os
import subprocess
import sys
from pathlib import Path

from tests.capture.fuzz import reads_past_the_end_are_caught

PACKETS, FILES = (10_000_000, 10_000) if os.environ.get("CDA_ADN_LONG_FUZZ") else (400_000, 360)


def test_mutated_packets_and_files_under_bounds_checking():
    run = subprocess.run(
        [sys.executable, "-W", "error::RuntimeWarning", "-m", "tests.capture.fuzz", str(PACKETS), str(FILES)],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"NUMBA_BOUNDSCHECK": "1"},
        capture_output=True,
        text=True,
        timeout=1800,
    )
    assert run.returncode == 0, run.stderr
    print(run.stdout)
    result = json.loads(run.stdout)
    packets, files = result["packets"], result["files"]
    assert result["checked"]
    assert packets["frames"] >= PACKETS and packets["packets"] > PACKETS / 4
    assert packets["evicted"] and len(packets["undecoded"]) >= 4
    assert files["read"] > FILES / 10 and files["refused"] > FILES / 10


def test_the_probe_tells_whether_checking_is_on():
    assert reads_past_the_end_are_caught() == (os.environ.get("NUMBA_BOUNDSCHECK") == "1")
