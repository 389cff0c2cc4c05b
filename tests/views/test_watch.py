import contextlib
import io
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from edge_agent.delivery.broker import Broker
from edge_agent.delivery.publisher import Publisher
from edge_agent.errors import UserError
from edge_agent.text import printable
from edge_agent.views.watch import Fleet, watch
from tests.broker import Mosquitto, wait_for
from tests.delivery.examples import DEVICE, HEALTH, STATUS, alert
from tests.delivery.sensor_process import spawn

HOSTILE = "\x1b]0;x\x07\r\nforged\x9b2J\u202e\ud800"


def line(fleet, leaf, payload, sensor="gw"):
    return fleet.line(
        f"cda-adn/{sensor}/{leaf}", payload if isinstance(payload, bytes) else json.dumps(payload).encode()
    )


def test_printable():
    assert printable("Küche 温度\x1b[2J\n\u202e") == r"Küche 温度\x1b[2J\n\u202e"
    assert printable("x" * 11, 10) == "xxxxxxx..."


def test_repeats_are_dropped():
    fleet = Fleet()
    assert "reached 212 hosts" in line(fleet, "alerts", alert())
    assert line(fleet, "alerts", alert()) is None
    assert line(fleet, "alerts", alert(), sensor="other")
    assert line(fleet, "alerts", alert("a2"))
    assert "closed" in line(fleet, "alerts", alert(sequence=1, state="close"))
    assert "eth0 is down" in line(fleet, "health", HEALTH)
    assert line(fleet, "health", HEALTH) is None
    assert "12 devices" in line(fleet, "status", STATUS)
    assert line(fleet, "status", STATUS | {"updated": 0}) is None
    assert "45% done" in line(fleet, "status", STATUS | {"state": "learning", "progress": 0.45})


def test_an_update_after_a_close_reopens():
    fleet, states = Fleet(), ["open", "close", "update", "update", "close", "update"]
    labels = [line(fleet, "alerts", alert(sequence=n, state=state)).split()[1] for n, state in enumerate(states)]
    assert labels == ["ALERT", "closed", "REOPENED", "update", "closed", "REOPENED"]


def test_a_device_event_is_one_line():
    fleet = Fleet()
    shown = line(fleet, "devices", DEVICE)
    assert "device     silent: 192.0.2.14, line3, 02:00:00:00:00:0e, last seen at 2027-01-04T09:10:02" in shown
    assert line(fleet, "devices", DEVICE) is None


@pytest.mark.parametrize("leaf", ["alerts", "health", "devices", "status", "availability"])
def test_hostile_and_malformed_payloads_stay_one_line_of_text(leaf):
    for payload in [
        *(b"\xff\x1b[2J", b"[" * 100_000, b"x" * 1_000_000, b"9" * 10_000, b"null", [], {"incident": 1}),
        *(alert(HOSTILE, HOSTILE), alert(score=None), alert(score=10**400), alert(sequence={}), alert(state=[])),
        HEALTH | {"health": {"kind": HOSTILE, "message": HOSTILE * 1000}},
        *(DEVICE | {"device": device} for device in ([], "x", dict.fromkeys(DEVICE["device"], HOSTILE * 1000))),
        STATUS | {"state": HOSTILE, "interface": HOSTILE},
        STATUS | {"state": "learning", "progress": float("inf")},
    ]:
        shown = line(Fleet(), leaf, payload, sensor=HOSTILE)
        assert shown.isprintable()
        assert len(shown) < 1100


@pytest.mark.broker
def test_a_broker_that_is_not_there_is_an_error(tmp_path):
    with pytest.raises(UserError, match="Cannot reach"):
        watch(Broker.parse(Mosquitto(tmp_path).url))


@pytest.mark.broker
def test_fifty_sensors_show_up_and_a_killed_one_turns_offline(tmp_path):
    out, stop = io.StringIO(), threading.Event()

    def sensors_with(label):
        return {words[1] for words in map(str.split, out.getvalue().splitlines()) if words[2:3] == [label]}

    with Mosquitto(tmp_path) as mosquitto, ThreadPoolExecutor() as pool, contextlib.ExitStack() as stack:
        broker = Broker.parse(mosquitto.url)
        stack.callback(stop.set)
        watching = pool.submit(watch, broker, out, stop)
        doomed = stack.enter_context(spawn(mosquitto.url, "doomed", tmp_path / "doomed.db", "x", 0))
        stack.callback(doomed.kill)
        fleet = [stack.enter_context(Publisher(broker, f"gw-{n}", tmp_path / f"{n}.db")) for n in range(49)]
        wait_for(lambda: "50 of 50 sensors online" in out.getvalue())
        for publisher in fleet:
            publisher.set_status(STATUS)
            publisher.send([alert(), alert(), HEALTH])
        wait_for(lambda: len(sensors_with("health")) == len(sensors_with("watching")) == 49)
        assert out.getvalue().count("ALERT") == len(sensors_with("ALERT")) == 49

        doomed.kill()
        assert wait_for(lambda: sensors_with("offline")) == {"doomed"}
        wait_for(lambda: out.getvalue().endswith("49 of 50 sensors online\n"))

        mosquitto.restart()
        fleet[0].send([alert("after-restart")])
        wait_for(lambda: "after-restart" in out.getvalue())
    watching.result()
