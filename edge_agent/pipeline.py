"""Observed flows to scores and alerts. It does no I/O and is handed the time, so files and live links share it."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from calibration.score import SUSPECT
from edge_agent.events import Event
from edge_agent.incidents.alerts import Origin
from edge_agent.incidents.mute import Rule, muted
from edge_agent.incidents.tracker import Case, Tracker
from edge_agent.inference.scorer import Detector, Scorer
from edge_agent.site.learner import Learner, Schedule
from edge_agent.site.profile import Profile

_FLOWS_AT_ONCE = 1 << 14  # bounds the memory of the features


@dataclass(frozen=True)
class Policy:
    """What the operator has chosen."""

    origin: Origin
    false_alerts_per_day: float = 1.0
    mute: Sequence[Rule] = ()
    schedule: Schedule = field(default_factory=Schedule)


class Pipeline:
    def __init__(self, policy: Policy, learner: Learner | None = None, cases: Sequence[Case] = ()) -> None:
        self.policy, self.learner = policy, learner
        self.tracker = Tracker(np.inf, cases)
        self._scorer: Scorer | None = None

    @property
    def is_watching(self) -> bool:
        return self._scorer is not None

    def use(self, detector: Detector, profile: Profile) -> None:
        """Takes effect from the next flow. Open incidents carry on."""
        self._scorer = Scorer(detector, profile.baseline, profile.heads)
        self.tracker.threshold = profile.threshold(self.policy.false_alerts_per_day)
        if self.learner:
            self.tracker.threshold *= self.learner.leniency_for(profile)

    def score(self, seen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each flow's score, and the id of its case or 0. Both are 0 until there is a profile."""
        scores, cases = np.zeros(len(seen), np.float32), np.zeros(len(seen), np.uint64)
        for start in range(0, len(seen) if self._scorer else 0, _FLOWS_AT_ONCE):
            assert self._scorer
            part = slice(start, start + _FLOWS_AT_ONCE)
            scored = self._scorer.score(seen[part])
            scores[part], cases[part] = (
                scored.scores,
                self.tracker.add(scored, muted(self.policy.mute, scored.seen["flow"])),
            )
        return scores, cases

    def process(self, seen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Scores the flows, and offers them to the learner."""
        scores, cases = self.score(seen)
        if self.learner:
            incidents = {case.id for case in (*self.tracker.cases.values(), *self.tracker.ended) if case.is_incident}
            is_muted = (scores > SUSPECT) & (cases == 0)  # not learned, so that lifting the rule brings the alert back
            self.learner.add(seen.compress(~is_muted), cases[~is_muted], incidents)
        return scores, cases

    def alerts(self, now: float) -> list[tuple[Case, Event]]:
        if self._scorer is None:
            return []
        origin, tracker, baseline = self.policy.origin, self.tracker, self._scorer.baseline
        changes = tracker.changes(now)
        tracker.ended.clear()
        return [(change.case, origin.alert(change, tracker.threshold, baseline)) for change in changes]
