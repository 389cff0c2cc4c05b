import copy
import json
import math
import random
import sqlite3
import time

import pytest

from edge_agent.delivery.eve import for_siem
from edge_agent.desk import fleet, intake
from edge_agent.desk.database import Database
from edge_agent.errors import UserError
from tests.delivery.examples import DEVICE, HEALTH, STATUS, alert, ids

ACCEPTED = {"by": "bo", "at": "2027-01-02T10:00:00.000000+0000"}


def test_repeats_and_stragglers_change_nothing(rig):
    first, last = alert(), alert(signature="The latest word", sequence=2, state="close")
    rig.publish("alerts", first, last, first, alert(sequence=1, state="update"), last)
    rig.publish("alerts", first, sensor="other")
    for leaf, event in (("health", HEALTH), ("devices", DEVICE)):
        rig.publish(leaf, event, event)
    assert [tuple(row) for row in rig.db.rows("SELECT sensor, sequence, is_open FROM incidents")] == [
        ("gw", 2, 0),
        ("other", 0, 1),
    ]
    assert [event["event_type"] for event in rig.passed_on] == ["alert"] * 4 + ["health", "device"]
    assert {event["host"] for event in rig.passed_on} == {"gw", "other"}  # the topic's, whatever the payload says


def test_news_puts_an_incident_back_in_the_queue_but_a_close_or_a_repeat_does_not(rig):
    rig.publish("alerts", alert())
    rig.press("/incidents/mark", incident="1/1")
    rig.publish("alerts", alert(), alert(sequence=1, state="close"))
    assert (rig.listed(), rig.listed("show=done")) == ([], ["a1"])
    rig.publish("alerts", alert(sequence=2, state="update"))
    assert "had changed meanwhile" in rig.press("/incidents/mark", incident="1/1").text
    assert rig.listed() == ["a1"] and "Came back" in rig.page("/incidents/gw/a1")
    rig.publish("alerts", alert(sequence=3, state="close", accepted=ACCEPTED))
    assert (rig.listed(), rig.listed("show=accepted")) == ([], ["a1"])


def test_each_sensor_s_condition(rig):
    now = time.time()
    for name, state, age, availability in [
        ("fine", "watching", 60, b"online"),
        ("young", "learning", 0, b"online"),
        ("unplugged", "blind", 0, b"online"),
        ("dead", "watching", 0, b"offline"),
        ("died-unseen", "watching", 600, b"online"),
        ("retired", "watching", 0, b"online"),
    ]:
        rig.publish("status", STATUS | {"state": state}, sensor=name, now=now - age)  # their own clocks are all wrong
        rig.publish("availability", availability, sensor=name)
    rig.publish("status", b"", sensor="retired")
    assert [(each.name, each.condition) for each in fleet.sensors(rig.db, now)] == [
        ("dead", "offline"),
        ("died-unseen", "overdue"),
        ("unplugged", "blind"),
        ("fine", "watching"),
        ("young", "learning"),
    ]


def test_unreadable_messages_are_counted_and_their_neighbours_kept(rig, caplog):
    bad = [
        b"\xff",
        b"[" * 50_000,
        alert(more=json.loads("[" * 20 + "]" * 20)),
        b"null",
        b" " * 200_000,
        alert("../x"),
        alert(start="soon"),
        alert(flows=2**70),
    ]
    rig.publish("alerts", alert("before"), *bad, alert("after"))
    rig.publish("alerts", alert(), sensor="<b>")
    assert ids(rig.passed_on) == ["before", "after"]
    assert rig.intake.unreadable == len(bad) + 1 and len(caplog.records) == 1


def paths_in(value, path=()):
    members = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, member in members:
        yield (*path, key)
        yield from paths_in(member, (*path, key))


def test_whatever_is_stored_can_be_shown(rig):
    odd = [None, -1, 10**400, math.nan, math.inf, "", "\ud800\0", [], {}, True, "0001-01-01T00:00:00.000000+2359"]
    originals = {"alerts": alert(accepted=ACCEPTED), "status": STATUS, "health": HEALTH, "devices": DEVICE}
    originals["alerts"] |= {"flow": {}}
    originals["health"] = HEALTH | {"incident": {}}
    cases = [(leaf, path, value) for leaf, each in originals.items() for path in paths_in(each) for value in odd]
    rig.db.rows("PRAGMA synchronous = OFF")
    for number, (leaf, path, value) in enumerate(random.Random(0).sample(cases, 400)):
        inner = message = copy.deepcopy(originals[leaf])
        for key in path[:-1]:
            inner = inner[key]
        inner[path[-1]], refused = value, rig.intake.unreadable
        rig.publish(leaf, message, sensor=f"s{number}")
        if rig.intake.unreadable == refused:
            rig.page(f"/incidents/s{number}/a1" if leaf == "alerts" else f"/sensors/s{number}")
    assert len([*map(for_siem, rig.passed_on)]) > 20
    assert 100 < rig.intake.unreadable < 380
    assert rig.listed("show=all") and "Sensors" in rig.page("/")


def test_a_full_history_drops_what_was_dealt_with_and_then_the_noisiest_sensor_s(rig, monkeypatch):
    for name, limit in {"MAX_INCIDENTS": 4, "MAX_ALERTS_EACH": 3, "MAX_SENSORS": 2, "TRIM_EVERY": 1}.items():
        monkeypatch.setattr(intake, name, limit)
    rig.publish("alerts", *(alert("old", sequence=n) for n in range(9)), alert("over", accepted=ACCEPTED))
    rig.publish("alerts", *(alert(f"n{n}") for n in range(20)), sensor="noisy")
    rig.publish("alerts", alert(), sensor="one-too-many")
    assert rig.listed("show=all") == ["n19", "n18", "n17", "old"]
    assert [row[0] for row in rig.db.rows("SELECT sequence FROM alerts ORDER BY number")] == [0, 7, 8, 0, 0, 0]


def test_large_alerts_do_not_fill_the_disk(rig, monkeypatch):
    monkeypatch.setattr(intake, "MAX_BYTES", 1 << 20)
    monkeypatch.setattr(intake, "TRIM_EVERY", 1)
    rig.publish("alerts", *(alert(f"n{n}", "x" * 100_000) for n in range(30)))
    assert 5 < len(rig.listed()) < 11 and rig.listed()[0] == "n29"


def test_a_damaged_or_newer_history_is_refused_and_left_alone(tmp_path):
    (damaged := tmp_path / "damaged.db").write_bytes(b"x" * 5000)
    sqlite3.connect(tmp_path / "newer.db").execute("PRAGMA user_version = 99")
    for name, words in (("damaged", "move the file away"), ("newer", "newer release")):
        with pytest.raises(UserError, match=words):
            Database(tmp_path / f"{name}.db")
    assert damaged.read_bytes() == b"x" * 5000
