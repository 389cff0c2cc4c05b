"""What a restart must not lose: the learning so far, the timeline and the open incidents.

Writes are spaced out as things settle, to spare flash.
"""

import logging
from pathlib import Path

import numpy as np

from edge_agent.events import Event
from edge_agent.features.activity import OBSERVATION
from edge_agent.flows.record import widened
from edge_agent.incidents.alerts import incident_name
from edge_agent.incidents.tracker import Case, Tracker
from edge_agent.live.tap import Clock
from edge_agent.site.archive import DamagedError, read_archive, write_archive
from edge_agent.site.folder import StateFolder
from edge_agent.site.journal import Entry, Journal
from edge_agent.site.learner import Learner, Schedule
from edge_agent.site.overview import Timeline
from edge_agent.site.sample import NOTE, Sample

log = logging.getLogger(__name__)

TIMELINE_SECONDS = 30 * 86400.0
_SOONEST_SAVE, _LATEST_SAVE = 5.0, 3600.0
_MOST_UNSAVED = 300
_MOST_UNDECIDED = 20_000  # flows kept of cases that may yet become incidents


def read_progress(path: Path, schedule: Schedule, steps: int, has_profile: bool = True) -> tuple[Learner, Timeline]:
    if path.exists():
        try:
            with read_archive(path) as (header, arrays):
                learner = Learner(schedule, steps)
                if has_profile or not header["has_profile"]:  # if the profile is lost, learning starts over
                    fresh = Sample(widened(arrays["seen"], OBSERVATION), arrays["notes"].astype(NOTE))
                    learner = Learner(schedule, steps, header["age"], fresh)
                    learner.flagged = set(header["flagged"])
                return learner, Timeline(arrays["timeline"], header["timeline_width"])
        except DamagedError:
            log.warning("%s is damaged, so the flows since the last refit are lost; the profile isn't.", path)
    return Learner(schedule, steps), Timeline()


class Memory:
    def __init__(self, state: StateFolder, schedule: Schedule, steps: int, has_profile: bool, clock: Clock) -> None:
        self._state, self._journal, self._clock = state, Journal(state.incidents), clock
        self.learner, self.timeline = read_progress(state.progress, schedule, steps, has_profile)
        self._open = {entry.case.id: entry for entry in self._journal.entries("open")}
        self.learner.flagged |= set(self._open)
        self._unsaved: dict[int, Entry] = {}
        self._undecided = Sample(limit=_MOST_UNDECIDED)
        self._saved_at, self._saved_age = clock.monotonic(), self.learner.age

    @property
    def open_cases(self) -> list[Case]:
        return [entry.case for entry in self._open.values()]

    def note(self, seen: np.ndarray, scores: np.ndarray, cases: np.ndarray, alerts: list[tuple[Case, Event]]) -> None:
        for case, alert in alerts:
            if case.id not in self._open:
                earlier, notes = self._undecided.arrays()
                self._open[case.id] = Entry(case)
                self._open[case.id].flows.add(earlier.compress(notes["case"] == case.id))
            entry = self._unsaved[case.id] = self._open[case.id]
            entry.case = case
            entry.alerts.append(alert)
        if len(seen):
            self.timeline.add(seen["flow"]["end"], scores)
            self._keep_flows(seen, cases)
        for case, alert in alerts:
            if alert["incident"]["state"] == "close":
                del self._open[case.id]
        for case_id in [*self._unsaved][:-_MOST_UNSAVED]:
            log.warning("Incident %s was announced but never stored, because the disk fails.", incident_name(case_id))
            del self._unsaved[case_id]

    def _keep_flows(self, seen: np.ndarray, cases: np.ndarray) -> None:
        is_undecided = cases != 0
        for case_id, entry in self._open.items() if is_undecided.any() else ():
            rows = np.flatnonzero(cases == case_id)
            is_undecided[rows] = False
            entry.flows.add(seen.take(rows[:: len(rows) // 2000 + 1]))
        notes = np.zeros(np.count_nonzero(is_undecided), NOTE)
        notes["case"] = cases[is_undecided]
        self._undecided.add(seen.compress(is_undecided), notes)

    def save_incidents(self, tracker: Tracker, is_final: bool = False) -> None:
        """Those with a new alert at once, and growing ones each time that they're a quarter older."""
        now = self._clock.monotonic()
        for case in tracker.incidents:
            entry = self._open.get(case.id)
            if entry and (case.flows, case.last) != entry.saved:
                wait = min(max((case.end - case.start) / 4, 2.0), _LATEST_SAVE)
                if is_final or now - entry.saved_at >= wait:
                    entry.case, self._unsaved[case.id] = case, entry
        for case_id, entry in list(self._unsaved.items()):
            self._journal.save(entry)
            entry.saved, entry.saved_at = (entry.case.flows, entry.case.last), now
            del self._unsaved[case_id]

    def hasten(self) -> None:
        """Makes the progress due, as when a refit has taken its flows."""
        self._saved_at = self._saved_age = -np.inf

    def save_progress(self) -> None:
        learner, now = self.learner, self._clock.monotonic()
        wait = min(max(learner.age / 10, _SOONEST_SAVE), _LATEST_SAVE)
        if now - self._saved_at >= wait and learner.age != self._saved_age:
            self.timeline.forget(self._clock.time(), TIMELINE_SECONDS)
            seen, notes = learner.fresh.arrays()
            header = {
                "age": learner.age,
                "flagged": [*learner.flagged],
                "timeline_width": self.timeline.width,
                "has_profile": self._state.profile.exists(),
            }
            write_archive(self._state.progress, header, seen=seen, notes=notes, timeline=self.timeline.points)
            self._saved_at, self._saved_age = now, learner.age
