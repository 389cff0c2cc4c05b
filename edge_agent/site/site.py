"""All that the agent has learned of a site, and when it learns more."""

from dataclasses import dataclass, field

import numpy as np

from calibration.heads import Heads
from edge_agent.features.catalog import COLUMNS
from edge_agent.habits.operations import OperationHabits
from edge_agent.habits.table import Habits
from edge_agent.inventory.devices import Inventory

MIN_FLOWS = 50
WINDOWS = 100
DRIFT_SECONDS = 6 * 3600.0  # between refits, once the first day is over
_SOONEST_REFIT = 30.0

# A suspicion that has ended, or an incident: the evidence that it reached, and the site's age then.
EPISODE = np.dtype([("subject", "u8"), ("family", "U12"), ("age", "f8"), ("peak", "f4")])


@dataclass(frozen=True)
class Schedule:
    windows: int = WINDOWS
    first_seconds: float = 3600.0
    refine_seconds: float = 86400.0
    is_frozen: bool = False  # no refit after the first, for comparing with detectors that don't learn on

    def first_flows(self, steps: int) -> int:
        return max((self.windows or WINDOWS) * steps, MIN_FLOWS)


@dataclass
class Site:
    inventory: Inventory = field(default_factory=Inventory)
    habits: Habits = field(default_factory=Habits)
    operations: OperationHabits = field(default_factory=OperationHabits)
    episodes: np.ndarray = field(default_factory=lambda: np.zeros(0, EPISODE))
    windows: np.ndarray = field(default_factory=lambda: np.zeros((0, 1, len(COLUMNS)), np.float32))  # normal ones
    lots: np.ndarray = field(default_factory=lambda: np.zeros(0))  # each window's claim to stay
    heads: Heads | None = None
    graph_hash: str = ""  # of the model that the heads are for
    age: float = 0.0  # seconds of traffic watched, not counting gaps and steps of the clock
    flows: int = 0
    fitted_at: float | None = None  # the age at the latest refit
    operations_since: float | None = None  # the age at the first one; a source without payloads has none
    is_calibrated: bool = False  # by the operator, so there is no first hour of leniency

    def progress(self, schedule: Schedule, steps: int) -> float:
        """Toward the first fit."""
        by_time = min(self.age / schedule.first_seconds, self.flows / MIN_FLOWS)
        by_flows = self.flows / schedule.first_flows(steps)
        return 1.0 if self.fitted_at is not None else min(max(by_time, by_flows), 1.0)

    def flows_until_fit(self, ages: np.ndarray, schedule: Schedule, steps: int) -> int:
        """How many of the flows with these ages come before the next fit; more than all if it isn't due by then."""
        if self.fitted_at is None:
            by_time = max(int(np.searchsorted(ages, schedule.first_seconds)) + 1, MIN_FLOWS - self.flows)
            count = min(by_time, schedule.first_flows(steps) - self.flows)
        elif schedule.is_frozen:
            count = len(ages) + 1
        else:
            wait = min(max(self.fitted_at / 2, _SOONEST_REFIT), DRIFT_SECONDS)
            ends = [end for end in (schedule.first_seconds, schedule.refine_seconds) if end > self.fitted_at]
            due = min(
                self.fitted_at + (wait if self.fitted_at < schedule.refine_seconds else DRIFT_SECONDS), *ends, np.inf
            )
            count = int(np.searchsorted(ages, due)) + 1
        # A second's flows are judged together, however they are batched.
        return int(np.searchsorted(ages, ages[max(count, 1) - 1], "right")) if count <= len(ages) else count
