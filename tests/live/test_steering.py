"""The operator's commands on a live agent: at its state folder, and through Mosquitto."""

import json
import time
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner

from edge_agent.commands.analyse import agent as edge_agent
from edge_agent.control import trial, verbs
from edge_agent.control.gateway import Gateway
from edge_agent.control.keys import OperatorKey, generate, load_signing_key
from edge_agent.delivery.broker import Broker
from edge_agent.delivery.publisher import Publisher
from edge_agent.errors import UserError
from edge_agent.files import DEMO, PACKAGED_MODEL
from edge_agent.incidents.mute import Rule
from edge_agent.inference.backends import load_detector
from edge_agent.site.folder import StateFolder
from tests.broker import Mosquitto, Subscriber, wait_for
from tests.commands.cli import openings, subjects
from tests.control.stand_in import obedient_sensor
from tests.evidence.test_pcaps import frames_in
from tests.live.simulation import Link, Simulation, recorded
from tests.live.test_agent import BROKER, CAMERA, METER, PLC, restarted, scan
from tests.threads import in_thread


def run(*arguments):
    """In this process, which saves a start for each."""
    return CliRunner().invoke(edge_agent, [*map(str, arguments)], catch_exceptions=False).stdout


def listed(*arguments):
    return json.loads(run(*arguments, "--json"))


def test_an_operator_looks_into_an_incident_at_the_gateway(state, tmp_path):
    sim, here = restarted(state), ("--state", state)
    sim.run(70, scan(), recorded(DEMO / "write.pcap.gz"))
    sim.agent.close()
    by_kind = {each["incident"]["kind"]: each["incident"] for each in listed("incidents", *here)}
    scanning = by_kind.pop("port_scan")
    [writing] = by_kind.values()
    assert scanning["id"] in run("incidents", *here) and "probing the ports" in run("incidents", scanning["id"], *here)

    for incident in (scanning, writing):
        run("evidence", incident["id"][:8], "--output", tmp_path / incident["kind"], *here)
    assert {frame[26:34] for frame in frames_in(tmp_path / "port_scan")} == {
        bytes([192, 168, 77, 50, 192, 168, 77, 21])
    }
    assert any(
        frame[36:38] == (502).to_bytes(2, "big") and len(frame) > 66 for frame in frames_in(tmp_path / writing["kind"])
    )

    devices = listed("devices", *here)
    assert len({each["id"] for each in devices}) == len(devices) == sim.agent.status["devices"]
    assert len(run("devices", "--csv", *here).splitlines()) == 1 + len(devices)
    rows = listed("history", CAMERA, "--around", scanning["start"], *here)
    assert sum(row["flows"] for row in rows if row["incident"] == scanning["id"]) == 300

    def standings():
        habits = listed("devices", writing["subject"]["address"], *here)
        return {each["standing"] for each in habits if "write" in each["operation"] and each["incident"]}

    assert standings() == {"reported"} and "read holding registers" in run("devices", PLC, *here)
    run("accept", writing["id"], *here)
    assert standings() == {"accepted"}
    links = Gateway(sim.state).perform(verbs.Links(), "tester")
    assert [link["source"] for link in links if "TCP port 1" in link["services"]] == [scanning["device"]]


def test_a_mute_holds_for_its_time_and_across_a_restart(state):
    sim = restarted(state)
    gateway = Gateway(sim.state, now=sim.link.time)
    gateway.perform(verbs.Mute(f"device={CAMERA}", 100, "update"), "alice")
    gateway.perform(verbs.Mute("all", 50, "shutdown", sim.link.time() + 200), "alice")
    sim.run(1)
    sim.run(10, scan())
    sim = restarted(state, sim.link.time())
    sim.run(100, scan())
    assert not sim.alerts and sim.agent.status["mutes"] == 0
    sim.run(100, scan())
    sim.run(10, scan(METER, BROKER))
    assert subjects(sim.events) == [CAMERA] and sim.agent.status["mutes"] == 1
    gateway = replace(gateway, now=sim.link.time)
    assert [each["reason"] for each in gateway.perform(verbs.Unmute("all"), "bob")] == ["shutdown"]
    sim.run(10, scan(METER, BROKER))
    assert subjects(sim.events) == [CAMERA, METER] and not gateway.perform(verbs.Mutes(), "bob")
    trail = [(each["operator"], each["action"]) for each in listed("audit", "--state", state)]
    assert trail[1:] == [("alice", "mute"), ("alice", "mute"), ("bob", "unmute")]


