"""Brokers that allow less than the agent would like."""

import itertools
import time

import pytest

from edge_agent.delivery.broker import Broker
from edge_agent.delivery.publisher import Publisher
from tests.broker import Mosquitto, Subscriber, wait_for
from tests.delivery.examples import HEALTH, STATUS, alert, ids
from tests.delivery.strict_broker import (
    CONNECT,
    PINGREQ,
    PUBLISH,
    acknowledge_then_disconnect,
    disconnect,
    hang_up,
    strict,
)

pytestmark = pytest.mark.broker


@pytest.fixture(autouse=True)
def retries(monkeypatch):
    """Makes the waits short. Lists the place of each in its run of growing waits."""
    places = []

    def delays():
        for place in itertools.count():
            places.append(place)
            yield 0.02

    monkeypatch.setattr("edge_agent.delivery.connection.retry_delays", delays)
    monkeypatch.setattr("edge_agent.delivery.publisher.CLOSE_TIMEOUT_S", 0.3)
    return places


def publisher_for(url, folder, **options):
    return Publisher(Broker.parse(url), "gw", folder / "outbox.db", **options)


def last_error(publisher):
    return publisher.stats()["last_error"]


@pytest.mark.parametrize("manner", [acknowledge_then_disconnect, disconnect, hang_up])
@pytest.mark.parametrize("refused", ["gw/availability", "gw/status", "gw/health", "homeassistant/"])
def test_a_topic_that_costs_the_connection_rests_while_alerts_go_on(tmp_path, manner, refused):
    def refuses(kind, body):
        return kind != CONNECT and refused.encode() in body[:30]

    with Mosquitto(tmp_path) as broker, Subscriber(broker) as subscriber, strict(broker, refuses, manner) as url:
        publisher = publisher_for(url, tmp_path, home_assistant=True)
        publisher.set_status(STATUS)
        publisher.send([HEALTH, alert("0")])
        with publisher:
            wait_for(lambda: refused in last_error(publisher))
            for number in range(1, 20):
                publisher.send([alert(str(number))])
                wait_for(lambda number=number: str(number) in ids(subscriber.events()))
            assert len(publisher.own_connections()) <= 7
            assert publisher.stats()["queued"] <= 2
        assert list(dict.fromkeys(ids(subscriber.events()))) == [str(number) for number in range(20)]


def test_a_refusal_that_costs_the_connection_is_tried_ever_more_rarely_until_it_ends(tmp_path, monkeypatch):
    monkeypatch.setattr("edge_agent.delivery.refusals.RETRY_S", 0.05)
    monkeypatch.setattr("edge_agent.delivery.publisher._IDLE_S", 0.01)
    tries = []

    def refuses(kind, body):
        if kind == PUBLISH and b"gw/health" in body:
            tries.append(time.monotonic())
            return len(tries) <= 4
        return False

    with (
        Mosquitto(tmp_path) as broker,
        strict(broker, refuses, acknowledge_then_disconnect) as url,
        publisher_for(url, tmp_path) as publisher,
    ):
        publisher.send([HEALTH])
        assert publisher.drain(60)
        assert not last_error(publisher)
    assert tries[4] - tries[3] >= 0.8


@pytest.mark.parametrize("limit", ["max_packet_size 2000", "message_size_limit 2000"])
def test_an_alert_over_the_brokers_limit_waits_and_holds_up_no_other(tmp_path, limit):
    with (
        Mosquitto(tmp_path, settings=[limit]) as broker,
        Subscriber(broker) as subscriber,
        publisher_for(broker.url, tmp_path) as publisher,
    ):
        publisher.send([alert("large", "x" * 3000), alert("small")])
        wait_for(lambda: ids(subscriber.events()) == ["small"] and publisher.stats()["queued"] == 1)
        assert "size limit" in last_error(publisher)
        assert len(publisher.own_connections()) == 1 or "message_size" in limit
    with Mosquitto(tmp_path) as broker, Subscriber(broker) as subscriber, publisher_for(broker.url, tmp_path):
        assert ids(wait_for(subscriber.events)) == ["large"]


@pytest.mark.parametrize("limits", [["retain_available false"], ["max_qos 0"], ["retain_available false", "max_qos 0"]])
def test_it_does_without_what_the_broker_lacks(tmp_path, caplog, limits):
    with Mosquitto(tmp_path, settings=limits) as broker, Subscriber(broker) as subscriber:
        with publisher_for(broker.url, tmp_path) as publisher:
            publisher.set_status(STATUS)
            publisher.send([alert()])
            wait_for(lambda: subscriber.events() and subscriber.events("/status") and publisher.drain(0))
            assert not last_error(publisher)
        wait_for(lambda: subscriber.payloads("/availability") == ["online", "offline"])
    assert ("retains no messages" in caplog.text) == ("retain_available false" in limits)
    assert ("only QoS 0" in caplog.text) == ("max_qos 0" in limits)


def test_at_qos_0_an_alert_stays_queued_until_the_broker_has_read_it(tmp_path):
    losses = iter([True])

    def loses(_kind, body):
        return b"gw/alerts" in body and next(losses, False)

    with (
        Mosquitto(tmp_path, settings=["max_qos 0"]) as broker,
        Subscriber(broker) as subscriber,
        strict(broker, loses, hang_up) as url,
        publisher_for(url, tmp_path) as publisher,
    ):
        publisher.send([alert()])
        assert wait_for(subscriber.events) == [alert()]


def connack(reason):
    return lambda _kind, _body: bytes([0x20, 3, 0, reason, 0])


def test_a_forbidden_will_is_left_out(tmp_path, caplog):
    with (
        Mosquitto(tmp_path) as broker,
        strict(broker, lambda kind, body: kind == CONNECT and b"availability" in body, connack(0x87)) as url,
        publisher_for(url, tmp_path) as publisher,
    ):
        publisher.send([alert()])
        assert publisher.drain(60)
    assert "refuses the will" in caplog.text


@pytest.mark.parametrize(("reason", "words"), [(0x85, "client ids"), (0x89, "overloaded"), (0x8A, "Banned")])
def test_the_password_is_blamed_for_nothing_else(tmp_path, reason, words):
    with (
        Mosquitto(tmp_path) as broker,
        strict(broker, lambda *_: True, connack(reason)) as url,
        publisher_for(url, tmp_path) as publisher,
    ):
        error = wait_for(lambda: last_error(publisher))
    assert words in error
    assert "password" not in error


def test_the_brokers_keep_alive_is_kept(tmp_path):
    pings = []

    def answers(kind, _body):
        pings.extend([kind] * (kind == PINGREQ))
        return False

    with (
        Mosquitto(tmp_path) as broker,
        strict(broker, answers, hang_up, connack=b"\x20\x06\x00\x00\x03\x13\x00\x01") as url,  # of 1 s
        publisher_for(url, tmp_path),
    ):
        wait_for(lambda: len(pings) >= 2, 20)  # its own keep-alive is 30 s


def test_two_agents_with_one_name_back_off_and_say_why(tmp_path, retries):
    with (
        Mosquitto(tmp_path) as broker,
        Subscriber(broker) as subscriber,
        publisher_for(broker.url, tmp_path / "a") as first,
        publisher_for(broker.url, tmp_path / "b") as second,
    ):
        wait_for(lambda: "another agent is named gw" in last_error(first) and len(retries) >= 10)
        first.send([alert("a")])
        second.send([alert("b")])
        wait_for(lambda: set(ids(subscriber.events())) == {"a", "b"})
        assert max(retries) >= 3
