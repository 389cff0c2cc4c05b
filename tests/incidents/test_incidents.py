import json

import numpy as np
import pytest

from edge_agent.errors import UserError
from edge_agent.flows.record import ICMP, IPV4_PREFIX, UDP
from edge_agent.incidents import tracker
from edge_agent.incidents.mute import Rule
from edge_agent.inference.scorer import Scorer
from edge_agent.offline import analysed, calibrated
from tests.traffic import (
    DAY,
    HOUR,
    UNANSWERED,
    alerts_in,
    arp,
    detector,
    engine_for,
    flows,
    in_pieces,
    merged,
    opened,
    plant,
    run,
    scan,
)


@pytest.fixture(scope="module")
def profile():
    return calibrated(detector(), [plant(0, 6 * HOUR)])


def alerts_of(profile, *parts, **options):
    return alerts_in(run(*parts, site=profile, **options))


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


def test_an_attack_that_comes_back_keeps_its_id_and_costs_at_most_one_message_a_day(profile):
    scans = [scan(start) for start in np.arange(100, 4 * DAY, 6 * HOUR)]
    alerts = alerts_of(profile, plant(0, 4 * DAY, 60), *scans)
    states = [state for _, _, state in story(alerts)]
    assert len(incidents(alerts)) == 1
    assert states[states.index("close") :] == ["close", *["update"] * 3, "close"]


def test_a_scan_of_another_host_is_another_incident(profile):
    assert len(incidents(alerts_of(profile, plant(0, 3 * HOUR), scan(100), scan(2 * HOUR, victim="10.0.0.13")))) == 2


def test_each_scanner_of_one_host_is_named(profile):
    alerts = alerts_of(profile, plant(0, HOUR), scan(100, 900), scan(210, 900, source="10.0.0.13"))
    assert sorted(alert["alert"]["signature"].split()[0] for alert in incidents(alerts)) == ["10.0.0.11", "10.0.0.13"]


def test_a_scan_of_industrial_ports_names_them_and_not_its_arp(profile):
    hosts = [f"10.0.0.{host}" for host in range(20, 220)]
    asked = arp(100 + np.arange(200) / 50, "10.0.0.11", 0x020000000011, hosts)
    probes = flows(
        104 + np.arange(30) / 10, "10.0.0.11", hosts[:10] * 3, np.repeat([102, 502, 44818], 10), **UNANSWERED
    )
    (last,) = incidents(alerts_of(profile, plant(0, 400), asked, probes))
    assert "102, 502, 44818" in last["alert"]["signature"] and last["alert"]["severity"] == 1


def test_one_connection_is_no_scan_and_an_unknown_host_on_a_controller_is_the_worst(profile):
    def first_alert(port):
        visit = arp([100], "10.0.0.77", 0x020000000077, "10.0.0.11"), flows([100.1], "10.0.0.77", "10.0.0.11", port)
        return alerts_of(profile, plant(0, 400), *visit)[0]["alert"]

    assert first_alert(502)["signature"] == "10.0.0.77 is a new device here, and talked to 10.0.0.11 on TCP port 502"
    assert (first_alert(502)["severity"], first_alert(5000)["severity"]) == (1, 3)


def test_a_long_record_is_told_with_its_own_length(profile):
    busy = flows(
        [100], "10.0.0.2", "10.0.0.11", src_packets=9000, src_bytes=500_000, dest_packets=7000, dest_bytes=400_000
    )
    busy["start"] -= 60
    texts = [reason["text"] for reason in alerts_of(profile, plant(0, 400), busy)[0]["incident"]["reasons"]]
    assert any("in one flow of 60 s" in text for text in texts) and not any("within 10 s" in text for text in texts)


def test_routine_probes_from_the_internet_are_one_incident(profile):
    rng = np.random.default_rng(0)
    knocks = flows(
        np.sort(rng.uniform(0, DAY, 900)), "0.0.0.0", "10.0.0.3", rng.choice([22, 23, 445, 8080], 900), **UNANSWERED
    )
    knocks["src_lo"] = IPV4_PREFIX + rng.integers(11 << 24, 100 << 24, len(knocks))
    sweeper = scan(5 * HOUR, 40, source="198.51.100.9", victim="10.0.0.3")
    assert opened(alerts_of(profile, plant(0, DAY, 60), knocks, sweeper)) == [("internet_probes", "10.0.0.3")]


def test_many_devices_that_start_one_job_are_one_incident_that_names_them(profile):
    job = [flows(np.arange(100, 120, 5) + 30 * number, f"10.0.0.1{number}", "10.0.0.3", 873) for number in (1, 2, 3)]
    alerts = alerts_of(profile, plant(0, 400), *job)
    assert len(incidents(alerts)) == 1
    assert {alert["src_ip"] for alert in alerts} == {"10.0.0.11", "10.0.0.12", "10.0.0.13"}


@pytest.mark.parametrize(("size", "is_reported"), [(20_000, False), (2_000_000, True)])
def test_a_sensor_may_send_as_much_as_its_like_have(size, is_reported):
    def report(time, sensor, size):
        return flows([time], sensor, "10.0.0.3", 1883, src_bytes=size, src_packets=size // 100)

    site = calibrated(detector(), [merged(plant(0, 6 * HOUR), report(HOUR, "10.0.0.12", 20_000))])
    assert bool(alerts_of(site, plant(0, HOUR), report(600, "10.0.0.11", size))) == is_reported


def test_a_poller_that_slows_down_is_no_incident(profile):
    assert not alerts_of(profile, plant(0, 6 * HOUR, 60))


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


def test_the_bulk_of_a_reported_flood_joins_it_unscored_and_hides_nothing(profile, monkeypatch):
    flood = flows(100 + np.arange(60_000) / 5000, "11.0.0.0", "10.0.0.3", 1883, **UNANSWERED)
    flood["src_lo"] += np.arange(len(flood), dtype=np.uint64)
    hidden = scan(108, source="10.0.0.66", victim="10.0.0.13"), flows([109], "10.0.0.11", "10.0.0.12", 22)
    scored, score = [], Scorer.score
    monkeypatch.setattr(Scorer, "score", lambda self, seen: scored.append(len(seen)) or score(self, seen))
    steps = [*analysed(engine_for(profile), in_pieces(plant(0, 400), flood, *hidden))]
    events = [event for step in steps for event in step.events]
    assert sorted(subject for _, subject in opened(events)) == ["10.0.0.11", "10.0.0.3", "10.0.0.66"]
    assert max(alert["incident"]["flows"] for alert in alerts_in(events)) >= 0.99 * len(flood) > 4 * sum(scored)
    assert sum(np.count_nonzero((step.scores > 1) & (step.cases > 0)) for step in steps) >= 0.99 * len(flood)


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


def test_incidents_past_the_limit_of_a_minute_share_one(profile, monkeypatch):
    monkeypatch.setattr(tracker, "MAX_OPENINGS", 6)
    scans = [scan(100 + 2 * n, source=f"10.0.1.{n}", victim=f"10.0.2.{n}") for n in range(12)]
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
