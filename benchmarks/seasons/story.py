"""One seed's site, routine, jobs and attacks, a day at a time."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from benchmarks.seasons.attacks import ATTACKS
from benchmarks.seasons.jobs import plan_jobs
from benchmarks.seasons.routine import Routine
from benchmarks.seasons.site import ATTACK_DAYS, DAY, HOUR, WEEK, Site
from benchmarks.seasons.wire import Wire

FEWEST_DAYS = 2 * 7 + ATTACK_DAYS


class Staged(NamedTuple):
    name: str
    week: str
    start: float
    address: int  # that an alert has to name

    @property
    def cause(self) -> str:
        return f"{self.name}, {self.week} week"


class Story:
    def __init__(self, seed: int, days: int) -> None:
        self.days, self.site = days, Site(np.random.default_rng(seed), days)
        self.wire, self.jobs = Wire(self.site), plan_jobs(self.site)
        self.attacks: list[Staged] = []
        for week, monday in (("first", 0), ("last", (days - ATTACK_DAYS) // 7 * WEEK)):
            for play, time in ATTACKS:
                start = monday + time + self.site.rng.uniform(0, HOUR)
                staged = Staged(play.__name__.replace("_", " "), week, start, 0)
                self.wire.cause = staged.cause
                self.attacks.append(
                    staged._replace(address=int(self.site.at(play(self.wire, start), start)["address"]))
                )

    def __iter__(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Each day's flow records, and the numbers of their causes in `wire.causes`."""
        routine = Routine(self.wire)
        for day in range(self.days):
            routine.play(day)
            for job in self.jobs:
                job.play(self.wire, day)
            yield self.wire.take((day + 1) * DAY)
