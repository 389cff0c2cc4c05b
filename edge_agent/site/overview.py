"""What a report shows beside the incidents: the devices, and scores over time."""

from typing import Any

import numpy as np

from edge_agent.features.services import hashed, is_link_scoped, is_private, service_text
from edge_agent.flows.record import ARP, address_text, mac_text

MAX_POINTS = 2000
MAX_DEVICES = 5000
_MOST_SERVICES = 8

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


class Devices:
    """The first MAX_DEVICES addresses inside the site that opened flows."""

    def __init__(self) -> None:
        self._devices: dict[int, dict[str, Any]] = {}

    def add(self, seen: np.ndarray) -> None:
        flows = seen["flow"]
        hi, lo = flows["src_hi"], flows["src_lo"]
        is_local = (is_private(hi, lo) | seen["to_group"] | (flows["proto"] == ARP)) & ~(
            is_link_scoped(hi, lo) & (hi == 0)
        )
        sources = hashed(hi, lo)
        inside = np.flatnonzero(is_local | np.isin(sources, np.array([*self._devices], np.uint64)))
        _, first, counts = np.unique(
            hashed(sources[inside], seen["service"][inside]), return_index=True, return_counts=True
        )
        for row, count in sorted(zip(inside[first].tolist(), counts.tolist(), strict=True), key=lambda use: -use[1]):
            key = int(sources[row])
            if key not in self._devices and len(self._devices) < MAX_DEVICES:
                address, mac = address_text(hi[row], lo[row]), mac_text(flows["src_mac"][row])
                self._devices[key] = {"address": address, "mac": mac, "flows": 0, "services": []}
            if device := self._devices.get(key):
                device["flows"] += count
                if len(device["services"]) < _MOST_SERVICES:
                    device["services"] = [
                        *dict.fromkeys([*device["services"], service_text(int(seen["service"][row]))])
                    ]

    def rows(self) -> list[dict[str, Any]]:
        return sorted(self._devices.values(), key=lambda device: -device["flows"])
