"""The evidence that opens an incident, for a wanted number of false alerts a day."""

import numpy as np

# Assumed of any site: its ordinary life reaches this evidence once a day, and twice that 2**2.5 times as rarely.
TYPICAL_DAILY_PEAK = 1.0
TAIL_POWER = 2.5
# A site that has hardly been watched may be one with people on it, whose rare days are far stranger than that.
UNTRIED_TAIL_POWER = 1.25
TRIAL_DAYS = 7.0
PRIOR_DAYS = 1.0  # so that the first hour's few episodes aren't taken for a rate


def tidy_threshold(false_alerts_per_day: float) -> float:
    return TYPICAL_DAILY_PEAK * false_alerts_per_day ** (-1 / TAIL_POWER)


def threshold_for(peaks: np.ndarray, days: float, false_alerts_per_day: float) -> float:
    """`peaks` is the highest evidence of each episode in `days` of traffic.

    They can only raise the threshold. A tidy month says little about the rare day that isn't.
    """
    untried = (false_alerts_per_day * (1 + days / TRIAL_DAYS)) ** (-1 / UNTRIED_TAIL_POWER)
    assumed = max(tidy_threshold(false_alerts_per_day), TYPICAL_DAILY_PEAK * untried)
    allowed, highest = false_alerts_per_day * (days + PRIOR_DAYS), np.sort(peaks)[::-1]
    if allowed >= len(highest):
        return assumed
    # With less than one allowed there is nothing to count, so the tail stands in.
    return max(assumed, float(highest[int(allowed)]) * min(allowed, 1) ** (-1 / TAIL_POWER))
