"""What the operator has decided, in order. A running agent follows it, and it is the record of who did what."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from edge_agent.events import eve_time

Action = Literal["accept", "withdraw", "calibrate", "relearn", "restore"]


class Decision(NamedTuple):
    number: int
    action: Action
    operator: str
    time: float
    incident: int = 0

    @property
    def verdict(self) -> dict[str, str] | None:
        return {"by": self.operator, "at": eve_time(self.time)} if self.action == "accept" else None


def verdicts(decisions: Iterable[Decision]) -> dict[int, dict[str, str] | None]:
    """By incident, the latest."""
    return {decision.incident: decision.verdict for decision in decisions if decision.incident}


def profile_revision(decisions: Iterable[Decision]) -> int:
    """Changes whenever the operator replaces the profile."""
    return max((decision.number for decision in decisions if not decision.incident), default=0)
