import json
import os
import random
import signal
import time

import jinja2
import pytest

from edge_agent.delivery import publisher as publisher_module
from edge_agent.delivery.broker import Broker
from edge_agent.delivery.outbox import MAX_EVENTS
from edge_agent.delivery.publisher import Publisher
from tests.broker import Mosquitto, Subscriber, wait_for
from tests.delivery.examples import DEVICE, HEALTH, STATUS, alert, ids
from tests.delivery.sensor_process import spawn

pytestmark = pytest.mark.broker


@pytest.fixture
def broker(tmp_path):
    with Mosquitto(tmp_path) as broker:
        yield broker


@pytest.fixture
def subscriber(broker):
    with Subscriber(broker, "#") as subscriber:
        yield subscriber


def publisher_for(broker, **options):
    return Publisher(Broker.parse(broker.url), "gw", broker.folder / "outbox.db", **options)


def test_each_topic_gets_its_payload(broker, subscriber):
    with publisher_for(broker) as publisher:
        publisher.send([alert(), HEALTH, DEVICE])
        assert publisher.drain(60)
        assert publisher.stats() == {"connected": True, "queued": 0, "dropped": 0, "last_error": ""}
        publisher.set_status(STATUS)
        wait_for(lambda: subscriber.events("/status"))
    wait_for(lambda: subscriber.payloads("cda-adn/gw/availability") == ["online", "offline"])
    assert subscriber.events("cda-adn/gw/alerts") == [alert()]
    assert subscriber.events("cda-adn/gw/health") == [HEALTH]
    assert subscriber.events("cda-adn/gw/devices") == [DEVICE]
    assert {message.qos for message in subscriber.messages} == {1}
    with Subscriber(broker) as latecomer:
        wait_for(lambda: len(latecomer.messages) == 2)
        assert latecomer.payloads("/availability") == ["offline"]
        assert latecomer.events("/status")[0]["mqtt"]["connected"]


def test_status_is_sent_again_to_a_broker_that_forgot_it(broker):
    with publisher_for(broker) as publisher:
        publisher.set_status({"state": "learning"})
        publisher.send([alert()])
        assert publisher.drain(60)
        broker.stop()
        (broker.folder / "mosquitto.db").unlink()
        broker.start()
        with Subscriber(broker) as subscriber:
            assert wait_for(lambda: subscriber.events("/status"))[0] == {"state": "learning"}
            assert wait_for(lambda: subscriber.payloads("/availability")) == ["online"]


def test_a_frozen_broker_holds_up_neither_sending_nor_exit(broker, subscriber, monkeypatch):
    monkeypatch.setattr(publisher_module, "CLOSE_TIMEOUT_S", 0.2)
    try:
        with publisher_for(broker) as publisher:
            wait_for(lambda: subscriber.payloads("/availability"))
            os.kill(broker.pid, signal.SIGSTOP)
            for number in range(20):
                publisher.send([alert(str(number))])
            assert not publisher.drain(0.1)
            assert publisher.stats()["queued"] == 20
    finally:
        os.kill(broker.pid, signal.SIGCONT)
    with publisher_for(broker):
        wait_for(lambda: len(set(ids(subscriber.events()))) == 20)


def test_overflow_is_announced_when_the_broker_returns(broker, subscriber):
    offline = publisher_for(broker)
    offline.send([alert(str(number)) for number in range(MAX_EVENTS + 5)])
    assert (offline.stats()["queued"], offline.stats()["dropped"]) == (MAX_EVENTS, 5)
    with offline:
        wait_for(subscriber.events)
        assert ids(subscriber.events())[0] == "5"
        [announcement] = subscriber.events("/health")
        broker.stop()
    assert announcement["health"]["kind"] == "queue_overflow"
    assert "5 events" in announcement["health"]["message"]


def test_the_caller_is_told_of_the_publishers_own_health_events_without_a_broker(tmp_path):
    (tmp_path / "outbox.db").write_bytes(b"junk" * 2000)
    with Publisher(Broker.parse(Mosquitto(tmp_path).url), "gw", tmp_path / "outbox.db") as publisher:
        publisher.send([alert(signature="x" * 200_000)])
        assert [event["health"]["kind"] for event in publisher.take_health()] == ["queue_damaged", "queue_overflow"]
        assert publisher.take_health() == []


def test_an_update_after_a_close_is_delivered_in_order(broker, subscriber):
    story = [alert(sequence=number, state=state) for number, state in enumerate(["open", "close", "update", "close"])]
    with publisher_for(broker) as publisher:
        publisher.send(story)
        wait_for(lambda: subscriber.events() == story)


