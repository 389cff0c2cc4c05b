"""How high each measure usually goes for a group of habits, and the unit in which an excess is counted."""

import numpy as np

from edge_agent.features.catalog import MEASURES
from edge_agent.habits.table import UNIT

_SUMS = ("flow_trend", "byte_trend", "visits")


def ranges(habits: np.ndarray, rows: np.ndarray, groups: np.ndarray, seconds: float) -> tuple[np.ndarray, np.ndarray]:
    """The highs and the spreads, (groups, MEASURES) in UNITs, of the habits in `rows`. `groups` count up from 0."""
    order = np.argsort(groups, kind="stable")
    rows, groups = rows[order], groups[order]
    starts = np.flatnonzero(np.r_[True, groups[1:] != groups[:-1]])
    counts = habits["count"][rows].astype(np.float64)
    totals = np.add.reduceat(counts, starts)
    highs, spreads = np.empty((2, len(starts), len(MEASURES)), np.uint16)
    for column, measure in enumerate(MEASURES):  # one at a time, as all of a large site's would take much memory
        high, before, mean, deviation = (
            habits[name][:, column][rows] / UNIT for name in ("high", "high_before", "mean", "deviation")
        )
        high = np.maximum.reduceat(np.maximum(high, before), starts)
        if measure.name in _SUMS:  # these were still filling during a short baseline: allow for where they would end
            high = np.log1p(np.expm1(high) / -np.expm1(-seconds / measure.horizon))
        centre = np.add.reduceat(counts * mean, starts) / totals
        variance = np.add.reduceat(counts * (deviation**2 + mean**2), starts) / totals - centre**2
        spread = measure.tolerance * (1 + 2 / np.sqrt(totals)) + np.sqrt(np.maximum(variance, 0)) / 2
        highs[:, column], spreads[:, column] = np.minimum(np.ceil(high * UNIT), 65535), spread * UNIT
    return highs, spreads
