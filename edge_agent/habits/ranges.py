"""The fit of the habit heads: how high each measure usually goes for a group of habits, and the unit of an excess."""

from typing import NamedTuple

import numpy as np

from edge_agent.compiled import kernel
from edge_agent.features.catalog import COLUMNS, MEASURE_NAMES, MEASURES, SERVICE_TRAITS
from edge_agent.habits.table import UNIT

_SUMS = ("flow_trend", "byte_trend", "visits")
_TOLERANCES = np.array([measure.tolerance for measure in MEASURES])
_TRAITS, _MEASURES = ([COLUMNS.index(name) for name in names] for names in (SERVICE_TRAITS, MEASURE_NAMES))


class Ranges(NamedTuple):
    """Heads that know no site: one for each kind of service, and a last one for any other."""

    kinds: np.ndarray
    high: np.ndarray  # (kinds + 1, MEASURES), in UNITs
    spread: np.ndarray

    @classmethod
    def over(cls, rows: np.ndarray) -> Ranges:
        """From normal flows' COLUMNS."""
        own, measures = _kinds_of(rows), rows[:, _MEASURES].astype(np.float32)
        kinds = np.unique(own[own > 0])
        groups = [*(measures[own == kind] for kind in kinds), measures]
        parts = [each.max(axis=0) for each in groups], [_TOLERANCES + each.std(axis=0) / 2 for each in groups]
        return cls(kinds, *np.ceil(np.array(parts) * UNIT).clip(max=65535).astype(np.uint16))

    def find(self, rows: np.ndarray) -> np.ndarray:
        own = _kinds_of(rows)
        return np.where(np.isin(own, self.kinds), np.searchsorted(self.kinds, own), -1)


def _kinds_of(rows: np.ndarray) -> np.ndarray:
    return (rows[:, _TRAITS] > 0) @ (1 << np.arange(len(_TRAITS)))


def fill_ranges(
    highs: np.ndarray, spreads: np.ndarray, habits: np.ndarray, rows: np.ndarray, groups: np.ndarray, seconds: float
) -> None:
    """Both are (groups, MEASURES), in UNITs. `groups` gives the group of each habit in `rows`."""
    order = np.argsort(groups, kind="stable")
    # The sums were still filling during a short baseline: allow for where they would have ended up.
    filled = np.array([-np.expm1(-seconds / each.horizon) if each.name in _SUMS else 1.0 for each in MEASURES])
    _merge(habits, rows[order], groups[order], filled, np.zeros((3, len(MEASURES))), highs, spreads)


@kernel
def _merge(
    habits: np.ndarray,
    rows: np.ndarray,
    groups: np.ndarray,
    filled: np.ndarray,
    sums: np.ndarray,
    highs: np.ndarray,
    spreads: np.ndarray,
) -> None:
    total = 0.0
    for at in range(len(rows)):
        habit, is_last = habits[rows[at]], at + 1 == len(rows) or groups[at + 1] != groups[at]
        total += habit["count"]
        for column in range(len(filled)):
            mean, deviation = habit["mean"][column] / UNIT, habit["deviation"][column] / UNIT
            sums[0, column] = max(sums[0, column], habit["high"][column], habit["high_before"][column])
            sums[1, column] += habit["count"] * mean
            sums[2, column] += habit["count"] * (deviation**2 + mean**2)
            if is_last:
                high = sums[0, column]
                if filled[column] < 1:
                    high = UNIT * np.log1p(np.expm1(high / UNIT) / filled[column])
                variance = max(sums[2, column] / total - (sums[1, column] / total) ** 2, 0.0)
                spread = _TOLERANCES[column] * (1 + 2 / np.sqrt(total)) + np.sqrt(variance) / 2
                highs[groups[at], column], spreads[groups[at], column] = min(np.ceil(high), 65535), spread * UNIT
                sums[0, column] = sums[1, column] = sums[2, column] = 0
        total *= not is_last
