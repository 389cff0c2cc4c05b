"""The evidence that opens an incident, for a wanted number of false alerts a day."""

import numpy as np

from calibration.score import SUSPECT

# What is assumed of a site before its own traffic says otherwise, and how many days of traffic that is worth.
TYPICAL_DAILY_PEAK = 1.0
PRIOR_DAYS = 2.0
TAIL_POWER = 3.0  # peaks twice as high are 2**3 times as rare


def threshold_for(peaks: np.ndarray, days: float, false_alerts_per_day: float) -> float:
    """`peaks` is the highest evidence of each episode in `days` of normal traffic that was scored as if new."""
    levels = SUSPECT * np.geomspace(1, 1000, 700)
    seen = np.minimum(peaks[:, None] / levels, 1) ** TAIL_POWER
    daily = (seen.sum(axis=0) + PRIOR_DAYS * (TYPICAL_DAILY_PEAK / levels) ** TAIL_POWER) / (days + PRIOR_DAYS)
    return float(levels[min(int((daily > false_alerts_per_day).sum()), len(levels) - 1)])
