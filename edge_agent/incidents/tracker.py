"""Gathers suspect flows into cases, and makes a case an incident once its evidence passes the threshold.

A case belongs to a source device or, when many sources act at once, to their victim. The work is per source and
second of traffic, so a flood costs little more than a single flow.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from calibration.score import EVIDENCE_POWER, EVIDENCE_SECONDS, SUSPECT
from edge_agent.features.catalog import MEASURE_NAMES
from edge_agent.features.services import hashed
from edge_agent.inference.scorer import Scored

MAX_CASES = 4096  # past this the weakest ones that aren't incidents are forgotten
MAX_INCIDENTS = 256  # past this, further sources share one incident
CROWD = 4  # this many suspect sources against one host in a second are one attack
MOB = 32  # and so are this many unknown sources in a second, whoever they talk to
FIRST_UPDATE_SECONDS, UPDATE_SECONDS = 10.0, 60.0
_MOST_TOPICS = 6
_PORTS = MEASURE_NAMES.index("ports_contacted")
_ANYONE = 0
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

    @property
    def incidents(self) -> list[Case]:
        return [case for case in self.cases.values() if case.is_incident]

    def add(self, scored: Scored, muted: np.ndarray | None = None) -> np.ndarray:
        """The id of each flow's case, or 0."""
        ids = np.zeros(len(scored.scores), np.uint64)
        is_suspect = scored.scores > SUSPECT
        suspects = np.flatnonzero(is_suspect if muted is None else is_suspect & ~muted)
        if not len(suspects):
            return ids
        flows, scores = scored.seen["flow"], scored.scores[suspects].astype(np.float64)
        seconds = flows["emitted"][suspects]
        ticks = np.cumsum(np.r_[0, seconds[1:] != seconds[:-1]])
        keys, is_crowd = _keys(scored, suspects, ticks)
        order = np.lexsort((scores, keys, ticks))
        starts = np.flatnonzero(np.r_[True, (np.diff(ticks[order]) != 0) | (np.diff(keys[order]) != 0)])
        sizes = np.diff(starts, append=len(order))
        strangest, rows = order[starts + sizes - 1], suspects[order]
        energies = np.add.reduceat(scores[order] ** EVIDENCE_POWER, starts)
        first, last = np.minimum.reduceat(flows["start"][rows], starts), np.maximum.reduceat(flows["end"][rows], starts)
        group_ids = np.zeros(len(starts), np.uint64)
        # The strongest of each second goes first, so that its victims' answers find its incident open.
        for group in np.lexsort((-energies, ticks[strangest])).tolist():
            at = strangest[group]
            row, now, energy = int(suspects[at]), float(seconds[at]), float(energies[group])
            case = self._case_for(int(keys[at]), bool(is_crowd[at]), scored, row, now, energy)
            case.start, case.end = min(case.start, float(first[group])), max(case.end, float(last[group]))
            self._count(case, scored, row, now, energy, int(sizes[group]))
            group_ids[group] = case.id
        ids[rows] = np.repeat(group_ids, sizes)
        return ids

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

    def shift_clock(self, seconds: float) -> None:
        """Follows a step of the system clock, which is neither a silence nor an end."""
        for case in self.cases.values():
            case.last, case.told_at = case.last + seconds, case.told_at + seconds

    def _live(self, key: int | None, now: float) -> Case | None:
        case = None if key is None else self.cases.get(key)
        if key is not None and case is not None and abs(now - case.last) > case.patience:
            self._end(key, now)
            return None
        return case

    def _related(self, source: int, peer: int, is_stranger: bool, now: float) -> Iterator[Case]:
        """Incidents of others that a flow is part of."""
        if (case := self._live(peer, now)) and case.is_incident and case.target == source:
            yield case  # a victim answers its attacker
        for end in (peer, source):
            case = self._live(self._by_target.get(end), now)
            if case and case.target == end and abs(now - case.last) < UPDATE_SECONDS:
                if end == peer and is_stranger and (case.is_stranger or case.has_many_sources):
                    case.has_many_sources = case.has_many_sources or case.source != source
                    yield case  # one more forged source
                elif end == source and case.has_many_sources and case.is_incident:
                    yield case  # the victim answers the forged sources

    def _case_for(self, key: int, is_crowd: bool, scored: Scored, row: int, now: float, energy: float) -> Case:
        source, peer = int(scored.features.sources[row]), int(scored.features.peers[row])
        is_stranger = bool(scored.features.devices[row] < 0)
        case = self._live(key, now)
        if case and case.is_incident:
            return case
        if related := next(self._related(source, peer, is_stranger or is_crowd, now), None):
            return related
        if self._open_count >= MAX_INCIDENTS:
            key, is_crowd, case = _ANYONE, True, self._live(_ANYONE, now)
        if case and not case.is_incident and energy > 20 * _faded(case, now):
            self._end(key, now)  # what came before is no part of this
        elif case:
            return case
        if len(self.cases) >= MAX_CASES:
            waiting = sorted((case.energy, key) for key, case in self.cases.items() if not case.is_incident)
            for _, weak in waiting[: MAX_CASES // 4]:
                self._end(weak, now)
        digest = int(hashed(np.array([key], np.uint64), int(abs(now) * 1000))[0])
        case_id = digest >> 3 | 0xA << 60  # starts with a letter, so that no spreadsheet takes it for a number
        self.cases[key] = Case(case_id, math.inf, -math.inf, now, is_crowd, is_stranger, source, key)
        return self.cases[key]

    def _count(self, case: Case, scored: Scored, row: int, now: float, energy: float, flows: int) -> None:
        self._tell_news(case, now)
        case.energy = _faded(case, now) + energy
        case.peak = max(case.peak, case.energy ** (1 / EVIDENCE_POWER))
        case.longest_pause = max(case.longest_pause, abs(now - case.last))
        case.flows, case.last = case.flows + flows, now
        score = float(scored.scores[row])
        if int(scored.features.sources[row]) != case.target or case.example is None:  # not just a victim's answer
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
        case.target = int(scored.features.peers[row])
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


def _keys(scored: Scored, suspects: np.ndarray, ticks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Whose case each suspect flow belongs to, and whether that's a victim's."""
    sources, peers = scored.features.sources[suspects], scored.features.peers[suspects]
    is_crowd = (_distinct(sources, hashed(peers, ticks)) >= CROWD) & ~scored.seen["to_group"][suspects]
    # A scanner's own flows stay its own, even where they meet a crowd.
    is_crowd &= _distinct(peers, hashed(sources, ticks)) < CROWD
    keys = np.where(is_crowd, hashed(peers, 1), sources)
    is_loner = (scored.features.devices[suspects] < 0) & ~is_crowd
    is_mob = is_loner & (_distinct(sources * is_loner, ticks) >= MOB)
    return np.where(is_mob, np.uint64(_ANYONE), keys), is_crowd | is_mob


def _distinct(members: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """For each row, how many different members its group has."""
    group = np.unique(groups, return_inverse=True)[1]
    first = np.unique(hashed(members, group), return_index=True)[1]
    return np.bincount(group[first])[group]
