"""Traffic in, events out. It does no I/O and is handed the time, so a file and a live link give the same events."""

import heapq
import logging
import math
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from dataclasses import dataclass, field
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from calibration.score import SUSPECT
from edge_agent.detectors.carriers import Carriers
from edge_agent.detectors.creep import Creep, former_highs, record_rises
from edge_agent.detectors.flows import FlowDetector
from edge_agent.detectors.throngs import spoken_for, throngs_in
from edge_agent.errors import UserError
from edge_agent.events import Event
from edge_agent.features.activity import OBSERVATION, Activity
from edge_agent.flows.record import joined
from edge_agent.habits.baseline import Baseline, watched
from edge_agent.habits.table import tally
from edge_agent.incidents.alerts import Origin
from edge_agent.incidents.finding import Finding
from edge_agent.incidents.incident import Incident
from edge_agent.incidents.mute import Rule, muted
from edge_agent.incidents.tracker import EXCUSED, Tracker
from edge_agent.inference.scorer import Detector, Scorer
from edge_agent.inside import Found, Inside
from edge_agent.inventory.events import device_events
from edge_agent.inventory.names import learn_names, topics_of
from edge_agent.inventory.networks import Network
from edge_agent.pieces import FLOWS_AT_ONCE, count_before
from edge_agent.protocols.record import NO_OPERATIONS
from edge_agent.site.examples import draw_windows, fitted_heads
from edge_agent.site.learning import forget, in_floods, learn, looks_hostile, quarantine, vacancies
from edge_agent.site.sensitivity import Sensitivity, episodes_of, remembered
from edge_agent.site.site import MIN_FLOWS, Schedule, Site

log = logging.getLogger(__name__)

_MOST_LOGGED = 10


@dataclass(frozen=True)
class Policy:
    """What the operator has chosen."""

    origin: Origin
    false_alerts_per_day: float = 1.0
    mute: Sequence[Rule] = ()
    schedule: Schedule = field(default_factory=Schedule)
    home: Sequence[Network] = ()
    trust: Literal["none", "most", "all"] = "none"  # how much of the traffic the operator says is normal


class Step(NamedTuple):
    """The flows that have been judged, with each one's score and case, and the events that came of it."""

    seen: np.ndarray
    scores: np.ndarray
    cases: np.ndarray
    events: list[Event]


Judged = tuple[np.ndarray, np.ndarray, np.ndarray]
_NOTHING: Judged = np.zeros(0, OBSERVATION), np.zeros(0, np.float32), np.zeros(0, np.uint64)


