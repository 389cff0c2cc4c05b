"""Decides what traffic is learned, and when the profile is fitted again."""

from collections.abc import Set
from dataclasses import dataclass, replace

import numpy as np

from edge_agent.features.baseline import GAP_SECONDS
from edge_agent.incidents.tracker import Tracker
from edge_agent.inference.scorer import Detector
from edge_agent.site.calibrate import MIN_FLOWS, WINDOWS, calibrate
from edge_agent.site.profile import Profile
from edge_agent.site.sample import NOTE, Sample, uses_of

DRIFT_SECONDS = 6 * 3600.0  # between refits, once the first day is over
_SOONEST_REFIT = 30.0
_PROBATION_SECONDS = 2 * 3600.0  # suspect flows wait this long for their case to become an incident
_MOST_LENIENCY = 4.0
_MOST_FLAGGED = 256  # of one batch; enough to know what they touched


@dataclass(frozen=True)
class Schedule:
    windows: int = WINDOWS
    first_seconds: float = 3600.0
    refine_seconds: float = 86400.0


class Learner:
    def __init__(self, schedule: Schedule, steps: int, age: float = 0.0, fresh: Sample | None = None) -> None:
        self.schedule = schedule
        self.age = age  # seconds of traffic watched, not counting gaps and clock steps
        self.fresh = fresh or Sample()
        self.flagged: set[int] = set()  # the incidents that have flows in `fresh`
        self._enough_flows = max(schedule.windows * steps, MIN_FLOWS)
        self._clock: float | None = None
        self._fitted_at: float | None = None
        self._is_lenient = False

    def fitted(self, age: float) -> None:
        self._fitted_at, self.age = age, max(self.age, age)

    def leniency_for(self, profile: Profile) -> float:
        """By how much to raise the threshold while this profile is in use.

        A busy site has K windows within seconds, before most of its habits have shown. Flagged, they would never be
        learned. So until the time that a quiet site gets, only blatant things are flagged.
        """
        youth = self.schedule.first_seconds / max(profile.age, 1) if profile.is_self_taught else 1
        self._is_lenient = youth > 1
        return min(max(youth, 1) ** (1 / 3), _MOST_LENIENCY)

    def calibrated(self, detector: Detector, is_vetted: bool = False) -> Profile:
        """A profile from all that was added, which the operator says is normal."""
        seen, notes = self.fresh.arrays()
        return replace(calibrate(detector, seen, self.schedule.windows, notes, is_vetted=is_vetted), age=self.age)

    @property
    def progress(self) -> float:
        """Toward the first profile."""
        by_time = min(self.age / self.schedule.first_seconds, len(self.fresh) / MIN_FLOWS)
        return min(max(by_time, len(self.fresh) / self._enough_flows), 1.0)

    @property
    def is_due(self) -> bool:
        return self.progress >= 1 if self._fitted_at is None else len(self.fresh) > 0 and self.age >= self._next_fit()

    def _next_fit(self) -> float:
        assert self._fitted_at is not None
        if self._fitted_at >= self.schedule.refine_seconds:
            return self._fitted_at + DRIFT_SECONDS
        wait = min(max(self._fitted_at, _SOONEST_REFIT), DRIFT_SECONDS)
        return min(self._fitted_at + wait, self.schedule.refine_seconds)

    def _ages(self, seconds: np.ndarray) -> np.ndarray:
        steps = np.diff(seconds, prepend=seconds[0] if self._clock is None else self._clock)
        return self.age + np.cumsum(np.clip(steps, 0, GAP_SECONDS))

    def room(self, seen: np.ndarray) -> int:
        """How many of these flows come before the next fit is due; at least one."""
        ages = self._ages(seen["flow"]["emitted"])
        if self._fitted_at is not None:
            return int(np.searchsorted(ages, self._next_fit())) + 1
        by_time = max(int(np.searchsorted(ages, self.schedule.first_seconds)) + 1, MIN_FLOWS - len(self.fresh))
        return max(min(by_time, self._enough_flows - len(self.fresh)), 1)

    def add(self, seen: np.ndarray, cases: np.ndarray | int = 0, incidents: Set[int] = frozenset()) -> None:
        """`incidents` holds every id in `cases` that has been reported."""
        if not len(seen):
            return
        notes = np.zeros(len(seen), NOTE)
        notes["case"], notes["age"] = cases, self._ages(seen["flow"]["emitted"])
        self.age, self._clock = float(notes["age"][-1]), float(seen["flow"]["emitted"][-1])
        self.flagged |= incidents
        flagged = np.flatnonzero(np.isin(notes["case"], np.array([*incidents], np.uint64)))
        if len(flagged) > _MOST_FLAGGED:
            is_kept = np.ones(len(seen), bool)
            is_kept[flagged] = np.arange(len(flagged)) % (len(flagged) // _MOST_FLAGGED + 1) == 0
            seen, notes = seen.compress(is_kept), notes.compress(is_kept)
        self.fresh.add(seen, notes)

    def take(self, tracker: Tracker) -> Sample:
        """The fresh flows that may be learned. Those on probation stay, and those near an incident are dropped.

        An attack's first flows often pass unflagged, so all that its source did on that service goes with it.
        """
        if self._is_lenient:
            tracker.dismiss_undecided()
        seen, notes = self.fresh.arrays()
        uses = uses_of(seen)
        undecided = np.array([case.id for case in tracker.cases.values() if not case.is_incident], np.uint64)
        is_flagged = np.isin(notes["case"], np.array([*self.flagged], np.uint64))
        is_young = notes["age"] > self.age - _PROBATION_SECONDS
        is_tainted = np.isin(uses, uses[is_flagged])
        waits = np.isin(uses, uses[np.isin(notes["case"], undecided) & is_young]) & is_young & ~is_tainted
        is_clean = ~is_tainted & ~waits
        self.fresh, self.flagged = Sample(seen.compress(waits), notes.compress(waits)), set()
        self._fitted_at = self.age
        return Sample(seen.compress(is_clean), notes.compress(is_clean))
