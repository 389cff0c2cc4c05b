"""How high each measure usually goes for a group of habits, and the unit in which an excess is counted."""

import numpy as np

from edge_agent.compiled import kernel
from edge_agent.features.catalog import MEASURES
from edge_agent.habits.table import UNIT

_SUMS = ("flow_trend", "byte_trend", "visits")
_TOLERANCES = np.array([measure.tolerance for measure in MEASURES])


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
