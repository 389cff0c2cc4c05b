"""Scores over time, for a report."""

import numpy as np

MAX_POINTS = 2000

POINT = np.dtype([("time", "f8"), ("score", "f4"), ("flows", "i8")])


class Timeline:
    """The highest score and the number of flows in each stretch of time. Stretches widen to bound their number."""

    def __init__(self, points: np.ndarray | None = None, width: float = 1.0) -> None:
        self.points, self.width = np.zeros(0, POINT) if points is None else points, width

    def add(self, seconds: np.ndarray, scores: np.ndarray) -> None:
        new = np.zeros(len(seconds), POINT)
        new["time"], new["score"], new["flows"] = seconds, scores, 1
        self.points = self._merged(np.concatenate([self.points, new]))
        while len(self.points) > MAX_POINTS:
            self.width *= 2
            self.points = self._merged(self.points)

    def forget(self, now: float, seconds: float) -> None:
        self.points = self.points[np.abs(self.points["time"] - now) < seconds]

    def _merged(self, points: np.ndarray) -> np.ndarray:
        times, stretch = np.unique(points["time"] // self.width, return_inverse=True)
        merged = np.zeros(len(times), POINT)
        merged["time"], merged["flows"] = times * self.width, np.bincount(stretch, points["flows"])
        np.maximum.at(merged["score"], stretch, points["score"])
        return merged

    def rows(self) -> list[dict[str, float]]:
        return [dict(zip(POINT.names or (), point, strict=True)) for point in self.points.tolist()]
