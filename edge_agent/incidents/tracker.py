"""Gathers findings into incidents, and says when each is to be told. It knows nothing of protocols or features."""

import heapq
import math
from collections.abc import Callable, Iterable
from hashlib import blake2b

from calibration.score import SUSPECT
from edge_agent.events import Event
from edge_agent.incidents.alerts import Origin
from edge_agent.incidents.finding import Finding
from edge_agent.incidents.incident import DAY, MOST_COUNTED, TRANSITIONS, Incident, Trigger
from edge_agent.incidents.kinds import HOST_SWEEP, INTERNET_PROBES, SCANS
from edge_agent.incidents.register import MOST_NAMED, Register

MAX_SUSPECTED = 4096  # past this the weakest are dismissed
MAX_REPORTED = 2000  # past this those that have been quiet longest are forgotten
MAX_OPENINGS = 64  # in a minute; further ones share one incident
NEWS_SECONDS = 4.0  # between an alert and the next that has something new to name
GROWTH_SECONDS = 10.0  # before the first update that only gives the fuller picture; each further one waits longer
_PAUSE_SECONDS = 600.0
_BLATANT_TARGETS = 20
_GROWN = math.log(10)
_OUTGROWN = math.log(4)  # an accepted behaviour
EXCUSED = 1  # in place of a case's id: not reported, and not to be learned either


