"""The evidence that opens an incident, for a wanted number of false alerts a day."""

import numpy as np

from calibration.score import SUSPECT

# What is assumed of a site before its own traffic says otherwise, and how many days of traffic that is worth.
TYPICAL_DAILY_PEAK = 1.0
PRIOR_DAYS = 2.0
CLEAR_PEAK = 3 * TYPICAL_DAILY_PEAK  # an episode with more evidence looks like an attack on any site
CONVINCING_PEAKS = 10  # with this many of its own, however short the traffic, the assumption weighs half
TAIL_PEAKS = 8
TAIL_POWER = 3.0  # peaks twice as high are 2**3 times as rare


def threshold_for(peaks: np.ndarray, days: float, false_alerts_per_day: float) -> float:
    """`peaks` is the highest evidence of each episode in `days` of normal traffic that was scored as if new."""
    levels = SUSPECT * np.geomspace(1, 1000, 700)
    ordered = np.sort(peaks)
    highest = ordered[-TAIL_PEAKS:]
    # Above the few highest peaks there is nothing left to count, so the tail stands in.
    tail = len(highest) * np.minimum(highest.min(initial=np.inf) / levels, 1) ** TAIL_POWER
    seen = np.maximum(len(ordered) - np.searchsorted(ordered, levels), tail)
    prior_days = PRIOR_DAYS / (1 + (len(peaks) / CONVINCING_PEAKS) ** 2)
    daily = (seen + prior_days * (TYPICAL_DAILY_PEAK / levels) ** TAIL_POWER) / (days + prior_days)
    return float(levels[min(int((daily > false_alerts_per_day).sum()), len(levels) - 1)])
