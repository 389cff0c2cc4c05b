"""The operator's commands on a usual site and on one ten times as large, to see that none is worse than linear.

Processor time in this process, so without the command's start and the broker. Run: python -m benchmarks.queries
"""

import json
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.measure import print_table
from edge_agent.control import verbs
from edge_agent.control.gateway import Gateway
from edge_agent.evidence.history import History
from edge_agent.flows.record import UDP
from edge_agent.offline import calibrated
from edge_agent.site.folder import StateFolder
from edge_agent.store.codec import Profile
from edge_agent.store.decisions import Decision
from edge_agent.store.store import Contents, Store
from edge_agent.views import answers
from edge_agent.views.sources import state_report
from tests.traffic import HOUR, T0, detector, engine_for, flows, merged

DEVICES, HABITS_EACH = 1000, 20
_DEVICES_AN_INCIDENT, _DEVICES_A_DECISION, _DEVICES_A_SERVER = 5, 10, 25
_WORST = 15  # times as long for ten times the size; sorting and the processor's caches add a little
_NOTICEABLE = 0.05  # seconds


def _between(
    times: np.ndarray, sources: np.ndarray, peers: np.ndarray, port: np.ndarray | int, **more: int
) -> np.ndarray:
    made = flows(times, "10.0.0.1", "10.0.0.1", port, **more)
    made["src_lo"] += sources.astype(np.uint64)
    made["dest_lo"] += peers.astype(np.uint64)
    return made


def _gateway(folder: Path, devices: int) -> Gateway:
    """Every device has its habits, and some then log in to a neighbour."""
    habit, device = np.divmod(np.arange(devices * HABITS_EACH), devices)
    servers, ports = (device + 1 + habit) % (devices // _DEVICES_A_SERVER), np.take((53, 123, 161, 5683), habit % 4)
    usual = partial(_between, sources=device, peers=servers, port=ports, proto=UDP)
    times = np.linspace(0, 2 * HOUR, len(device), endpoint=False)
    engine = engine_for(calibrated(detector(), [usual(times)], is_vetted=True))
    odd = np.arange(0, devices, _DEVICES_AN_INCIDENT)
    logins = _between(2 * HOUR + 3 * np.arange(len(odd)), odd, odd + 1, 22)
    step = engine.step(merged(usual(2 * HOUR + times), logins), T0 + 5 * HOUR)

    state = StateFolder(folder)
    state.create()
    history, minutes = History(state.history), step.seen["flow"]["emitted"] // 60
    for minute in np.unique(minutes):
        history.add(step.seen[minutes == minute], step.cases[minutes == minute])
        history.save(minute * 60 + 60)
    incidents = {each.id: each for each in engine.tracker.register if each.is_reported}
    accepted = [*incidents][: devices // _DEVICES_A_DECISION]
    decisions = [Decision(number, "accept", "benchmark", T0, case) for number, case in enumerate(accepted, 1)]
    Store(state).rewrite(Contents(Profile(engine.site), incidents, decisions))
    return Gateway(state, live_site=engine.site, now=lambda: T0 + 4 * HOUR)


def _seconds(work: Callable[[], object]) -> float:
    def once() -> float:
        started = time.process_time()
        work()
        return time.process_time() - started

    return min(once() for _ in range(3))


def _figures(folder: Path, devices: int) -> dict[str, float]:
    live = _gateway(folder, devices)
    local = partial(replace(live, live_site=None).perform, operator="benchmark")
    incidents = local(verbs.Incidents())
    name, address = incidents[-1]["incident"]["id"], incidents[-1]["src_ip"]
    print(f"{len(local(verbs.Devices())):,} devices and {len(incidents):,} incidents", file=sys.stderr)

    def remote(verb: verbs.AnyVerb) -> Callable[[], object]:
        return lambda: json.dumps(live.perform(verb, "benchmark"))

    commands: dict[str, Callable[[], object]] = {
        "`devices`": lambda: [*answers.table_lines(local(verbs.Devices()), answers.DEVICES)],
        "`devices DEVICE`": lambda: local(verbs.Habits(address)),
        "`incidents`": lambda: [
            *answers.table_lines([*map(answers.incident_row, local(verbs.Incidents()))], answers.INCIDENTS)
        ],
        "`report`": lambda: state_report(live.state, 1.0),
        "Remote `devices`": remote(verbs.Devices()),
        "... `devices DEVICE`": remote(verbs.Habits(address)),
        "... the desk's links": remote(verbs.Links()),
        "... `history DEVICE`": remote(verbs.History(address)),
        "... `incidents`": remote(verbs.Incidents()),
        "... `incidents ID`": remote(verbs.Incidents(name)),
        "... `audit`": remote(verbs.Audit()),
        "... `accept ID`": remote(verbs.Accept(name)),
        "... `mute`": remote(verbs.Mute(f"device={address}", 60, "benchmark")),
    }
    return {command: _seconds(work) for command, work in commands.items()}


def compare(work: Path) -> bool:
    """Whether all are linear."""
    usual, large = (_figures(work / f"queries-{devices}", devices) for devices in (DEVICES, 10 * DEVICES))
    rows = [[name, f"{usual[name]:.3f}", f"{large[name]:.3f}", f"{large[name] / usual[name]:.1f}x"] for name in usual]
    print_table("Commands, seconds", ["Command", f"{DEVICES:,} devices", f"{10 * DEVICES:,}", "Ratio"], rows)
    return all(large[name] < max(_WORST * usual[name], _NOTICEABLE) for name in usual)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        if not compare(Path(temporary)):
            sys.exit("Failed: a command is worse than linear.")
