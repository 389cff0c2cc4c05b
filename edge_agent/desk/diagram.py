"""The geometry of who talks to whom: clients on the left, servers on the right, and a line for each link."""

import math
from collections import defaultdict
from dataclasses import dataclass
from statistics import fmean
from typing import Any

MAX_ROWS = 30
MAX_LINES = 150
_URGENCY = {"reported": 0, "new": 1}

Row = dict[str, Any]


@dataclass(frozen=True)
class Diagram:
    clients: list[str]  # devices' ids, from the top
    servers: list[str]
    lines: list[Row]  # links, with the height of each end in percent, and a width
    left_out: int

    @classmethod
    def of(cls, links: list[Row]) -> Diagram:
        """If not all fit, the reported and the new come first, and then the busiest."""
        shown: list[Row] = []
        clients: dict[str, None] = {}
        servers: dict[str, None] = {}
        for link in sorted(links, key=lambda link: (_URGENCY.get(link["standing"], 2), -link["flows"])):
            ends = ((clients, link["source"]), (servers, link["peer"]))
            if len(shown) < MAX_LINES and all(end in side or len(side) < MAX_ROWS for side, end in ends):
                shown.append(link)
                clients[link["source"]] = servers[link["peer"]] = None
        left, right = _heights([*clients]), _heights([*servers])
        for _ in range(4):
            left = _opposite(right, [(link["source"], link["peer"]) for link in shown])
            right = _opposite(left, [(link["peer"], link["source"]) for link in shown])
        lines = [
            link | {"y1": left[link["source"]], "y2": right[link["peer"]], "width": _width(link["flows"])}
            for link in reversed(shown)  # the urgent ones on top
        ]
        return cls([*left], [*right], lines, len(links) - len(shown))


def _heights(order: list[str]) -> dict[str, float]:
    return {device: round(100 * (row + 0.5) / len(order), 2) for row, device in enumerate(order)}


def _opposite(others: dict[str, float], pairs: list[tuple[str, str]]) -> dict[str, float]:
    """Orders one side by where its peers are, so that few lines cross."""
    peers = defaultdict(list)
    for device, other in pairs:
        peers[device].append(others[other])
    return _heights(sorted(peers, key=lambda device: fmean(peers[device])))


def _width(flows: int) -> float:
    return round(1 + min(math.log10(1 + flows), 6) / 3, 1)
