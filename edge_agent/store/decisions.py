"""What the operator has decided, in order. A running agent follows it, and it is the record of who did what."""

from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

from edge_agent.events import eve_time

Action = Literal["accept", "withdraw", "calibrate", "relearn", "restore", "mute", "unmute", "rollout", "restore_model"]
PROFILE_ACTIONS = ("calibrate", "relearn", "restore")


class Decision(NamedTuple):
    number: int
    action: Action
    operator: str
    time: float
    incident: int = 0
    details: dict[str, Any] | None = None

    @property
    def verdict(self) -> dict[str, str] | None:
        return {"by": self.operator, "at": eve_time(self.time)} if self.action == "accept" else None

    @property
    def facts(self) -> dict[str, Any]:
        details: dict[str, Any] = {"incident": f"{self.incident:016x}"} if self.incident else dict(self.details or {})
        details |= {key: eve_time(details[key]) for key in ("start", "end") if key in details}
        said = {"number": self.number, "time": eve_time(self.time), "operator": self.operator, "action": self.action}
        return said | {"details": details}


class TimedMute(NamedTuple):
    number: int  # of its decision
    operator: str
    rule: str
    start: float
    end: float
    reason: str

    def facts(self, now: float) -> dict[str, Any]:
        times = {"start": eve_time(self.start), "end": eve_time(self.end)}
        return self._asdict() | times | {"is_active": self.start <= now < self.end}


def verdicts(decisions: Iterable[Decision]) -> dict[int, dict[str, str] | None]:
    """By incident, the latest."""
    return {decision.incident: decision.verdict for decision in decisions if decision.incident}


def profile_revision(decisions: Iterable[Decision]) -> int:
    """Changes whenever the operator replaces the profile."""
    return max((decision.number for decision in decisions if decision.action in PROFILE_ACTIONS), default=0)


def mutes_in(decisions: Iterable[Decision]) -> list[TimedMute]:
    """Those that weren't lifted, past and future ones too."""
    mutes: dict[int, TimedMute] = {}
    for number, action, operator, _, _, details in decisions:
        if action == "mute" and details:
            mutes[number] = TimedMute(number, operator, **details)
        elif action == "unmute" and details:
            mutes.pop(details["mute"], None)
    return [*mutes.values()]