def test_a_reload_takes_up_what_it_can_and_a_bad_one_changes_nothing(state):
    sim = restarted(state, mute=[Rule.parse(f"device={CAMERA}")])
    threshold = sim.agent.engine.threshold
    sim.agent.steering.reload_soon(lambda: Rule.parse("nonsense"))
    sim.run(10, scan())
    assert (sim.health, sim.alerts) == (["update_refused"], [])
    policy = replace(sim.settings.policy, mute=[], false_alerts_per_day=0.2)
    sim.agent.steering.reload_soon(lambda: replace(sim.settings, policy=policy))
    sim.run(10, scan())
    assert subjects(sim.events) == [CAMERA] and sim.agent.engine.threshold > threshold


def turning(sim):
    def turn(stop):
        while not stop.wait(0.02):
            sim.turn()

    return in_thread(turn)


def test_the_same_commands_work_through_the_broker_while_a_key_is_pinned(state, tmp_path):
    keys = [OperatorKey.parse(generate(tmp_path / "key", "alice"))]
    with Mosquitto(tmp_path) as broker, Subscriber(broker) as subscriber:
        there = ("--mqtt", broker.url, "--signing-key", tmp_path / "key", "--sensor", "sim")
        with Publisher(Broker.parse(broker.url), "sim", state / "outbox.db") as publisher:
            sim = Simulation(state, Link(time.time() - 3e6), publisher)
            sim.run(10, scan())
            name, sim.link.stride = openings(sim.events)[0]["incident"]["id"], 0.02
            with turning(sim):
                with pytest.raises(UserError, match="unanswered"):
                    run("relearn", *there, "--wait", "0.3s")
                sim.agent.steering.reload_soon(lambda: replace(sim.settings, keys=keys))
                wait_for(lambda: subscriber.payloads("/availability").count("online") == 2)
                assert [each["incident"]["id"] for each in listed("incidents", *there)] == [name]
                assert len(listed("devices", *there)) == sim.agent.status["devices"]
                assert len(listed("history", CAMERA, *there)) == 300
                run("evidence", name, "--output", tmp_path / "pcap", *there)
                assert (tmp_path / "pcap").read_bytes() == (state / "evidence" / f"{name}.pcap").read_bytes()
                run("accept", name, *there)
                assert "(key alice)" in wait_for(lambda: sim.alerts[-1]["incident"].get("accepted"))["by"]
                assert run("status", "--check", *there).startswith("sim: OK")
                run("relearn", *there)
                wait_for(lambda: sim.agent.status["state"] == "learning")
                sim.agent.steering.reload_soon(lambda: sim.settings)
                wait_for(lambda: sim.agent.status["commands"] == "off")
                with pytest.raises(UserError):
                    run("restore", "profile", *there, "--wait", "0.3s")
    assert [each["action"] for each in listed("audit", "--state", state)] == ["calibrate", "accept", "relearn"]


@pytest.mark.parametrize(("levels", "fault"), [([1e6, 2e6], "known attacks"), ([-1, 0], "suspects")])
def test_a_blind_or_jumpy_model_fails_its_trial(state, levels, fault):
    good = load_detector(PACKAGED_MODEL)
    scoring = replace(good.scoring, levels=np.float32(levels), classifier=None)
    with pytest.raises(UserError, match=fault):
        trial.compare(replace(good, scoring=scoring), StateFolder(state), "cpu")


@pytest.mark.parametrize("trouble", [None, "refusal", "incidents"])
def test_a_rollout_reaches_the_rest_only_if_the_first_take_it_well(tmp_path, other_bundle, trouble):
    generate(tmp_path / "key", "alice")
    taken = {}

    def sensor(name):
        def perform(verb, _):
            if isinstance(verb, verbs.Status):
                incidents = int(trouble == "incidents" and name in taken)
                return {"state": "watching", "model_name": taken.get(name), "open_incidents": incidents}
            if trouble == "refusal":
                raise UserError("it is worse")
            assert verb.files["model.onnx"] == (other_bundle / "model.onnx").read_bytes()
            taken[name] = verb.model_name
            return {"checks": []}

        return obedient_sensor(broker, name, tmp_path / name, load_signing_key(tmp_path / "key"), perform)

    with Mosquitto(tmp_path) as broker, ExitStack() as stack:
        for name in "ab":
            stack.enter_context(sensor(name))
        if trouble:
            stack.enter_context(pytest.raises(UserError, match="2 of 2"))
        there = ("--mqtt", broker.url, "--signing-key", tmp_path / "key", "--sensor", "a", "--sensor", "b")
        run("rollout", other_bundle, "--name", "v2", "--first", 1, "--soak", 0, *there)
    assert taken == {None: {"a": "v2", "b": "v2"}, "refusal": {}, "incidents": {"a": "v2"}}[trouble]
