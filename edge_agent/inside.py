"""The engine's work inside connections: it tallies operations, and yields the findings among them."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from edge_agent.detectors.carriers import Carriers
from edge_agent.detectors.operations import OperationDetector
from edge_agent.habits.operations import AT_ONCE
from edge_agent.incidents.finding import Finding
from edge_agent.incidents.mute import Rule
from edge_agent.incidents.tracker import EXCUSED
from edge_agent.site.site import Schedule, Site

_HEAD_START = 600.0  # the first operation seldom comes with the very first flow
Found = tuple[Finding, Callable[[int], None]]  # and what takes note of its case


class Inside:
    """Holds from one refit to the next. Operations have a first hour of their own on a site learned without them."""

    def __init__(
        self, site: Site, schedule: Schedule, mute: Sequence[Rule], carriers: Carriers, is_lenient: bool
    ) -> None:
        self._site, self._schedule, self._mute, self._carriers = site, schedule, mute, carriers
        seconds = 0.0 if site.operations_since is None else (site.fitted_at or 0.0) - site.operations_since
        self.is_judging = not is_lenient and seconds >= schedule.first_seconds - _HEAD_START
        self._detector = OperationDetector(site, is_settled=seconds >= schedule.refine_seconds)

    def found(self, operations: np.ndarray, topics: np.ndarray, now: float) -> Iterator[Found]:
        """`now` is the time at which the site had its present age."""
        site, inventory = self._site, self._site.inventory
        if len(operations) and site.operations_since is None:
            site.operations_since = site.age + min(float(operations["time"][0]) - now, 0)
        clock = site.age - now, site.age - self._schedule.refine_seconds
        for start in range(0, len(operations), AT_ONCE):
            part = operations[start : start + AT_ONCE]
            picks = site.operations.tally(
                part, topics[start : start + AT_ONCE], inventory.arrays, inventory.home, *clock
            )
            for finding, row, flow in self._detector.findings(picks, part, self._mute) if self.is_judging else ():
                if finding is None:
                    site.operations.all["case"][row] = EXCUSED
                else:
                    yield finding, partial(self._mark, row, flow, finding.strength)

    def _mark(self, row: int, flow: np.void, strength: float, case: int) -> None:
        if case:
            self._site.operations.all["case"][row] = case
            self._carriers.note(flow, case, strength)
