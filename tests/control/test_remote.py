"""The client and a sensor's remote end, through Mosquitto."""

import secrets
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from edge_agent.control import remote, verbs
from edge_agent.control.client import Client
from edge_agent.control.messages import Command, claimed_id, signed
from edge_agent.delivery.broker import Broker
from edge_agent.delivery.publisher import Publisher
from edge_agent.errors import UserError
from tests.broker import Mosquitto, Subscriber, wait_for
from tests.control.stand_in import obedient_sensor

KEY, OTHER_KEY = Ed25519PrivateKey.generate(), Ed25519PrivateKey.generate()


@pytest.fixture
def fleet(tmp_path):
    done = []

    def perform(verb, operator):
        done.append((verb, operator))
        if verb == verbs.Accept("missing"):
            raise UserError("no such incident")
        return 1 / 0 if verb == verbs.Links() else ["x" * 300_000] if verb == verbs.Devices() else verb.name

    with Mosquitto(tmp_path) as broker:
        yield SimpleNamespace(
            broker=broker,
            done=done,
            client=Client(Broker.parse(broker.url), KEY, "alice"),
            sensor=lambda name, **more: obedient_sensor(broker, name, tmp_path / name, KEY, perform, **more),
        )


def command(sensor="a", age=0.0, valid=600.0):
    issued = time.time() - age
    return Command(secrets.token_hex(16), sensor, "alice", issued, issued + valid, verbs.Relearn())


def causes(reports):
    return [message.split()[4].rstrip(":") for kind, message in reports if kind == "command_refused"]


def test_each_sensor_answers_for_itself(fleet):
    with fleet.sensor("line-1"), fleet.sensor("line-2"), fleet.sensor("office") as reports:
        answers = fleet.client.ask(["line-*"], verbs.Devices())
        assert [(each.sensor, each.result) for each in answers] == [(f"line-{n}", ["x" * 300_000]) for n in (1, 2)]
        assert [each.state for each in fleet.client.ask(["all"], verbs.Accept("a1"))] == ["done"] * 3
        assert fleet.done[-1] == (verbs.Accept("a1"), "alice (key desk)")
        assert reports[0][0] == "command" and "by alice (key desk): done" in reports[0][1]
        failed, absent = fleet.client.ask(["office", "nobody"], verbs.Accept("missing"), wait=0.5)
        assert (failed.state, failed.error, absent.state) == ("failed", "no such incident", "unanswered")
        assert "ZeroDivisionError" in fleet.client.ask(["office"], verbs.Links())[0].error
        [stranger] = Client(fleet.client.broker, OTHER_KEY, "alice").ask(["office"], verbs.Relearn())
        assert stranger.state == "refused" and "operator_key" in stranger.error


def test_only_a_signed_fresh_command_for_this_sensor_is_obeyed_and_only_once(fleet):
    with Subscriber(fleet.broker, "unused") as anyone:

        def publish(payload, retain=False):
            anyone.client.publish("cda-adn/a/control/commands", payload, 1, retain).wait_for_publish()

        with fleet.sensor("a") as reports:
            good = signed(command(), KEY)
            publish(good.partition(b"\n")[2])
            publish(signed(command(), OTHER_KEY))
            publish(good.replace(b"alice", b"carol"))
            publish(signed(command("b"), KEY))
            publish(signed(command(age=700), KEY))
            publish(signed(command(), KEY), retain=True)
            publish(good)
            publish(good)
            wait_for(lambda: len(reports) == 8)
            assert causes(reports) == [*["unsigned"] * 3, "misaddressed", "expired", "retained", "replayed"]
        with fleet.sensor("a") as reports:
            publish(good)
            wait_for(lambda: len(reports) == 2)
            assert sorted(causes(reports)) == ["replayed", "retained"]
    assert len(fleet.done) == 1


def test_the_manuals_acl_is_enough_and_keeps_sensors_from_commanding(tmp_path):
    manual = (Path(__file__).parents[2] / "docs/fleet.md").read_text()
    [acl] = [block for block in manual.split("```") if block.startswith("\npattern")]
    with Mosquitto(tmp_path, users={"a": "x", "b": "x", "operator": "x"}, acl=acl) as broker:
        logins = {name: Broker.parse(broker.url.replace("//", f"//{name}:x@")) for name in ("a", "b", "operator")}
        publisher, client = (
            Publisher(logins["a"], "a", tmp_path / "outbox.db"),
            Client(logins["operator"], KEY, "alice"),
        )
        publisher.mailbox.is_open = True
        publisher.mailbox.announce = lambda: publisher.mailbox.answer(
            claimed_id(publisher.mailbox.commands.pop()[0]), b'{"sensor": "a", "state": "done"}'
        )
        with publisher:
            wait_for(client.roll_call)
            assert client.ask(["a"], verbs.Relearn())[0].is_done
            assert Client(logins["b"], KEY, "b").ask(["a"], verbs.Relearn())[0].state == "refused"


def test_an_offline_sensor_gets_its_change_on_return_unless_it_has_expired(fleet):
    with fleet.sensor("a"):
        pass
    assert fleet.client.ask(["a"], verbs.Accept("late"), valid=0.001)[0].state == "queued"
    assert fleet.client.ask(["all"], verbs.Accept("in time"))[0].state == "queued"
    fleet.broker.restart()
    with fleet.sensor("a") as reports:
        wait_for(lambda: len(reports) == 2)
    assert (causes(reports), [verb for verb, _ in fleet.done]) == (["expired"], [verbs.Accept("in time")])


@pytest.mark.parametrize("error", [-1.7e9, 1e8])
def test_a_sensor_with_a_wrong_clock_obeys_a_waiting_operator(fleet, error):
    clock = SimpleNamespace(time=lambda: time.time() + error, monotonic=time.monotonic)
    with fleet.sensor("a", clock=clock) as reports, Subscriber(fleet.broker, "cda-adn/a/control/commands") as anyone:
        assert fleet.client.ask(["a"], verbs.Relearn())[0].is_done
        assert causes(reports) == ["early" if error < 0 else "expired"]
        for payload in wait_for(lambda: len(anyone.messages) == 2 and anyone.payloads("")):
            anyone.client.publish("cda-adn/a/control/commands", payload, 1)
        wait_for(lambda: causes(reports)[1:] == ["replayed"] * 2)
    assert len(fleet.done) == 1


def test_a_stream_of_bad_commands_is_logged_briefly_and_keeps_no_operator_out(fleet):
    with fleet.sensor("a") as reports, Subscriber(fleet.broker, "unused") as anyone:
        for number in range(100):
            sent = anyone.client.publish("cda-adn/a/control/commands", b"\xff" * 89 + b'{"a":' * number * 100, 1)
        sent.wait_for_publish()
        assert fleet.client.ask(["a"], verbs.Mutes())[0].is_done
        assert len(reports) == remote.REFUSALS_TOLD
