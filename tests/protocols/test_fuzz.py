import pytest

from edge_agent.protocols.record import PROTOCOLS
from tests.bounds import IS_LONG, run_checked
from tests.shared_data import DATA

PACKETS = 10_000_000 if IS_LONG else 300_000


@pytest.mark.lengthy
def test_mutated_messages_under_bounds_checking():
    result = run_checked("tests.protocols.fuzz", PACKETS, *sorted(DATA.glob("protocols/*/*.pcap*")))
    assert result["packets"] >= PACKETS
    assert set(result["protocols"]) == set(PROTOCOLS[1:])
