import os

import pytest

from tests.bounds import IS_LONG, run_checked
from tests.capture.fuzz import reads_past_the_end_are_caught

PACKETS, FILES = (10_000_000, 10_000) if IS_LONG else (400_000, 360)


@pytest.mark.lengthy
def test_mutated_packets_and_files_under_bounds_checking():
    result = run_checked("tests.capture.fuzz", PACKETS, FILES)
    packets, files = result["packets"], result["files"]
    assert packets["frames"] >= PACKETS and packets["packets"] > PACKETS / 4
    assert packets["evicted"] and len(packets["undecoded"]) >= 4
    assert files["read"] > FILES / 10 and files["refused"] > FILES / 10


def test_the_probe_tells_whether_checking_is_on():
    assert reads_past_the_end_are_caught() == (os.environ.get("NUMBA_BOUNDSCHECK") == "1")
