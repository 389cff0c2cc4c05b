"""Runs a story through the self-taught engine, and traces each incident to what caused its flows."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import datetime
from ipaddress import IPv4Address

import numpy as np

from benchmarks.seasons.site import HOUR
from benchmarks.seasons.story import Staged, Story
from benchmarks.seasons.wire import START
from edge_agent.engine import Engine, Policy
from edge_agent.events import TIME_FORMAT, Event
from edge_agent.files import PACKAGED_MODEL
from edge_agent.incidents.alerts import Origin
from edge_agent.inference.backends import load_detector
from edge_agent.site.site import Site

_GRACE = HOUR  # after an attack's last flow, for its alert


def time_of(alert: Event) -> float:
    return datetime.strptime(alert["timestamp"], TIME_FORMAT).timestamp() - START


def subject_of(alert: Event) -> int:
    return int(IPv4Address(alert["incident"]["subject"]["address"]))


@dataclass
class Case:
    alerts: list[Event] = field(default_factory=list)
    flows: Counter[str] = field(default_factory=Counter)  # by cause
    opening_flows: Counter[str] = field(default_factory=Counter)  # those up to the hour of its first alert


class Outcome:
    def __init__(self, story: Story) -> None:
        self.story, self.flows = story, 0
        self.device_events: Counter[str] = Counter()
        self._planned = {job.name for job in story.jobs} | {attack.cause for attack in story.attacks}
        self._cases: dict[int, Case] = defaultdict(Case)
        self._ends: dict[str, float] = {}  # of each cause's flows
        engine = Engine(load_detector(PACKAGED_MODEL, "cpu"), Policy(Origin("seasons")), Site())
        for flows, labels in story:
            self._play_day(engine, flows, labels)
        self._note(engine.finish(float(flows["emitted"][-1])).events)
        self.threshold = engine.threshold
        cases = [case for case in self._cases.values() if case.alerts]
        self.incidents = sorted(cases, key=lambda case: time_of(case.alerts[0]))

    def cause_of(self, case: Case) -> str | None:
        """The job or attack that opened it. None for a false alert, whatever joined it later."""
        return next((cause for cause, _ in case.opening_flows.most_common() if cause in self._planned), None)

    def caused_by(self, cause: str | None) -> list[Case]:
        return [case for case in self.incidents if self.cause_of(case) == cause]

    def catch(self, attack: Staged) -> Event | None:
        """The first alert in time that names the right device, of an incident that holds flows of the attack."""
        alerts = [
            alert
            for case in self.incidents
            if attack.cause in case.flows
            for alert in case.alerts
            if alert["incident"]["state"] != "close"
            and subject_of(alert) == attack.address
            and attack.start <= time_of(alert) <= self._ends[attack.cause] + _GRACE
        ]
        return min(alerts, key=time_of, default=None)

    def _play_day(self, engine: Engine, flows: np.ndarray, labels: np.ndarray) -> None:
        names, by_start = [*self.story.wire.causes], np.argsort(flows["start"])
        starts = flows["start"][by_start]
        self.flows += len(flows)
        self._ends |= {names[label]: flows["emitted"][labels == label][-1] - START for label in np.unique(labels)}
        for hour in np.split(flows, np.flatnonzero(np.diff(flows["emitted"] // HOUR)) + 1):
            step = engine.step(hour, float(hour["emitted"][-1]))
            rows = np.flatnonzero(step.cases)
            causes = labels[by_start[np.searchsorted(starts, step.seen["flow"]["start"][rows])]]
            for (number, label), count in Counter(zip(step.cases[rows].tolist(), causes.tolist(), strict=True)).items():
                case = self._cases[number]
                case.flows[names[label]] += count
                if not case.alerts:
                    case.opening_flows[names[label]] += count
            self._note(step.events)

    def _note(self, events: list[Event]) -> None:
        for event in events:
            if "incident" in event:
                self._cases[int(event["incident"]["id"], 16)].alerts.append(event)
            elif "device" in event:
                self.device_events[event["device"]["state"]] += 1
