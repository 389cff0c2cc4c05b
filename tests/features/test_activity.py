import numpy as np
import pytest

from edge_agent.features.activity import Activity, flows_of
from edge_agent.features.catalog import MEASURE_NAMES
from edge_agent.flows.record import ARP_REPLY, joined
from tests.traffic import DAY, HOUR, UNANSWERED, arp, flows, merged, observed, plant, scan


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


def test_a_false_claim_counts_its_packets_and_arp_is_no_port():
    spoofed = observed(arp([0], "10.0.0.1", 2), arp([5], "10.0.0.1", 4, operation=ARP_REPLY, src_packets=5))
    assert measure(spoofed, "address_claims").round().tolist() == [0, 5]
    visit = observed(arp([0], "10.0.0.1", 2, "10.0.0.2"), flows([1], "10.0.0.1", "10.0.0.2"))
    assert measure(visit, "ports_contacted").round().tolist() == [1, 1]


def forged(start, count):
    flood = flows(start + np.arange(count) / 1000, "11.0.0.0", "10.0.0.2", 80, **UNANSWERED)
    flood["src_lo"] += np.arange(count, dtype=np.uint64)
    return flood


def test_a_flood_of_forged_sources_erases_no_slow_beacon():
    activity, beacon = Activity(1 << 13), flows(np.arange(4) * HOUR, "10.0.0.1", "203.0.113.9")
    seen = activity.observe(merged(beacon, forged(2.5 * HOUR, 100_000)))
    assert measure(seen, "sources")[-2] > 5000
    assert measure(seen, "visits")[-1] == measure(observed(beacon), "visits")[-1] > 3


def test_a_snapshot_keeps_a_slow_beacon_and_nothing_that_has_faded():
    activity, beacon = Activity(), flows(np.arange(8) * DAY / 2, "10.0.0.1", "203.0.113.9")
    activity.observe(merged(forged(0, 500), beacon[:-1], flows([3.4 * DAY], "10.0.0.5", "10.0.0.6")))
    resumed, snapshot = Activity(), list(activity.snapshot())
    resumed.resume(snapshot)
    assert sum(map(len, snapshot)) < 10
    assert resumed.observe(beacon[-1:])["measures"] == pytest.approx(
        activity.observe(beacon[-1:])["measures"], abs=1e-3
    )