def test_a_damaged_queue_is_announced(broker, subscriber):
    (broker.folder / "outbox.db").write_bytes(b"junk" * 2000)
    with publisher_for(broker):
        assert wait_for(lambda: subscriber.events("/health"))[0]["health"]["kind"] == "queue_damaged"


@pytest.mark.parametrize(("allowed", "refused"), [("alerts", "health"), ("health", "alerts")])
def test_what_an_acl_refuses_stays_queued_and_blocks_nothing_else(tmp_path, monkeypatch, allowed, refused):
    monkeypatch.setattr("edge_agent.delivery.refusals.RETRY_S", 0.05)
    acl = f"topic read #\ntopic write cda-adn/gw/{allowed}\ntopic write cda-adn/gw/availability\n"
    with Mosquitto(tmp_path, acl=acl) as broker, Subscriber(broker) as subscriber, publisher_for(broker) as publisher:
        publisher.send([HEALTH, alert(), HEALTH, alert()])
        wait_for(lambda: len(subscriber.events(allowed)) == 2 and publisher.stats()["queued"] == 2)
        assert f"refuses messages to cda-adn/gw/{refused}" in publisher.stats()["last_error"]
        (broker.folder / "acl").write_text("topic readwrite #\n")
        os.kill(broker.pid, signal.SIGHUP)
        wait_for(lambda: len(subscriber.events(refused)) == 2 and not publisher.stats()["last_error"])


def test_a_guest_leaves_the_live_sensor_alone(broker, subscriber):
    with publisher_for(broker) as live:
        wait_for(lambda: subscriber.payloads("/availability"))
        with Publisher(Broker.parse(broker.url), "gw", None) as guest:
            guest.set_status(STATUS)
            guest.send([alert("file")])
            assert guest.drain(60)
        live.send([alert("live")])
        wait_for(lambda: ids(subscriber.events()) == ["file", "live"])
        assert subscriber.payloads("/availability") == ["online"]
        assert not subscriber.payloads("/status")
        assert len(live.own_connections()) == 1


def test_home_assistant_discovery(broker, subscriber):
    with publisher_for(broker, home_assistant=True) as publisher:
        publisher.set_status(STATUS)
        publisher.send([alert(signature="x" * 300)])
        wait_for(lambda: subscriber.events("/status") and subscriber.events("/last_alert"))
        with Subscriber(broker) as reloaded:
            wait_for(lambda: all(map(reloaded.payloads, ("/status", "/availability", "/last_alert"))))
        latest = {message.topic: message.payload for message in reloaded.messages}
        configs, shown = subscriber.events("/config"), {}
        for config in configs:
            assert latest[config["availability_topic"]] == b"online"
            template = jinja2.Template(config["value_template"], undefined=jinja2.StrictUndefined)
            shown[config["name"]] = template.render(value_json=json.loads(latest[config["state_topic"]]))
        assert (shown["Incident"], shown["State"], shown["Devices"]) == ("ON", "watching", "12")
        assert shown["Last alert"] == "x" * 255
        assert len({config["unique_id"] for config in configs}) == len(configs)
        subscriber.client.publish("homeassistant/status", "online")
        wait_for(lambda: subscriber.events("/config") == 2 * configs)


def test_nothing_is_lost_through_kills_and_broker_restarts(broker, subscriber):
    """CDA_ADN_TEST_KILLS=20 runs the long form."""
    generator, sent = random.Random(0), []
    for life in range(int(os.environ.get("CDA_ADN_TEST_KILLS", 4))):
        with spawn(broker.url, "gw", broker.folder / "outbox.db", life, 5000) as sensor:
            try:
                sent.append(sensor.stdout.readline().strip())
                time.sleep(generator.uniform(0, 0.3))
                broker.restart()
                time.sleep(generator.uniform(0, 0.7))
            finally:
                sensor.kill()
            sent += sensor.stdout.read().split()
    with publisher_for(broker) as publisher:
        publisher.send([alert("last")])
        wait_for(lambda: '"last"' in "".join(subscriber.payloads("/alerts")[-1:]))
    first_arrivals, expected = dict.fromkeys(ids(subscriber.events())), set(sent)
    assert [id for id in first_arrivals if id in expected] == sent
    print(f"{len(sent)} sent, {len(subscriber.events()) - len(first_arrivals)} repeats")
