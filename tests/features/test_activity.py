import numpy as np
import pytest

from edge_agent.features.activity import Activity, flows_of
from edge_agent.features.catalog import MEASURE_NAMES
from edge_agent.flows.record import ARP, ARP_REPLY, ARP_REQUEST, joined
from tests.traffic import UNANSWERED, flows, merged, observed, plant, scan


def measure(seen, name):
    return np.expm1(seen["measures"][:, MEASURE_NAMES.index(name)])


def test_counters_fade_over_their_horizons():
    seen = observed(flows([0, 10, 1810], "10.0.0.1", "10.0.0.2"))
    assert measure(seen, "flow_burst") == pytest.approx([1, 1 + np.exp(-1), 1], rel=1e-4)
    assert measure(seen, "flow_trend")[2] == pytest.approx(1 + np.exp(-1) + np.exp(-1810 / 1800), rel=1e-4)
    assert measure(seen, "visits") == pytest.approx([1, 1, 1 + np.exp(-1810 / 43200)], rel=1e-3)


def test_hosts_ports_and_sources_are_counted_once_each():
    hosts = [f"10.0.1.{number}" for number in range(50)] * 2
    assert measure(observed(flows([0] * 100, "10.0.0.1", hosts)), "hosts_contacted")[-1] == pytest.approx(50)
    assert measure(observed(flows([0] * 100, hosts, "10.0.0.1")), "sources")[-1] == pytest.approx(50)
    probes = observed(flows([0] * 100, "10.0.0.1", "10.0.0.2", [*range(40_000, 40_050)] * 2, **UNANSWERED))
    assert measure(probes, "ports_contacted")[-1] == pytest.approx(50)
    assert measure(probes, "failures")[-1] == pytest.approx(100)


def test_batching_changes_nothing():
    traffic, activity = merged(plant(0, 600), scan(100)), Activity()
    pieces = joined([activity.observe(piece) for piece in np.array_split(traffic, 17)])
    assert pieces.tobytes() == Activity().observe(traffic).tobytes()
    assert (flows_of(pieces) == traffic).all()


def arp(time, address, mac, operation=ARP_REQUEST):
    return flows([time], address, "10.0.0.99", 0, proto=ARP, src_mac=mac, src_flags=operation, dest_packets=0)


def test_claiming_a_live_owners_address_counts_but_taking_over_a_lease_does_not():
    spoofed = observed(arp(0, "10.0.0.1", 2), arp(5, "10.0.0.1", 4, ARP_REPLY))
    assert measure(spoofed, "address_claims").round().tolist() == [0, 5]
    moved = observed(arp(0, "10.0.0.1", 2), arp(2, "10.0.0.7", 2), arp(5, "10.0.0.1", 4))
    left = observed(arp(0, "10.0.0.1", 2), arp(4000, "10.0.0.1", 4))
    assert not measure(moved, "address_claims").any() and not measure(left, "address_claims").any()
