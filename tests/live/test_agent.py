"""The live agent on a simulated link and clock."""

import shutil
from datetime import datetime

import numpy as np
import pytest

from edge_agent.control.decide import stored
from edge_agent.incidents.mute import Rule
from edge_agent.live import shedding, tap
from edge_agent.site.folder import stamp
from edge_agent.site.site import Schedule
from edge_agent.views.sources import state_report
from tests.commands.cli import edge, error_of, events_in, openings, subjects
from tests.live.simulation import ATTACKS, NORMAL, START, Link, Simulation, recorded, syns

CAMERA, METER, PLC, BROKER = (f"192.168.77.{host}" for host in (50, 41, 21, 10))
LATER = START + 300
REFIT_SOON = Schedule(refine_seconds=290)


def scan(source=CAMERA, victim=PLC):
    return syns(300, 150, victim, source)


def restarted(state, start=LATER, **options):
    return Simulation(state, Link(start), **options)


def site_in(sim):
    return stored(sim.state).profile.site


def seconds(text):
    return datetime.strptime(text, "%Y-%m-%dT%H:%M:%S.%f%z").timestamp()


def test_live_and_file_find_the_same_incidents_and_live_within_5_s(state):
    from_file = events_in(edge("--read", ATTACKS, "--state", state).stdout)
    sim = restarted(state)
    sim.run(95, recorded(ATTACKS))
    assert subjects(sim.events) == subjects(from_file) == [CAMERA, BROKER]
    for alert in openings(sim.events):
        assert seconds(alert["timestamp"]) - seconds(alert["incident"]["start"]) <= 5
    assert sim.health == []


def test_one_strange_flow_is_reported_though_the_link_falls_silent(state):
    sim = restarted(state)
    sim.run(30, syns(1, 1, PLC, CAMERA, port=23))
    assert subjects(sim.events) == [CAMERA]
    sim.link.stride = 100
    sim.run(tap.SILENCE_SECONDS)
    assert (sim.health, sim.agent.status["state"]) == (["blind"], "blind")
    sim.run(1, recorded(NORMAL, last=10))
    assert (sim.health, sim.agent.status["state"]) == (["blind", "recovered"], "watching")


@pytest.mark.parametrize("is_killed", [False, True])
def test_a_restart_keeps_learning_and_open_incidents(tmp_path, is_killed):
    def restart(sim):
        if not is_killed:
            sim.agent.close()
        return restarted(tmp_path, sim.link.time() + 5)

    sim = Simulation(tmp_path)
    sim.run(60, recorded(NORMAL, last=60))
    progress = sim.agent.status["progress"]
    sim = restart(sim)
    sim.run(1)
    assert 0 < 0.8 * progress <= sim.agent.status["progress"] < 1
    sim.run(120, recorded(NORMAL, first=60, last=180))
    sim.run(6, scan())
    before, sim = sim.alerts, restart(sim)
    sim.run(6, scan())
    sim.link.stride = 100
    sim.run(800)
    incidents = [alert["incident"] for alert in before + sim.alerts if alert["src_ip"] == CAMERA]
    assert len({incident["id"] for incident in incidents}) == 1
    assert [incident["sequence"] for incident in incidents] == list(range(len(incidents)))
    assert incidents[-1]["state"] == "close"
    assert incidents[-1]["flows"] > 300


@pytest.mark.parametrize("step", [60, -60, 86_400 * 400, -START + 1000])
def test_a_clock_step_neither_ends_an_incident_nor_delays_the_next(state, step):
    sim = restarted(state)
    sim.run(6, syns(1500, 150, PLC, CAMERA))
    sim.tap.turn()  # flows from before the step are still waiting
    sim.link.offset += step
    sim.run(1)
    sim.run(5, scan(METER, BROKER))
    assert sim.health == ["clock_step"]
    assert subjects(sim.events) == [CAMERA, METER]
    assert sim.agent.status["open_incidents"] == 2


def test_an_overloaded_agent_reports_the_flood_and_what_hides_under_it(state, monkeypatch):
    monkeypatch.setattr(shedding, "BUDGET_SECONDS", 0)
    monkeypatch.setattr(tap, "TABLE_FLOWS", 1 << 14)
    sim = restarted(state)
    sim.link.drops = 7
    sim.link.play(syns(1, 1, PLC, CAMERA, port=23), after=6.5)
    sim.run(14, syns(200_000, 20_000, BROKER, port=1883))
    assert subjects(sim.events) == [BROKER, CAMERA]
    assert sorted(sim.health) == ["evicted_flows", "kernel_drops", "skipped_flows"]
    counters = sim.agent.status["counters"]
    assert (counters["flows"], counters["kernel_drops"]) == (200_001, 7)
    assert counters["skipped_flows"] > 50_000


