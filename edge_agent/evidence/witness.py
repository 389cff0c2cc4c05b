"""Keeps the history and the pcaps from what the engine has judged."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from edge_agent.engine import Step
from edge_agent.events import Event
from edge_agent.evidence.history import History
from edge_agent.evidence.pcaps import Pcaps
from edge_agent.evidence.recent import RecentPackets
from edge_agent.site.folder import StateFolder

if TYPE_CHECKING:
    from edge_agent.live.tap import Clock


class Witness:
    def __init__(self, state: StateFolder, recent: RecentPackets, clock: Clock) -> None:
        self.pcaps, self._history, self._clock = (
            Pcaps(state.evidence, recent, clock.monotonic),
            History(state.history),
            clock,
        )

    def note(self, step: Step) -> None:
        self._history.add(step.seen, step.cases)
        self.pcaps.note(step.seen["flow"], step.cases)

    def save(self, alerts: Sequence[Event] = (), is_asked: bool = False) -> None:
        self.pcaps.save(alerts)
        self._history.save(self._clock.time(), is_asked)
