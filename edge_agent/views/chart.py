"""The geometry of the report's chart: scores on a logarithmic axis, over time in UTC."""

import math
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_LAST_SECOND = 253_402_300_799  # of the year 9999
_TIME_STEPS_S = (1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21_600, 43_200, 86_400, 172_800, 604_800)
_MAX_TICKS = 8
_DECADES_BELOW, _DECADES_ABOVE = 3, 9  # around the threshold; scores beyond are drawn at the edge


def utc(seconds: float, pattern: str = "%Y-%m-%d %H:%M:%S") -> str:
    return (_EPOCH + timedelta(seconds=min(max(seconds, 0), _LAST_SECOND))).strftime(pattern)


@dataclass(frozen=True)
class Chart:
    first: float
    last: float
    lowest_decade: int
    highest_decade: int
    left = 64
    right = 970
    top = 24
    bottom = 250

    @classmethod
    def around(cls, timeline: list[dict], threshold: float) -> Chart:
        times = [point["time"] for point in timeline]
        middle = math.log10(threshold) if 0 < threshold < math.inf else 0
        decades = [middle, *(math.log10(point["score"]) for point in timeline if point["score"] > 0)]
        lowest = math.floor(max(min(decades) - 0.1, middle - _DECADES_BELOW))
        highest = math.ceil(min(max(decades) + 0.1, middle + _DECADES_ABOVE))
        margin = max((max(times) - min(times)) / 200, 1)
        return cls(min(times) - margin, max(times) + margin, lowest, highest)

    def x(self, time: float) -> float:
        return _between(self.left, self.right, (time - self.first) / (self.last - self.first))

    def y(self, score: float) -> float:
        decade = math.log10(score) if score > 0 else self.lowest_decade
        share = (decade - self.lowest_decade) / (self.highest_decade - self.lowest_decade)
        return _between(self.bottom, self.top, share)

    def score_ticks(self) -> list[float]:
        return [10.0**decade for decade in range(self.lowest_decade, self.highest_decade + 1)]

    def time_ticks(self) -> list[tuple[int, str]]:
        span = self.last - self.first
        least = span / _MAX_TICKS
        step = next((step for step in _TIME_STEPS_S if step >= least), math.ceil(least / 86_400) * 86_400)
        if step >= 86_400:
            pattern = "%Y-%m-%d"
        elif span > 86_400:
            pattern = "%m-%d %H:%M"
        else:
            pattern = "%H:%M" if step >= 60 else "%H:%M:%S"
        ticks = range(math.ceil(self.first / step) * step, math.floor(self.last) + 1, step)
        return [(tick, utc(tick, pattern)) for tick in ticks]


def _between(start: float, end: float, share: float) -> float:
    return round(start + (end - start) * min(max(share, 0), 1), 1)
