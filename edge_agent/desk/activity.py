"""What a device did around an incident's start: a strip of minutes for each of its conversations."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any

from edge_agent.control import verbs
from edge_agent.views.html import epoch

MINUTES = 30


@dataclass(frozen=True)
class Strip:
    source: str
    peer: str
    services: list[str]
    flows: int
    bytes: int
    is_reported: bool
    bars: dict[int, float]  # by minute, a height of at most 1


def question(address: str, start: float) -> verbs.History:
    return verbs.History(address, min(max(start, 0), 2**32), 60.0 * MINUTES)


def strips(rows: list[dict[str, Any]], start: float) -> list[Strip]:
    """The reported first, and then the busiest. A scan's ports are one strip."""
    groups = defaultdict(list)
    for row in rows:
        groups[row["src_ip"], row["dest_ip"], "" if row["incident"] else row["service"]].append(row)
    found = []
    for (source, peer, _), members in groups.items():
        flows: Counter[int] = Counter()
        for row in members:
            minute = math.floor((epoch(row["time"]) - start) / 60 + MINUTES / 2 + 0.02)  # its own first flow is at 0
            flows[min(max(minute, 0), MINUTES - 1)] += row["flows"]
        bars = {minute: round(max(count / max(*flows.values(), 1), 0.1), 2) for minute, count in flows.items()}
        services = [*dict.fromkeys(row["service"] for row in members)]
        size = sum(row["bytes"] for row in members)
        found.append(Strip(source, peer, services, flows.total(), size, bool(members[0]["incident"]), bars))
    return sorted(found, key=lambda strip: (not strip.is_reported, -strip.flows))
