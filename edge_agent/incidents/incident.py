"""One subject doing one kind of thing, from the first suspicion to the operator's verdict."""

import math
from dataclasses import dataclass, field
from typing import Literal

from calibration.score import EVIDENCE_POWER, EVIDENCE_SECONDS
from edge_agent.events import Event
from edge_agent.incidents.finding import Account, Finding
from edge_agent.incidents.kinds import SCANS, Kind

State = Literal["suspected", "dismissed", "open", "closed", "accepted"]
Trigger = Literal["evidence", "news", "quiet", "accept", "withdraw"]
Message = Literal["open", "update", "close"]

TRANSITIONS: dict[tuple[State, Trigger], tuple[State, Message | None]] = {
    ("suspected", "evidence"): ("open", "open"),
    ("suspected", "quiet"): ("dismissed", None),
    ("open", "news"): ("open", "update"),
    ("open", "quiet"): ("closed", "close"),
    ("open", "accept"): ("accepted", "close"),
    ("closed", "evidence"): ("open", "update"),
    ("closed", "accept"): ("accepted", None),
    ("accepted", "withdraw"): ("closed", None),
}

DAY = 86400.0
MOST_COUNTED = 10_000  # hosts or ports
_QUIET_DENSE, _QUIET_SPARSE, _DENSE_FLOWS = 600.0, 7200.0, 20


@dataclass
class Behaviour:
    words: str
    size: list[float]  # the largest so far
    told_size: list[float] | None = None  # as of the latest alert; None until one has named it


@dataclass
class Incident:
    id: int
    kind: Kind
    subject: int
    start: float
    end: float
    last: float  # when its latest finding came
    widened_at: float  # and its latest new behaviour
    account: Account  # of its most telling finding
    account_weight: tuple[int, int, float] = (-1, 0, 0.0)
    state: State = "suspected"
    flows: int = 0
    energy: float = 0.0
    peak: float = 0.0
    threshold: float = 0.0  # that it was held to
    is_blatant: bool = False
    is_control: bool = False
    is_outbound: bool = False
    longest_pause: float = 0.0
    behaviours: dict[int, Behaviour] = field(default_factory=dict)
    services: set[int] = field(default_factory=set)
    hosts: set[int] = field(default_factory=set)  # of a scan or a crowd
    ports: set[int] = field(default_factory=set)
    sequence: int = -1  # of its latest alert
    told_at: float = 0.0
    told_flows: int = 0
    news_at: float | None = None  # when an update is due
    returned_at: float | None = None  # when an alert last said that it was back
    alert: Event | None = None  # the latest
    verdict: dict[str, str] | None = None  # who accepted it, and when

    @property
    def name(self) -> str:
        return f"{self.id:016x}"

    @property
    def is_reported(self) -> bool:
        return self.sequence >= 0

    @property
    def named(self) -> dict[int, Behaviour]:
        """What its alerts have named, which is what a verdict covers. They name a scan as a whole."""
        is_whole = self.kind in SCANS
        return {key: each for key, each in self.behaviours.items() if is_whole or each.told_size is not None}

    @property
    def patience(self) -> float:
        """The silence that ends it. What has come back once stays open for as long as it keeps coming."""
        if self.returned_at is not None:
            return max(2 * self.longest_pause, 2 * DAY)
        if self.flows < _DENSE_FLOWS or not self.is_reported:
            return _QUIET_SPARSE
        return min(max(_QUIET_DENSE, 3 * self.longest_pause), _QUIET_SPARSE)

    @property
    def deadline(self) -> float:
        """When time alone will next change it."""
        if self.state not in ("suspected", "open"):
            return math.inf
        return min(self.last + self.patience, math.inf if self.news_at is None else self.news_at)

    def evidence(self, now: float) -> float:
        return (self.energy * math.exp(-abs(now - self.last) / EVIDENCE_SECONDS)) ** (1 / EVIDENCE_POWER)

    def count(self, finding: Finding) -> None:
        self.energy = self.evidence(finding.time) ** EVIDENCE_POWER + finding.strength**EVIDENCE_POWER
        self.longest_pause = max(self.longest_pause, abs(finding.time - self.last))
        self.flows, self.last = self.flows + finding.flows, finding.time
        self.start, self.end = min(self.start, finding.start), max(self.end, finding.end)
        self.peak = max(self.peak, self.evidence(finding.time))
        self.is_blatant |= finding.is_blatant
        self.is_outbound |= finding.is_outbound
        for counted, more in ((self.hosts, finding.hosts), (self.ports, finding.ports)):
            if len(counted) < MOST_COUNTED:
                counted.update(more)

    def shift_clock(self, seconds: float) -> None:
        for name in ("start", "end", "last", "widened_at", "told_at", "news_at", "returned_at"):
            if (time := getattr(self, name)) is not None:
                setattr(self, name, time + seconds)
