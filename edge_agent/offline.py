"""Files in, profiles or alerts out."""

import logging
import tempfile
from collections.abc import Generator, Iterable, Iterator
from typing import BinaryIO, NamedTuple

import numpy as np

from edge_agent.capture.files import stream_flows
from edge_agent.capture.inputs import Paths
from edge_agent.errors import UserError
from edge_agent.events import Event
from edge_agent.features.activity import OBSERVATION, Activity, flows_of
from edge_agent.flows.csv import SCORES_HEADER, score_rows
from edge_agent.flows.record import FLOW, joined
from edge_agent.inference.scorer import Detector
from edge_agent.pipeline import Pipeline, Policy
from edge_agent.site.calibrate import MIN_FLOWS, for_graph, learn
from edge_agent.site.learner import Learner, Schedule
from edge_agent.site.profile import Profile

log = logging.getLogger(__name__)


class Step(NamedTuple):
    seen: np.ndarray
    scores: np.ndarray
    cases: np.ndarray
    alerts: list[Event]


def observations(paths: Paths) -> Iterator[np.ndarray]:
    return map(Activity().observe, stream_flows(paths))


def calibrate_on(detector: Detector, paths: Paths, windows: int, is_vetted: bool = False) -> Profile:
    learner = Learner(Schedule(windows), detector.layout.steps)
    for seen in observations(paths):
        learner.add(seen)
    return learner.calibrated(detector, is_vetted)


class Analysis:
    """One pass over recorded traffic. Without a profile, it learns as a live agent would, in memory."""

    def __init__(self, detector: Detector, profile: Profile | None, policy: Policy) -> None:
        self._detector, self._windows = detector, policy.schedule.windows
        self._profile = profile and for_graph(detector, profile, self._windows)
        self.pipeline = Pipeline(policy, None if profile else Learner(policy.schedule, detector.layout.steps))
        if self._profile:
            self.pipeline.use(detector, self._profile)
        self._unscored: list[np.ndarray] = []
        self._now = 0.0

    def run(self, batches: Iterable[np.ndarray]) -> Generator[Step, None, None]:
        damage = None
        try:
            for seen in batches:
                yield from self._steps(seen)
        except UserError as error:  # report what came before the damage first
            damage = error
        if self._unscored and not (damage and len(joined(self._unscored)) < MIN_FLOWS):
            yield from self._fit()
        self.pipeline.tracker.end_all(self._now)
        yield self._step(np.zeros(0, OBSERVATION), np.zeros(0, np.float32), np.zeros(0, np.uint64))
        if damage:
            raise damage

    def _steps(self, seen: np.ndarray) -> Iterator[Step]:
        learner = self.pipeline.learner
        while len(seen):
            part, seen = np.split(seen, [learner.room(seen) if learner else len(seen)])
            scores, cases = self.pipeline.process(part)
            if self.pipeline.is_watching:
                yield self._step(part, scores, cases)
            else:
                self._unscored.append(part)
            if learner and learner.is_due:
                yield from self._fit()

    def _fit(self) -> Iterator[Step]:
        learner = self.pipeline.learner
        assert learner
        self._profile = learn(self._detector, self._profile, learner.take(self.pipeline.tracker), self._windows)
        self.pipeline.use(self._detector, self._profile)
        if self._unscored:
            seen, self._unscored = joined(self._unscored), []
            log.info(
                "No profile, so calibrated in memory on the first %d flows, and learning on from there.", len(seen)
            )
            yield self._step(seen, *self.pipeline.score(seen))

    def _step(self, seen: np.ndarray, scores: np.ndarray, cases: np.ndarray) -> Step:
        if len(seen):
            self._now = float(seen["flow"]["emitted"][-1])
        return Step(seen, scores, cases, [alert for _, alert in self.pipeline.alerts(self._now)])


def write_scores(steps: Iterable[Step], out: BinaryIO) -> Generator[Step, None, None]:
    """Passes the steps on, and writes a row for each flow at the end, when it's known which cases became incidents."""
    incidents, sizes = set(), []
    with tempfile.TemporaryFile() as spool:
        try:
            for step in steps:
                for column in (flows_of(step.seen), step.scores, step.cases):
                    spool.write(column.view(np.uint8).data)
                sizes.append(len(step.seen))
                incidents |= {int(alert["incident"]["id"], 16) for alert in step.alerts}
                yield step
        finally:
            spool.seek(0)
            out.write(SCORES_HEADER)
            reported = np.array([*incidents], np.uint64)
            for size in sizes:
                flows, scores, cases = (np.fromfile(spool, kind, size) for kind in (FLOW, np.float32, np.uint64))
                out.write(score_rows(flows, scores, cases * np.isin(cases, reported)))