def test_a_stalled_scorer_costs_counted_flows_not_memory(state):
    sim = restarted(state)
    sim.link.play(syns(150_000, 50_000, BROKER, port=1883))
    for _ in range(8):
        sim.tap.turn()
    sim.run(15)
    assert sim.tap.skipped_flows == 150_000 - sim.agent.status["counters"]["flows"] > 0
    assert subjects(sim.events) == [BROKER]


def test_the_report_shows_how_far_an_open_incident_has_grown(state):
    sim = restarted(state)
    sim.link.play(scan(), after=0.5)  # so that its first second is plainly a scan
    sim.run(8)
    sim.agent.close()
    assert [alert["incident"]["flows"] < 300 for alert in sim.alerts] == [True]
    assert "over 300 flows" in state_report(sim.state, 1.0)


def test_a_muted_device_is_neither_reported_nor_learned(state):
    sim = restarted(state, mute=[Rule.parse(f"device={CAMERA},peer={PLC}")], schedule=REFIT_SOON)
    sim.run(60, recorded(NORMAL, last=60), scan(), scan(METER, BROKER))
    assert subjects(sim.events) == [METER]
    sim.agent.close()
    assert site_in(sim).age >= REFIT_SOON.refine_seconds
    sim = restarted(state, sim.link.time())
    sim.run(6, scan())
    assert subjects(sim.events) == [CAMERA]


def test_accept_and_restore_take_effect_without_a_restart(state):
    sim = restarted(state, schedule=REFIT_SOON)
    sim.run(20, scan())
    [alert] = openings(sim.events)
    edge("accept", alert["incident"]["id"][:8], "--state", state)
    sim.run(3)
    assert sim.alerts[-1]["incident"]["state"] == "close"
    assert sim.alerts[-1]["alert"]["signature"] == sim.alerts[-2]["alert"]["signature"]
    assert sim.alerts[-1]["incident"]["accepted"]["by"]
    fitted_at = site_in(sim).fitted_at
    sim.run(60, recorded(NORMAL, last=60))
    assert site_in(sim).fitted_at > fitted_at  # a refit, which must keep what was accepted and not be undone
    sim.link.stride = 100
    sim.run(3600)
    sim.link.stride = 1
    sim.events.clear()
    sim.run(10, scan(), scan(METER, BROKER))
    assert subjects(sim.events) == [METER]
    edge("restore", "profile", "--state", state)
    sim.run(2)
    sim.run(6, scan())
    assert [sim.alerts[-1]["incident"][key] for key in ("id", "state")] == [alert["incident"]["id"], "update"]


def test_rollout_and_back(state, other_bundle, tmp_path):
    sim = restarted(state)
    sim.run(1)
    packaged = sim.agent.status["model"]
    edge("rollout", other_bundle, "--state", state)
    sim.run(6, scan())
    assert site_in(sim).graph_hash[:12] == sim.agent.status["model"] != packaged
    edge("restore", "model", "--state", state)
    sim.run(6, scan(METER, BROKER))
    assert site_in(sim).graph_hash[:12] == sim.agent.status["model"] == packaged
    assert (subjects(sim.events), sim.health) == ([CAMERA, METER], [])

    damaged = shutil.copytree(other_bundle, tmp_path / "damaged")
    (damaged / "model.onnx").write_bytes(b"junk")
    assert "is damaged" in error_of(edge("rollout", damaged, "--state", state, status=1))
    (sim.state.previous_model / "model.onnx").write_bytes(b"junk")
    edge("restore", "model", "--state", state)
    for running in (sim, restarted(state)):
        running.run(3)
        assert (running.health, running.agent.status["model"]) == (["update_refused"], packaged)


@pytest.mark.parametrize("damage", [lambda path: path.write_bytes(b"junk" * 50), lambda path: path.unlink()])
def test_a_store_damaged_while_running_is_written_again(state, damage):
    sim = restarted(state)
    damage(sim.state.database)
    sim.run(16, scan())
    assert subjects(sim.events) == [CAMERA]
    contents = stored(sim.state)
    assert not contents.is_damaged and contents.profile.site.is_calibrated and len(contents.incidents) == 1