class Tracker:
    def __init__(self, origin: Origin, bar: Callable[[Finding], float], incidents: Iterable[Incident] = ()) -> None:
        """`bar` is the evidence that a finding's incident must pass."""
        self._origin, self._bar, self.register = origin, bar, Register()
        self.suspect = SUSPECT  # a weaker finding is no evidence
        self._deadlines: list[tuple[float, int]] = []
        self._scheduled: dict[int, float] = {}  # each case's earliest entry among the deadlines
        self._alerts: list[Event] = []
        self._episodes: list[Incident] = []
        self._changed: set[int] = set()
        self._openings: list[Incident] = []
        for incident in incidents:
            self.register.enter(incident)
            self._schedule(incident)
        self._now = max((each.last for each in self.register if each.deadline < math.inf), default=-math.inf)

    @property
    def open(self) -> list[Incident]:
        return [incident for incident in self.register if incident.state == "open"]

    def take_alerts(self) -> list[Event]:
        alerts, self._alerts = self._alerts, []
        return alerts

    def take_episodes(self) -> list[Incident]:
        """The suspicions that have been dismissed, and the incidents that have opened."""
        episodes, self._episodes = self._episodes, []
        return episodes

    def take_changed(self) -> set[int]:
        """The ids of the reported incidents that have grown, changed state or been forgotten."""
        changed, self._changed = self._changed, set()
        return changed

    def add(self, finding: Finding) -> int:
        """The id of the finding's case: an incident, or a suspicion that may become one. Otherwise 0 or EXCUSED."""
        self.advance(finding.time)
        register = self.register
        for accepted, key in register.accepted(finding):
            if not _exceeds(finding.size, accepted.behaviours[key].size, _OUTGROWN) or finding.is_probe:
                accepted.last = finding.time
                register.link(accepted, finding)
                return accepted.id
        if finding.is_one_of_many and finding.kind.rank < HOST_SWEEP.rank and register.is_flooded(finding.time):
            return EXCUSED  # its only strangeness is the crowd that it turned up in
        owner, cause = register.owner(finding), None
        if owner and (owner[0].is_reported or not (cause := register.cause_of(finding))):
            return self._repeat(*owner, finding)
        if cause := cause or register.cause_of(finding):
            if cause.state != "accepted":
                cause.count(finding._replace(strength=0.0, hosts=(), ports=(), is_blatant=False))
                self._changed.add(cause.id)
            return cause.id
        if finding.strength <= self.suspect:  # no evidence, so it can only be one more probe among many
            kin = register.kin(finding) if finding.is_first and finding.is_probe else None
            return self._widen(kin, finding) if kin and kin.kind in (*SCANS, INTERNET_PROBES) else 0
        return self._widen(register.kin(finding) or self._overflow(finding) or self._begin(finding), finding)

    def advance(self, now: float) -> None:
        if now < self._now - _PAUSE_SECONDS:  # as after a restart on a board that has no clock of its own
            self.shift_clock(now - self._now)
        self._now = max(self._now, now)
        while self._deadlines and self._deadlines[0][0] <= now:
            due, case = heapq.heappop(self._deadlines)
            if self._scheduled.get(case) == due:
                del self._scheduled[case]
                if incident := self.register.incidents.get(case):
                    if incident.deadline <= due:
                        self._fire(incident, "quiet" if incident.news_at is None else "news", due)
                    self._schedule(incident)

    def finish(self, now: float) -> None:
        self.advance(now)
        for incident in self.register:
            if incident.news_at is not None:
                self._fire(incident, "news", now)
            self._fire(incident, "quiet", now)

    def dismiss(self, is_stale: Callable[[Incident], bool]) -> None:
        for incident in self.register:
            if incident.state == "suspected" and is_stale(incident):
                self._fire(incident, "quiet", incident.last)

    def judge(self, case: int, verdict: dict[str, str] | None, now: float) -> None:
        """Accepts an incident, or with no verdict takes that back."""
        if incident := self.register.incidents.get(case):
            incident.verdict, incident.news_at = verdict, None
            self._fire(incident, "accept" if verdict else "withdraw", now)
            self.register.enter(incident)

    def shift_clock(self, seconds: float) -> None:
        """Follows a step of the system clock, which is neither a silence nor an end."""
        self._deadlines, self._scheduled, self._now = [], {}, self._now + seconds
        for incident in self.register:
            if incident.state in ("suspected", "open"):
                incident.shift_clock(seconds)
                self._schedule(incident)

    def _repeat(self, incident: Incident, key: int, finding: Finding) -> int:
        """A behaviour that the incident has already."""
        if finding.strength <= self.suspect and not finding.is_first:
            return 0
        if finding.kind in SCANS and key != finding.behaviour and incident.kind not in SCANS:
            # An old acquaintance is no part of a scan that its subject has begun since.
            finding = finding._replace(kind=incident.kind, hosts=(), ports=(), account=lambda: incident.account)
        behaviour, now = incident.behaviours[key], finding.time
        behaviour.size = [*map(max, behaviour.size, finding.size, strict=False)]
        has_grown = behaviour.told_size is not None and _exceeds(finding.size, behaviour.told_size, _GROWN)
        # Reminders come daily at first, then less often, down to one a week.
        reminder = (
            math.inf if incident.returned_at is None else min(max((now - incident.returned_at) / 2, DAY), 7 * DAY)
        )
        is_back = now - incident.told_at > 0.95 * reminder
        was_quiet, was_kind = abs(now - incident.last) > _PAUSE_SECONDS, incident.kind
        is_news = has_grown and finding.strength > incident.threshold
        self._count(incident, finding, is_news)
        if incident.state == "open" and (is_news or incident.kind is not was_kind):
            self._plan(incident, now, is_urgent=was_quiet)
        elif incident.state == "open" and is_back and was_quiet:
            self._plan(incident, now, is_urgent=True)
        return incident.id

    def _widen(self, incident: Incident, finding: Finding) -> int:
        """A behaviour that is new to the incident."""
        is_routine = incident.kind is INTERNET_PROBES and finding.kind.family == "reach"
        if is_routine:
            finding = finding._replace(kind=INTERNET_PROBES, hosts=(finding.subject,))
        is_part_of_scan = incident.kind in SCANS and (finding.is_probe or finding.kind in SCANS)
        is_news = not (is_routine or is_part_of_scan or finding.is_upkeep) and finding.strength > self.suspect
        is_urgent = is_news and (
            incident.sequence < MOST_NAMED or not (finding.service in incident.services or finding.is_probe)
        )
        is_urgent &= incident.sequence < MOST_NAMED or finding.time - incident.told_at > _PAUSE_SECONDS
        was_told = incident.account_weight[:2]
        if not is_routine:
            self.register.widen(incident, finding, finding.account().behaviour)
        # What was asked in a connection says more than the connection does.
        is_lesser = finding.kind.family in ("reach", "volume") and incident.kind.family in ("operation", "rhythm")
        self._count(incident, finding, is_news and incident.is_reported and not is_lesser)
        if incident.state == "open" and incident.told_flows < incident.flows and not is_routine:
            self._plan(incident, finding.time, is_urgent or incident.account_weight[:2] > was_told)
        return incident.id

    def _count(self, incident: Incident, finding: Finding, is_news: bool) -> None:
        if finding.kind in SCANS:  # a detector sees all ports in use, and the incident those that were only tried
            covered = max(len(incident.hosts) + len(finding.hosts), len(incident.ports) + len(finding.ports))
            finding = finding._replace(is_blatant=finding.is_blatant and covered >= _BLATANT_TARGETS)
        incident.count(finding if finding.strength > self.suspect else finding._replace(strength=0.0))
        incident.services.add(finding.service * (len(incident.services) < MOST_COUNTED))
        # The sentence goes to the news, or else to the most telling kind, and there to the aim before its ARP.
        weight = (int(not finding.is_upkeep), finding.kind.rank, finding.strength)
        is_free = incident.news_at is None or incident.kind.is_told_by_extent
        if (
            is_news
            or weight[:2] > incident.account_weight[:2]
            or (is_free and weight > _raised(incident.account_weight))
        ):
            incident.account, incident.account_weight = finding.account(), weight
            incident.is_control |= incident.account.is_control
        if finding.kind.rank > incident.kind.rank and finding.strength > self.suspect:
            incident.kind = finding.kind
        if incident.state == "open":
            self._changed.add(incident.id)
            if incident.flows >= 10 * incident.told_flows and incident.kind.is_told_by_extent:
                self._plan(incident, finding.time, is_urgent=False)
        elif incident.evidence(finding.time) > (bar := self._bar(finding)):
            incident.threshold = bar
            self._fire(incident, "evidence", finding.time)
        self.register.link(incident, finding)
        self._schedule(incident)

    def _plan(self, incident: Incident, now: float, is_urgent: bool) -> None:
        wait = NEWS_SECONDS if is_urgent else min(GROWTH_SECONDS * 6 ** min(incident.sequence, 6), DAY)
        due = max(now, incident.told_at + wait)
        if incident.news_at is None or due < incident.news_at:
            incident.news_at = due
            self._schedule(incident)

    def _schedule(self, incident: Incident) -> None:
        if incident.deadline < self._scheduled.get(incident.id, math.inf):
            self._scheduled[incident.id] = incident.deadline
            heapq.heappush(self._deadlines, (incident.deadline, incident.id))

    def _overflow(self, finding: Finding) -> Incident | None:
        self._openings = [opened for opened in self._openings if abs(finding.time - opened.told_at) < 60]
        return self._openings[-1] if len(self._openings) >= MAX_OPENINGS else None

    def _begin(self, finding: Finding) -> Incident:
        if len(self.register.incidents) >= MAX_SUSPECTED + MAX_REPORTED:
            self._make_room(finding.time)
        digest = blake2b(repr((finding.behaviour, finding.start, finding.time)).encode(), digest_size=8).digest()
        case = int.from_bytes(digest, "big") >> 3 | 0xA << 60  # starts with a letter, so no spreadsheet sees a number
        now = finding.time
        incident = Incident(
            case, finding.kind, finding.subject, finding.start, finding.end, now, now, finding.account()
        )
        self.register.enter(incident)
        self._schedule(incident)
        return incident

    def _make_room(self, now: float) -> None:
        suspected = sorted(
            (each for each in self.register if not each.is_reported), key=lambda each: each.evidence(now)
        )
        for incident in suspected[: -MAX_SUSPECTED * 3 // 4]:
            self._fire(incident, "quiet", now)
        undecided = [each for each in self.register if each.state in ("open", "closed")]
        for incident in sorted(undecided, key=lambda each: each.last)[: -MAX_REPORTED * 3 // 4]:
            self._fire(incident, "quiet", now)
            self.register.remove(incident)
            self._changed.add(incident.id)

    def _fire(self, incident: Incident, trigger: Trigger, now: float) -> None:
        if (incident.state, trigger) not in TRANSITIONS:
            return
        if incident.state == "closed" and trigger == "evidence":
            incident.returned_at = now
        incident.state, message = TRANSITIONS[incident.state, trigger]
        if incident.state == "dismissed":
            self.register.remove(incident)
            self._episodes.append(incident)
            return
        self._changed.add(incident.id)
        if message:
            incident.sequence += 1
            incident.alert = self._origin.alert(incident, message, now)
            self._alerts.append(incident.alert)
            incident.told_at, incident.told_flows, incident.news_at = now, incident.flows, None
        if message and trigger != "accept":
            for behaviour in incident.behaviours.values():
                behaviour.told_size = behaviour.size
        if message == "open":
            self._openings.append(incident)
            self._episodes.append(incident)


def _exceeds(size: Iterable[float], known: Iterable[float], margin: float) -> bool:
    return any(new > old + margin for new, old in zip(size, known, strict=False))


def _raised(weight: tuple[int, int, float]) -> tuple[int, int, float]:
    return weight[0], weight[1], weight[2] * 1.05
