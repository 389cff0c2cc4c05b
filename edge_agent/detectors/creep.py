"""Growth in steps so small that each is learned. It shows in how far a range has been pushed, again and again."""

import numpy as np

from edge_agent.features.catalog import GROWING, MEASURE_NAMES
from edge_agent.habits.baseline import Baseline, Features
from edge_agent.habits.table import UNIT
from edge_agent.incidents.kinds import CREEP, HOST_SWEEP, PORT_SCAN

STRENGTH = 3.0
COLUMNS = [MEASURE_NAMES.index(name) for name in GROWING]
_LARGEST_STEP = np.log(1.6)  # a sudden jump is the network's to judge, and counts for no more than this
_CREEP = np.log(6)
_DRIFT_A_DAY = np.log(1.04)  # slower growth is ordinary: doubling takes it 18 days
_NEAR = np.log(2)
_KINDS = {"hosts_contacted": HOST_SWEEP, "ports_contacted": PORT_SCAN}
_IS_REACH = np.isin(GROWING, [*_KINDS])  # these explain the others, so they come first


def former_highs(habits: np.ndarray, before: Baseline) -> np.ndarray:
    """(habits, GROWING), or 0 if it had none. It is all that `record_rises` needs, so the old baseline can go."""
    highs = before.high[:, COLUMNS]
    highs[-1] = 0
    return highs[before.uses_of(habits)]


def record_rises(habits: np.ndarray, former: np.ndarray, after: Baseline, seconds: float, settled_by: float) -> None:
    """At a refit, `seconds` after the last. Only a service that a device has used since `settled_by` can creep."""
    rows = np.flatnonzero(after.use_of_habit >= 0)
    new = after.use_of_habit[rows]
    counts = former.any(axis=1)[rows] & (after.use_began[new] <= settled_by)
    for place, column in enumerate(COLUMNS):
        risen = np.zeros(len(after.use_began))
        np.maximum.at(risen, new, habits["rise"][:, place][rows] / UNIT)
        step = (after.high[:, column][new].astype(np.float32) - former[:, place][rows]) / UNIT
        rise = risen[new] + np.clip(step, 0, _LARGEST_STEP) * counts - _DRIFT_A_DAY * seconds / 86400
        habits["rise"][rows, place] = np.clip(rise, 0, 30) * UNIT


class Creep:
    def __init__(self, habits: np.ndarray, baseline: Baseline) -> None:
        rows = np.flatnonzero((baseline.use_of_habit >= 0) & (habits["rise"].max(axis=1) > _CREEP * UNIT))
        self._rises = dict(zip(baseline.use_of_habit[rows].tolist(), habits["rise"][rows] / UNIT, strict=True))
        self._baseline = baseline

    def found(self, seen: np.ndarray, features: Features) -> tuple[np.ndarray, np.ndarray]:
        """Each flow's strength, or 0, and its kind's number."""
        strengths, numbers = np.zeros(len(seen), np.float32), np.zeros(len(seen), np.intp)
        for row in np.flatnonzero(np.isin(features.references, [*self._rises])) if self._rises else ():
            if grown := self.grown(seen[row], features.references[row]):
                strengths[row], numbers[row] = STRENGTH, _KINDS.get(grown[0], CREEP).number
        return strengths, numbers

    def grown(self, one: np.void, reference: int) -> tuple[str, float] | None:
        """The measure in which the flow is at the top of a range that has crept, and where that range was at first."""
        if reference not in self._rises:
            return None
        rises, highs = self._rises[reference], self._baseline.high[reference, COLUMNS] / UNIT
        rises = rises * (one["measures"][COLUMNS] > highs - _NEAR)
        place = int((rises + 100 * (rises > _CREEP) * _IS_REACH).argmax())
        return (GROWING[place], float(np.expm1(highs[place] - rises[place]))) if rises[place] > _CREEP else None