@pytest.mark.parametrize(("damaged", "outcome"), [("site.db", "watching"), ("**/*.*", "learning")])
def test_damage_at_start(state, damaged, outcome):
    for path in state.glob(damaged):
        path.write_bytes(path.read_bytes()[:100])
    sim = restarted(state)
    sim.run(2)
    assert (sim.health, sim.agent.status["state"]) == (["profile_damaged"], outcome)
    assert not stored(sim.state).is_damaged and (state / "site.damaged").exists()


def test_one_flipped_bit_in_any_file_stops_nothing(state, other_bundle, tmp_path):
    edge("rollout", other_bundle, "--force", "--state", state)
    sim = restarted(state)
    sim.run(6, scan())
    sim.agent.close()
    rng = np.random.default_rng(0)
    names = ["site.db"] * 24 + ["status.json", "model/manifest.json", "model/heads.npz", "site.backup.db"] * 3
    for trial, name in enumerate(names):
        copy = shutil.copytree(state, tmp_path / str(trial), symlinks=True)
        content = bytearray((copy / name).read_bytes())
        # The first page holds the header and the schema, and most of the rest is compressed values or empty.
        content[rng.choice(np.flatnonzero(content[: 4096 if trial % 2 else None]))] ^= 1 << rng.integers(8)
        (copy / name).write_bytes(content)
        sim = restarted(copy, LATER + 60)
        sim.run(6, scan(METER, BROKER))
        sim.agent.close()
        assert METER in subjects(sim.events), (name, trial)


def test_relearning_and_going_back_need_no_restart(state):
    sim = restarted(state, schedule=Schedule(first_seconds=100))
    for command, outcome in ((["relearn"], "learning"), (["restore", "profile"], "watching")):
        edge(*command, "--state", state)
        sim.run(30, recorded(NORMAL, last=30))
        assert sim.agent.status["state"] == outcome


def test_a_kill_between_storing_and_announcing_loses_no_alert_and_no_number(state, monkeypatch):
    sim = restarted(state)
    monkeypatch.setattr(sim.agent, "_send", lambda events: events and 1 / 0)
    sim.link.play(scan(), after=0.5)  # so that its first second is plainly a scan
    with pytest.raises(ZeroDivisionError):
        sim.run(6)
    assert not sim.alerts
    sim = restarted(state, sim.link.time())
    sim.run(20, scan())
    assert [(alert["incident"]["sequence"], alert["incident"]["state"]) for alert in sim.alerts] == [
        (0, "open"),
        (1, "update"),
    ]


def test_restarts_keep_the_evidence_for_a_slow_beacon(state):
    policy = {"false_alerts_per_day": 0.4, "schedule": Schedule(refine_seconds=0)}  # no refit learns it meanwhile

    def calls_until_reported(is_restarted):
        sim = restarted(shutil.copytree(state, state.with_name(str(is_restarted))), **policy)
        for call in range(1, 30):
            sim.link.stride = 1
            sim.run(4, syns(1, 1, "198.51.100.7", CAMERA, port=6667))
            if sim.alerts:
                return call
            sim.link.stride = 60
            sim.run(240)
            if is_restarted:
                sim.agent.close()
                sim = restarted(sim.state.path, sim.link.time(), **policy)
        return None

    assert calls_until_reported(True) == calls_until_reported(False) > 1


def test_a_settled_agent_writes_little(state):
    sim = restarted(state, schedule=Schedule(refine_seconds=0))
    sim.run(5)
    writes, before = 0, {path: stamp(path) for path in state.iterdir()}
    sim.link.play(recorded(NORMAL))
    for _ in range(200):
        sim.run(1)
        after = {path: stamp(path) for path in state.iterdir()}
        writes, before = writes + sum(after[path] != before.get(path) for path in after), after
    assert 0 < writes <= 12


def test_an_incident_still_ends_after_a_restart_in_the_past(state):
    sim = restarted(state)
    sim.run(6, scan())
    sim.agent.close()
    sim = restarted(state, 1000.0)
    sim.link.stride = 100
    sim.run(800)
    assert sim.alerts[-1]["incident"]["state"] == "close"
