import json
from pathlib import Path

import jsonschema
import numpy as np
import pytest

import edge_agent
from edge_agent.errors import UserError
from edge_agent.features.activity import Activity
from edge_agent.flows.record import ICMP, IPV4_PREFIX, UDP
from edge_agent.incidents import tracker
from edge_agent.incidents.alerts import Origin
from edge_agent.incidents.mute import Rule
from edge_agent.offline import Analysis
from edge_agent.pipeline import Policy
from edge_agent.site.calibrate import calibrate
from tests.traffic import UNANSWERED, detector, flows, merged, observed, plant, scan

SCHEMA = json.loads(Path(edge_agent.__file__).with_name("alert.schema.json").read_text())


@pytest.fixture(scope="module")
def profile():
    return calibrate(detector(), observed(plant(0, 6 * 3600)))


def alerts_of(profile, *parts, pieces=1, **policy):
    traffic = merged(*parts)
    cuts = np.unique(np.searchsorted(traffic["emitted"], np.linspace(*traffic["emitted"][[0, -1]], pieces + 1)[1:-1]))
    batches = map(Activity().observe, np.split(traffic, cuts))
    steps = Analysis(detector(), profile, Policy(Origin("test"), **policy)).run(batches)
    alerts = [alert for step in steps for alert in step.alerts]
    for alert in alerts:
        jsonschema.validate(alert, SCHEMA)
    return alerts


def story(alerts):
    names = {name: number for number, name in enumerate(dict.fromkeys(alert["incident"]["id"] for alert in alerts))}
    return [(names[a["incident"]["id"]], a["incident"]["sequence"], a["incident"]["state"]) for a in alerts]


def incidents(alerts):
    return list({alert["incident"]["id"]: alert for alert in alerts}.values())


def test_a_scan_opens_is_updated_and_closes_under_one_id(profile):
    alerts = alerts_of(profile, plant(0, 1800), scan(100, 900))
    assert story(alerts) == [(0, 0, "open"), (0, 1, "update"), (0, 2, "close")]
    assert alerts[-1]["alert"]["signature"].startswith("10.0.0.11 tried")
    assert alerts[-1]["incident"]["reasons"][0]["feature"] == "ports_contacted"
    assert 890 <= alerts[-1]["incident"]["flows"] <= 900


def test_batching_changes_no_alert(profile):
    traffic = (plant(0, 1800), scan(100, 900), scan(300, source="10.0.0.13", victim="10.0.0.3"))
    whole, pieces = (sorted(map(json.dumps, alerts_of(profile, *traffic, pieces=count))) for count in (1, 60))
    assert whole == pieces


def test_attacks_far_apart_are_two_incidents(profile):
    assert len(incidents(alerts_of(profile, plant(0, 3600), scan(100), scan(2500)))) == 2


def test_a_rare_beacon_is_one_incident(profile):
    alerts = alerts_of(profile, plant(0, 86400), flows(np.arange(100, 86400, 3000), "10.0.0.11", "203.0.113.9", 6667))
    assert [alert["dest_ip"] for alert in incidents(alerts)] == ["203.0.113.9"]


def test_a_second_kind_of_attack_by_the_same_device_is_an_update(profile):
    guesses = flows(np.arange(400, 430), "10.0.0.11", "10.0.0.13", 23)
    assert 23 in [alert["dest_port"] for alert in alerts_of(profile, plant(0, 1800), scan(100), guesses)[:-1]]


@pytest.mark.parametrize(
    ("count", "rate", "is_aimed"), [(1_000_000, 50_000, True), (300, 2, True), (20_000, 2000, False)]
)
def test_a_forged_flood_is_one_incident(profile, count, rate, is_aimed):
    flood, rng = (
        flows(100 + np.arange(count) / rate, "0.0.0.0", "10.0.0.3", 1883, **UNANSWERED),
        np.random.default_rng(0),
    )
    for end in ("src",) if is_aimed else ("src", "dest"):
        flood[f"{end}_lo"] = IPV4_PREFIX + rng.integers(11 << 24, 100 << 24, count)
    (incident,) = incidents(alerts_of(profile, plant(0, 400), flood, pieces=200))
    assert incident["incident"]["subject"]["role"] == "victim"
    assert 0.95 * count <= incident["incident"]["flows"] <= count


def test_a_victims_answers_are_part_of_the_attack(profile):
    probes = scan(100, 900)
    probes["proto"], probes["src_flags"] = UDP, 0
    answers = flows(
        100 + np.arange(9) * 2,
        "10.0.0.12",
        "10.0.0.11",
        3,
        **UNANSWERED | {"src_flags": 0, "src_packets": 900, "src_bytes": 50_000},
        proto=ICMP,
        src_port=3,
    )
    assert len(incidents(alerts_of(profile, plant(0, 400), probes, answers))) == 1


def test_incidents_past_the_limit_share_one(profile, monkeypatch):
    monkeypatch.setattr(tracker, "MAX_INCIDENTS", 5)
    scans = [scan(100 + 10 * n, source=f"10.0.1.{n}", victim=f"10.0.2.{n}") for n in range(12)]
    assert len(incidents(alerts_of(profile, *scans))) == 6


def test_sensitivity_moves_the_threshold(profile):
    command = flows([100], "10.0.0.11", "10.0.0.12")
    assert alerts_of(profile, plant(0, 400), command)
    assert not alerts_of(profile, plant(0, 400), command, false_alerts_per_day=0.001)


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ("device=10.0.0.1", [1, 0, 0]),
        ("peer = 10.0.0.0/24, port=502", [1, 0, 0]),
        ({"port": 53, "proto": "udp"}, [0, 1, 0]),
        ("device=2001:db8::/32", [0, 0, 1]),
        ("device=02-00-00-00-00-0A", [0, 1, 0]),
        ("device=10.0.0.1,port=53", [0, 0, 0]),
    ],
)
def test_mute_rules(rule, expected):
    traffic = merged(
        flows([0], "10.0.0.1", "10.0.0.2"),
        flows([1], "10.0.0.2", "10.0.0.1", 53, proto=UDP, src_mac=0x02000000000A),
        flows([2], "2001:db8::1", "2001:db9::1"),
    )
    assert Rule.parse(rule).matches(traffic).tolist() == list(map(bool, expected))


@pytest.mark.parametrize("rule", ["", {}, "host=10.0.0.1", "device=camera", "port=70000", "proto=smoke", 7])
def test_a_bad_mute_rule_is_refused(rule):
    with pytest.raises(UserError, match="mute rule"):
        Rule.parse(rule)
