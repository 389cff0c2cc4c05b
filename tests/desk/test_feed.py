"""With a real Mosquitto."""

import contextlib
import json
import re
import sqlite3

import pytest

from edge_agent.control.messages import Answer
from edge_agent.delivery.broker import Broker
from edge_agent.delivery.connection import Login
from edge_agent.desk import catch_up
from edge_agent.desk.feed import Feed
from edge_agent.desk.intake import Intake
from tests.broker import Mosquitto, wait_for
from tests.commands.cli import edge, error_of, events_in
from tests.delivery.examples import STATUS, alert
from tests.desk.rig import running
from tests.threads import in_thread

pytestmark = pytest.mark.broker


def publish(broker, leaf, *events, retain=False):
    with contextlib.closing(Login(Broker.parse(broker.url), "sensor").connect()) as connection:
        for event in events:
            connection.publish(f"cda-adn/gw/{leaf}", json.dumps(event).encode(), retain=retain)


def test_a_kill_of_the_desk_and_a_restart_of_the_broker_lose_nothing(tmp_path):
    eve, history = tmp_path / "eve.json", tmp_path / "desk/history.db"

    def stored():
        with contextlib.closing(sqlite3.connect(history)) as db:
            return db.execute("SELECT count(*) FROM alerts").fetchone()[0]

    with Mosquitto(tmp_path) as broker:
        options = ("--state", tmp_path, "--mqtt", broker.url, "--eve", eve)
        with running(tmp_path / "first.log", *options) as desk:
            desk.until("Connected")
            assert "another desk is using" in error_of(edge("desk", "--listen", 0, *options, status=1))
            publish(broker, "alerts", *(alert(f"n{n}") for n in range(100)))
            desk.process.kill()
        publish(broker, "alerts", *(alert(f"n{n}") for n in range(100, 150)))
        broker.restart()
        with running(tmp_path / "second.log", *options) as desk:
            wait_for(lambda: stored() == 150)
            eve.rename(rotated := tmp_path / "eve.json.1")
            broker.restart()
            publish(
                broker, "alerts", alert("n0"), alert("last", kind="flood"), alert("last", sequence=1, state="close")
            )
            wait_for(lambda: stored() == 152)
    assert all(f'"n{n}"' in rotated.read_text() for n in range(150))
    assert [event["event_type"] for event in events_in(eve.read_text())] == ["alert", "incident"]
    assert history.with_name("token").read_text().strip() not in desk.log
    assert history.stat().st_mode & 0o077 == 0


def test_what_could_not_be_stored_comes_again(rig, tmp_path):
    is_full = True

    def store(_):
        if is_full:
            raise sqlite3.OperationalError("database or disk is full")

    with Mosquitto(tmp_path) as broker:
        feed = Feed(Broker.parse(broker.url), rig.db.client_id, Intake(rig.db, store))
        with in_thread(feed.run):
            wait_for(lambda: not feed.trouble)
            publish(broker, "alerts", alert())
            wait_for(lambda: "disk is full" in feed.trouble)
            assert rig.listed() == []
            is_full = False
            wait_for(lambda: rig.listed() == ["a1"] and not feed.trouble)


def test_statuses_do_not_crowd_alerts_out_of_the_broker_s_queue(rig, tmp_path):
    with Mosquitto(tmp_path, settings=["max_queued_messages 30"]) as broker:
        feed = Feed(Broker.parse(broker.url), rig.db.client_id, rig.intake)
        with in_thread(feed.run):
            wait_for(lambda: not feed.trouble)
        wait_for(lambda: re.search(f"{rig.db.client_id} (disconnected|closed)", broker.log))
        publish(broker, "status", *[STATUS] * 60, retain=True)
        publish(broker, "alerts", alert())
        with in_thread(feed.run):
            wait_for(lambda: rig.listed() == ["a1"] and "eth0" in rig.page("/sensors/gw"))


def test_sensors_are_asked_for_what_the_broker_never_held(rig, monkeypatch):
    monkeypatch.setattr(catch_up, "PAUSE_S", 0.01)
    feed, kept, asked = Feed(Broker("unused", 1), "", rig.intake), [alert("old"), {"not": "an alert"}], []
    feed.trouble = ""

    def ask(sensors, verb, operator):
        asked.append(sensors)
        return [Answer(sensor, "done", [*kept]) for sensor in sensors]

    rig.publish("status", STATUS)
    rig.publish("availability", b"offline", sensor="away")
    with in_thread(lambda stop: catch_up.catch_up(rig.db, feed, rig.intake, ask, stop)):
        wait_for(lambda: rig.listed() == ["old"])
        kept.append(alert("lost"))
        feed.connections += 1
        wait_for(lambda: rig.listed() == ["lost", "old"])
    assert asked == [["gw"], ["gw"]]