class Engine:
    def __init__(self, detector: Detector, policy: Policy, site: Site, incidents: Iterable[Incident] = ()) -> None:
        self.policy = policy
        self.tracker = Tracker(policy.origin, self._bar, incidents)
        self.activity = Activity(inventory=site.inventory)
        self._carriers = Carriers()
        self._scorer: Scorer | None = None
        self._creep: Creep | None = None
        self._clock: float | None = None
        self._early: list[tuple[np.ndarray, np.ndarray]] = []  # flows from before the first fit, and their ages
        self.use(detector, site)

    @property
    def is_watching(self) -> bool:
        return self.site.fitted_at is not None

    @property
    def is_lenient(self) -> bool:
        """A busy site has K windows within seconds, long before most of its habits have shown."""
        is_first_hour = (self.site.fitted_at or 0.0) < self.policy.schedule.first_seconds
        return self.policy.trust != "none" or (is_first_hour and not self.site.is_calibrated)

    @property
    def threshold(self) -> float:
        return self.detector.scoring.bar or self._sensitivity.threshold

    @property
    def progress(self) -> float:
        return self.site.progress(self.policy.schedule, self.detector.layout.steps)

    @property
    def passing_attacks(self) -> list[Incident]:
        """Of a calibration. What looks like an attack, but goes on for most of the time, is a habit."""
        return [
            each for each in self.tracker.register if each.is_reported and each.end - each.start < self.site.age / 2
        ]

    def use(self, detector: Detector, site: Site) -> None:
        """Takes effect from the next flow. Incidents carry on."""
        self.detector, self.site, self.activity.inventory = detector, site, site.inventory
        site.inventory.configure(self.policy.home, self.policy.schedule.refine_seconds)
        self._early = []
        self._baseline: Baseline | None = None
        # The devices that are met before this time, in the first learning, aren't announced one by one.
        is_acquainted = site.is_calibrated or site.age >= self.policy.schedule.first_seconds
        self._acquainted_at = -math.inf if is_acquainted else math.inf
        self._arm()

    def step(
        self,
        flows: np.ndarray,
        now: float,
        operations: np.ndarray = NO_OPERATIONS,
        thin: Callable[[np.ndarray], np.ndarray] | None = None,
    ) -> Step:
        """`thin` picks the OBSERVATIONs to judge. Flows from before the first fit are judged once it is made."""
        topics = topics_of(operations)
        learn_names(self.site.inventory.names, operations, topics)
        seen = self.activity.observe(flows)
        judged = list(self._judged(thin(seen) if thin else seen, operations, topics))
        return self._outcome(judged, now, device_events(self.site.inventory, self.policy.origin, self._acquainted_at))

    def step_observed(self, seen: np.ndarray, now: float) -> Step:
        """For flows that were measured elsewhere, as among others that aren't to be judged."""
        return self._outcome(list(self._judged(seen, NO_OPERATIONS, topics_of(NO_OPERATIONS))), now, [])

    def finish(self, now: float) -> Step:
        """Makes do with the traffic that there was, and ends all incidents."""
        judged = list(self._refit()) if self._early else []
        self.tracker.finish(now)
        return self._outcome(judged, now, [])

    def calibrate(self) -> Site:
        """Ends a calibration."""
        if not self.is_watching:
            list(self._refit())
        if passing := self.passing_attacks:
            log.info("Left out %d flows that look like an attack:", sum(each.flows for each in passing))
        for incident in passing[:_MOST_LOGGED]:
            log.info("  %s", self.policy.origin.alert(incident, "close", incident.last)["alert"]["signature"])
        list(self._refit({each.id for each in passing}))
        for habits in (self.site.habits, self.site.operations):
            habits.keep(habits.all["count"] > 0)
            habits.all["is_pinned"] = True
        self.site.is_calibrated = True
        if len(self.site.operations):
            self.site.operations_since = -math.inf
        return self.site

    def _refit(self, refused: Set[int] | None = None) -> Iterator[Judged]:
        """`refused` is the last word on which cases aren't learned."""
        site = self.site
        if site.flows < MIN_FLOWS:
            raise UserError(f"calibration needs at least {MIN_FLOWS} flows and got {site.flows}; give it more traffic")
        newest = site.age - quarantine(site.age)
        # What was tolerated as part of the first learning mustn't be reported the moment that ends.
        is_amnesty = self.is_lenient and self.policy.trust == "none" and site.age >= self.policy.schedule.first_seconds
        longest = 0.0 if is_amnesty or refused is not None else quarantine(site.age)
        self.tracker.dismiss(lambda suspicion: abs((self._clock or 0.0) - suspicion.start) >= longest)
        dismissed = episodes_of(self.tracker.take_episodes(), site.age, self.threshold)
        site.episodes = remembered(np.concatenate([site.episodes, dismissed]), site.age)
        waiting = {incident.id for incident in self.tracker.register if refused is None}
        if refused is None:
            refused = {each.id for each in self.tracker.register if each.is_reported and self.policy.trust == "none"}
        is_hostile = False if self.is_watching or self.policy.trust == "all" else looks_hostile(site.habits)
        learn(site.habits, refused, waiting, math.inf if self.is_lenient else newest, is_hostile)
        learn(site.operations, refused, waiting, newest if self._inside.is_judging else math.inf)
        forget(site)
        since, site.fitted_at, site.heads = site.age - (site.fitted_at or 0.0), site.age, None
        self._arm(since)
        early, self._early = self._early, []
        if early:
            seen, ages = (joined([*column]) for column in zip(*early, strict=True))
            yield self._judge(seen, ages, iter(()))

    def _arm(self, since: float = 0.0) -> None:
        """Builds what judges flows until the next refit."""
        site, schedule = self.site, self.policy.schedule
        self._sensitivity = Sensitivity(site.episodes, site.fitted_at or 0.0, self.policy.false_alerts_per_day)
        self.tracker.suspect = self.detector.scoring.bar or min(SUSPECT, self.threshold / 2)
        self._inside = Inside(site, schedule, self.policy.mute, self._carriers, self.is_lenient)
        if site.fitted_at is None:
            return
        habits = site.habits.all
        self._scorer = self._creep = None  # their memory is needed for the next, as is the baseline's
        former, self._baseline = former_highs(habits, self._baseline) if self._baseline else None, None
        self._baseline = baseline = Baseline(habits, site.fitted_at)
        if former is not None:
            record_rises(habits, former, baseline, since, site.fitted_at - since - schedule.refine_seconds)
        if site.heads is None or site.graph_hash != self.detector.graph_hash:
            if site.heads is not None:
                log.info("The profile was made for another model; refitting its heads.")
            site.heads, site.graph_hash = (
                fitted_heads(self.detector, site.windows[: schedule.windows]),
                self.detector.graph_hash,
            )
        self._scorer = Scorer(self.detector, baseline, site.heads if schedule.windows else None)
        self._creep = Creep(habits, baseline)
        self._is_settled = site.fitted_at >= schedule.refine_seconds or site.is_calibrated

    def _bar(self, finding: Finding) -> float:
        if self.policy.trust == "all" or (self.is_lenient and not finding.is_blatant):
            return math.inf
        return self.detector.scoring.bar or self._sensitivity.bar(finding)

    def _judged(self, seen: np.ndarray, operations: np.ndarray, topics: np.ndarray) -> Iterator[Judged]:
        site = self.site
        while len(seen):
            seconds = seen["flow"]["emitted"][:FLOWS_AT_ONCE]
            ages = site.age + watched(seconds, self._clock)
            count = site.flows_until_fit(ages, self.policy.schedule, self.detector.layout.steps)
            is_due, ages = count <= len(ages), ages[:count]
            if self._acquainted_at == math.inf and ages[-1] >= self.policy.schedule.first_seconds:
                self._acquainted_at = seconds[np.searchsorted(ages, self.policy.schedule.first_seconds)]
            part, seen = seen[: len(ages)], seen[len(ages) :]
            site.age, site.flows, self._clock = float(ages[-1]), site.flows + len(part), float(seconds[len(ages) - 1])
            before = count_before(operations, self._clock) if len(seen) or is_due else len(operations)
            inside = self._inside.found(operations[:before], topics[:before], self._clock)
            operations, topics = operations[before:], topics[before:]
            if self.is_watching:
                judged = self._judge(part, ages, inside)
                is_own_judge = self.policy.trust == "none"  # in a calibration, a lasting crowd is a habit
                is_forged = in_floods(judged[2], self.tracker.register.incidents) & is_own_judge
                tally(site.habits, part, ages, judged[2], is_forged)
                yield judged
            else:
                self._track(inside)
                tally(site.habits, part, ages)
                self._early.append((part, ages))
            if is_due:
                yield from self._refit()
        if len(operations):
            self._track(self._inside.found(operations, topics, self._clock or float(operations["time"][0])))

    def _track(self, *streams: Iterable[Found]) -> None:
        for finding, mark in heapq.merge(*streams, key=lambda found: found[0].time):
            mark(self.tracker.add(finding))

    def _judge(self, seen: np.ndarray, ages: np.ndarray, inside: Iterator[Found]) -> Judged:
        assert self._baseline and self._scorer and self._creep
        site, is_muted, cases = self.site, muted(self.policy.mute, seen["flow"]), np.zeros(len(seen), np.uint64)
        throngs = [*throngs_in(seen, is_muted, self._baseline, self.tracker.register)]
        own, speakers = spoken_for(throngs, len(seen))
        scored = self._scorer.score(seen.take(own) if throngs else seen)
        # Muted flows that are strange aren't learned, so lifting the rule brings the alert back.
        cases[own[is_muted[own] & (scored.scores > SUSPECT)]] = EXCUSED
        known = self._baseline, site.inventory, self._creep, partial(vacancies, site), self._is_settled
        detector = FlowDetector(*known, self.tracker.suspect, self.tracker.register.subjects)
        found = ((finding, own[rows]) for finding, rows in detector.findings(scored, is_muted[own]))
        joining = ((throng.finding(seen), throng.rows) for throng in throngs)
        self._track(inside, _marking(cases, found), _marking(cases, joining))
        draw_windows(site, scored, ages[own], scored.features["new_channel"] == 0, self.policy.schedule.windows)
        scores = scored.scores[speakers]
        self._carriers.mark(seen["flow"], scores, cases)
        return seen, scores, cases

    def _outcome(self, judged: list[Judged], now: float, events: list[Event]) -> Step:
        self.tracker.advance(now)
        events = sorted([*events, *self.tracker.take_alerts()], key=lambda event: event["timestamp"])
        seen, scores, cases = judged[0] if len(judged) == 1 else map(joined, zip(_NOTHING, *judged, strict=True))
        return Step(seen, scores, cases, events)


def _marking(cases: np.ndarray, findings: Iterable[tuple[Finding, np.ndarray]]) -> Iterator[Found]:
    return ((finding, partial(cases.put, rows)) for finding, rows in findings)
