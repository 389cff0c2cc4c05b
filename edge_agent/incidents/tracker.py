"""Gathers suspect flows into cases, and makes a case an incident once its evidence passes the threshold.

A case belongs to a source device or, when many sources act at once, to their victim.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from calibration.score import DOUBTFUL, EVIDENCE_POWER, EVIDENCE_SECONDS
from edge_agent.features.catalog import BURST_SECONDS, FEATURES, MEASURE_NAMES
from edge_agent.features.keys import KeySet
from edge_agent.features.services import hashed
from edge_agent.incidents.bursts import ANYONE, Burst, bursts_of
from edge_agent.inference.scorer import Scored

MAX_CASES = 4096  # past this the weakest ones that aren't incidents are forgotten
MAX_INCIDENTS = 256  # past this, further sources share one incident
FIRST_UPDATE_SECONDS, UPDATE_SECONDS = 10.0, 60.0
_MOST_TOPICS = 6
_PORTS = MEASURE_NAMES.index("ports_contacted")
_NEW_CHANNEL = FEATURES.index("new_channel")
_QUIET_DENSE, _QUIET_SPARSE, _DENSE_FLOWS = 600.0, 7200.0, 20

State = Literal["open", "update", "close"]


@dataclass
class Case:
    id: int
    start: float
    end: float
    last: float  # traffic time of its latest flows
    has_many_sources: bool
    is_stranger: bool
    source: int
    key: int
    target: int = 0
    service: int = 0
    flows: int = 0
    energy: float = 0.0
    peak: float = 0.0
    longest_pause: float = 0.0
    # Its strangest flow, as an OBSERVATION of one row, and its largest errors.
    example: np.ndarray | None = None
    example_errors: dict[str, float] = field(default_factory=dict)
    example_score: float = 0.0
    sequence: int = -1  # of its latest alert
    told_at: float = 0.0
    told_flows: int = 0
    topics: tuple[int, ...] = ()  # that its alerts have named
    has_news: bool = False

    @property
    def is_incident(self) -> bool:
        return self.sequence >= 0

    @property
    def patience(self) -> float:
        """The silence that ends it. A rare beacon needs a long one, or each call home would be a new incident."""
        if self.flows < _DENSE_FLOWS:
            return _QUIET_SPARSE
        return min(max(_QUIET_DENSE, 3 * self.longest_pause), _QUIET_SPARSE)


@dataclass(frozen=True)
class Change:
    state: State
    time: float
    case: Case  # a snapshot


class Tracker:
    def __init__(self, threshold: float, cases: Sequence[Case] = ()) -> None:
        self.threshold = threshold
        self.cases = {case.key: case for case in cases}
        self.ended: list[Case] = []  # for the caller to empty
        self._by_target = {case.target: case.key for case in cases}
        self._open_count = len(self.incidents)
        self._changes: list[Change] = []
        self._aimed_flood_at = -math.inf

    @property
    def incidents(self) -> list[Case]:
        return [case for case in self.cases.values() if case.is_incident]

    def add(self, scored: Scored, muted: np.ndarray | None = None) -> np.ndarray:
        """The id of each flow's case, or 0."""
        ids = np.zeros(len(scored.scores), np.uint64)
        is_wanted = self._is_candidate(scored)
        rows = np.flatnonzero(is_wanted if muted is None else is_wanted & ~muted)
        if len(rows):
            order, sizes, bursts = bursts_of(scored, rows)
            burst_ids = np.zeros(len(sizes), np.uint64)
            for number, burst in bursts:
                if case := self._case_for(burst) if burst.energy else self._case_to_follow(burst):
                    self._count(case, burst, scored)
                    burst_ids[number] = case.id
            ids[order] = np.repeat(burst_ids, sizes)
        return ids

    def _is_candidate(self, scored: Scored) -> np.ndarray:
        """Doubtful flows, and any new channel of a host that is in a case."""
        features, is_doubtful = scored.features, scored.scores > DOUBTFUL
        if not self.cases and not is_doubtful.any():
            return is_doubtful
        known = np.array([*self.cases, *self._by_target], np.uint64)
        involved = KeySet(np.concatenate([known, features.sources[is_doubtful], features.peers[is_doubtful]]))
        is_new = ~is_doubtful & (features.values[:, _NEW_CHANNEL] > 0)
        is_new[is_new] = involved.find(features.sources[is_new]) >= 0
        return is_doubtful | is_new

    def changes(self, now: float) -> list[Change]:
        """Ends the cases that have been quiet long enough by `now`, and returns all changes since the last call."""
        for key in [key for key, case in self.cases.items() if abs(now - case.last) > case.patience]:
            self._end(key, now)
        for case in self.cases.values():
            self._tell_news(case, now)
        changes, self._changes = self._changes, []
        return changes

    def end_all(self, now: float) -> None:
        for key in list(self.cases):
            self._end(key, now)

    def end_case(self, case_id: int, now: float) -> None:
        for key in [key for key, case in self.cases.items() if case.id == case_id]:
            self._end(key, now)

    def dismiss_undecided(self) -> None:
        for case in [case for case in self.cases.values() if not case.is_incident]:
            self._end(case.key, case.last)

    def shift_clock(self, seconds: float) -> None:
        """Follows a step of the system clock, which is neither a silence nor an end."""
        for case in self.cases.values():
            case.last, case.told_at = case.last + seconds, case.told_at + seconds
            case.start, case.end = case.start + seconds, case.end + seconds

    def _live(self, key: int | None, now: float) -> Case | None:
        case = None if key is None else self.cases.get(key)
        if key is not None and case is not None and abs(now - case.last) > case.patience:
            self._end(key, now)
            return None
        return case

    def _under_way_against(self, host: int, now: float) -> Case | None:
        case = self._live(self._by_target.get(host), now)
        return case if case and abs(now - case.last) < UPDATE_SECONDS else None

    def _answered(self, burst: Burst) -> Case | None:
        """The incident that the burst is a victim's answer to."""
        if (case := self._live(burst.peer, burst.time)) and case.is_incident and case.target == burst.source:
            return case
        case = self._under_way_against(burst.source, burst.time)
        return case if case and case.is_incident and case.has_many_sources and burst.is_lost else None

    def _case_for(self, burst: Burst) -> Case | None:
        case = self._live(burst.key, burst.time)
        if case and case.is_incident:
            return case
        if answered := self._answered(burst):
            return answered
        flood = self._under_way_against(burst.peer, burst.time)
        if flood and (burst.is_stranger or burst.is_crowd) and (flood.is_stranger or flood.has_many_sources):
            flood.has_many_sources |= flood.source != burst.source
            return flood
        is_straggler = burst.is_one_of_many and burst.flows == 1
        if is_straggler and burst.key != ANYONE and abs(burst.time - self._aimed_flood_at) < BURST_SECONDS:
            return None  # its only strangeness is a crowd that is after someone else
        if is_straggler or self._open_count >= MAX_INCIDENTS:
            burst = burst._replace(key=ANYONE, is_crowd=True)
            return self._live(ANYONE, burst.time) or self._begin(burst)
        if case and case.target != burst.peer and burst.energy > 20 * _faded(case, burst.time):
            self._end(case.key, burst.time)  # what came before is no part of this
            case = None
        return case or self._begin(burst)

    def _case_to_follow(self, burst: Burst) -> Case | None:
        """Flows that are no evidence themselves belong to a case only if they're between the same two hosts."""
        is_doubtful, case = burst.score > DOUBTFUL, self._live(burst.key, burst.time)
        if case and case.target == burst.peer and (is_doubtful or case.service == burst.service):
            return case
        if (is_doubtful or burst.is_lost) and (answered := self._answered(burst)):
            return answered
        return self._begin(burst) if is_doubtful and not case else None

    def _begin(self, burst: Burst) -> Case:
        if len(self.cases) >= MAX_CASES:
            waiting = sorted((case.energy, key) for key, case in self.cases.items() if not case.is_incident)
            for _, weak in waiting[: MAX_CASES // 4]:
                self._end(weak, burst.time)
        digest = int(hashed(np.array([burst.key], np.uint64), int(burst.start * 1e6) % 2**63)[0])
        case_id = digest >> 3 | 0xA << 60  # starts with a letter, so that no spreadsheet takes it for a number
        case = Case(
            case_id, burst.start, burst.end, burst.time, burst.is_crowd, burst.is_stranger, burst.source, burst.key
        )
        self.cases[burst.key] = case
        return case

    def _count(self, case: Case, burst: Burst, scored: Scored) -> None:
        now, row, score = burst.time, burst.row, burst.score
        if case.has_many_sources and case.key != ANYONE and burst.is_one_of_many:
            self._aimed_flood_at = now
        self._tell_news(case, now)
        case.energy = _faded(case, now) + burst.energy
        case.peak = max(case.peak, case.energy ** (1 / EVIDENCE_POWER))
        case.longest_pause = max(case.longest_pause, abs(now - case.last))
        case.flows, case.last = case.flows + burst.flows, now
        case.start, case.end = min(case.start, burst.start), max(case.end, burst.end)
        if burst.source != case.target or case.example is None:  # not just a victim's answer
            is_new_topic = (
                case.is_incident
                and score > self.threshold
                and len(case.topics) < _MOST_TOPICS
                and _topic(scored.seen[row]) not in case.topics
            )
            if score >= case.example_score or (is_new_topic and not case.has_news):
                self._quote(case, scored, row)
            case.has_news |= is_new_topic
        if case.is_incident:
            case.has_news |= case.flows >= 10 * case.told_flows
        elif case.peak > self.threshold:
            self._open_count += 1
            self._tell("open", case, now)

    def _quote(self, case: Case, scored: Scored, row: int) -> None:
        errors = scored.errors[row].tolist()
        least = max(errors) / 5
        case.example, case.example_score = scored.seen.take([row]), float(scored.scores[row])
        case.example_errors = {name: error for name, error in zip(scored.names, errors, strict=True) if error >= least}
        if self._by_target.get(case.target) == case.key:
            del self._by_target[case.target]
        case.target, case.service = int(scored.features.peers[row]), int(scored.seen["service"][row])
        self._by_target[case.target] = case.key

    def _tell_news(self, case: Case, now: float) -> None:
        # An incident opens on its first flows, so the first update comes soon, with the fuller picture.
        wait = UPDATE_SECONDS if case.sequence else FIRST_UPDATE_SECONDS
        if case.has_news and abs(now - case.told_at) >= wait:
            self._tell("update", case, min(now, max(case.told_at + wait, case.last)))

    def _tell(self, state: State, case: Case, now: float) -> None:
        assert case.example is not None
        case.sequence, case.told_at, case.told_flows, case.has_news = case.sequence + 1, now, case.flows, False
        case.topics = tuple({*case.topics, _topic(case.example[0])})
        self._changes.append(Change(state, now, replace(case)))

    def _end(self, key: int, now: float) -> None:
        case = self.cases.pop(key)
        if self._by_target.get(case.target) == key:
            del self._by_target[case.target]
        if case.is_incident:
            self._tell_news(case, now)
            self._open_count -= 1
            self._tell("close", case, min(now, case.last + case.patience))
        self.ended.append(case)


def _topic(seen: np.void) -> int:
    """What a flow is about: its service, or 0 for all of a port scan's."""
    return 0 if seen["measures"][_PORTS] > math.log(10) else int(seen["service"])


def _faded(case: Case, now: float) -> float:
    return case.energy * math.exp(-abs(now - case.last) / EVIDENCE_SECONDS)
