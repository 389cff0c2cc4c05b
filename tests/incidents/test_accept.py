"""A verdict allows what the incident's alerts named, for that device, and nothing else."""

from functools import partial

import numpy as np
import pytest

from edge_agent.control.habits import link_rows
from edge_agent.flows.record import joined
from edge_agent.offline import calibrated
from tests.traffic import DAY, HOUR, T0, detector, engine_for, feed, flows, opened, plant, scan

VERDICT = {"by": "tester", "at": "2027-01-15T08:00:00.000000+0000"}


def transfer(time, peer="10.0.0.8", port=22, size=3e6, source="10.0.0.11"):
    return flows([time], source, peer, port, src_bytes=size, src_packets=size / 1400 + 4, dest_packets=size / 2800 + 4)


def audit(time, **ends):
    probes = scan(time, 999, **ends)
    probes["dest_port"] = np.random.default_rng(int(time)).permutation(999) + 1
    return probes


@pytest.fixture(scope="module")
def site():
    return calibrated(detector(), [plant(0, 6 * HOUR)])


def having_accepted(site, accepted):
    engine = engine_for(site)
    assert len(opened(feed(engine, plant(0, HOUR, 60), accepted))) == 1
    (incident,) = (each for each in engine.tracker.register if each.is_reported)
    engine.tracker.judge(incident.id, VERDICT, T0 + HOUR)
    engine.tracker.take_alerts()
    return engine


def after_accepting(site, accepted, *later):
    return opened(feed(having_accepted(site, accepted), plant(HOUR, 50 * DAY, 900), *later))


def test_what_was_accepted_stays_quiet_for_good(site):
    assert not after_accepting(site, transfer(100), *(transfer(day * DAY) for day in (1, 2, 3, 49)))
    assert not after_accepting(site, audit(100), audit(DAY), audit(49 * DAY))


@pytest.mark.parametrize("traffic", [audit, partial(transfer, peer="10.0.0.12")], ids=["scan", "transfer"])
def test_a_link_stays_accepted_when_its_traffic_returns(site, traffic):
    engine = having_accepted(site, traffic(100))
    feed(engine, plant(HOUR, 3 * DAY, 900), traffic(DAY))
    assert {link["standing"] for link in link_rows(engine.site, engine.tracker.register.incidents)} == {
        "normal",
        "accepted",
    }


@pytest.mark.parametrize(
    ("accepted", "other"),
    [
        (transfer(100), transfer(5 * DAY, "10.0.0.12", size=900)),
        (transfer(100), transfer(5 * DAY, source="10.0.0.12")),
        (transfer(100), transfer(5 * DAY, size=3e8)),
        (transfer(100, "198.51.100.7", 443, 3e7), transfer(5 * DAY, "203.0.113.9", 443, 3e7)),
        (audit(100), audit(5 * DAY, victim="10.0.0.13")),
        (audit(100), transfer(5 * DAY, "10.0.0.12", size=900)),
    ],
    ids=[
        "another peer",
        "another device",
        "far larger",
        "another server outside",
        "another scan",
        "a login after the scan",
    ],
)
def test_nothing_else_is_covered(site, accepted, other):
    again = joined([accepted])
    for name in ("start", "end", "emitted"):
        again[name] += DAY
    assert len(after_accepting(site, accepted, again, other)) == 1


@pytest.mark.parametrize("starts", [(100, 2 * HOUR + 0.99), (100.99, 2 * HOUR + 0.99), (100.99, 150.99)])
def test_an_accepted_scan_covers_a_first_probe_that_has_its_second_to_itself(site, starts):
    engine, ends = engine_for(site), {"source": "10.0.0.50"}
    assert len(opened(feed(engine, plant(0, 120), scan(starts[0], 40, **ends)))) == 1
    (incident,) = (each for each in engine.tracker.register if each.is_reported)
    engine.tracker.judge(incident.id, VERDICT, T0 + 120)
    engine.tracker.take_alerts()
    assert not opened(feed(engine, plant(120, 3 * HOUR), scan(starts[1], 40, **ends)))
