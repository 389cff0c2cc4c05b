"""The evidence that opens an incident, for a wanted number of false alerts a day."""

import numpy as np

# Assumed of any site: its ordinary life reaches this evidence once a day, and twice that 2**2.5 times as rarely.
TYPICAL_DAILY_PEAK = 1.0
TAIL_POWER = 2.5
PRIOR_DAYS = 1.0  # so that the first hour's few episodes aren't taken for a rate


def threshold_for(peaks: np.ndarray, days: float, false_alerts_per_day: float) -> float:
    """`peaks` is the highest evidence of each episode in `days` of traffic.

    They can only raise the threshold. A tidy month says little about the rare day that isn't.
    """
    assumed = TYPICAL_DAILY_PEAK * false_alerts_per_day ** (-1 / TAIL_POWER)
    allowed, highest = false_alerts_per_day * (days + PRIOR_DAYS), np.sort(peaks)[::-1]
    if allowed >= len(highest):
        return assumed
    # With less than one allowed there is nothing to count, so the tail stands in.
    return max(assumed, float(highest[int(allowed)]) * min(allowed, 1) ** (-1 / TAIL_POWER))
