"""The real flows that imagined sites are built from, and the means of placing copies of them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edge_agent.features.activity import Activity
from edge_agent.features.services import hashed, is_private, service_traits
from edge_agent.flows.record import FLOW, IPV4_PREFIX, SYN, TCP, joined

LAN = IPV4_PREFIX | 0x0A000000  # 10.0.0.0
GATEWAY = LAN + 1
_LONGEST_PAUSE = 300.0


@dataclass(frozen=True)
class Habit:
    """The flows of one real device on one service."""

    flows: np.ndarray
    is_upkeep: bool = False
    is_web: bool = False
    is_reply: bool = False
    to_group: bool = False
    to_outside: bool = False
    is_polling: bool = False


class Stock:
    def __init__(self, networks: list[np.ndarray]) -> None:
        self.recordings = [_without_long_pauses(flows) for flows in networks]
        self.habits = [habit for flows in networks for habit in _habits(flows)]
        self.upkeep = [habit for habit in self.habits if habit.is_upkeep] or self.habits
        self.work = [habit for habit in self.habits if not (habit.is_upkeep or habit.to_group)] or self.habits
        served = [habit for habit in self.work if not habit.is_reply and habit.flows["dest_packets"].any()]
        self.web = [habit for habit in served if habit.is_web] or self.work


def _without_long_pauses(flows: np.ndarray) -> np.ndarray:
    pauses = np.minimum(np.abs(np.diff(flows["emitted"], prepend=flows["emitted"][0])), _LONGEST_PAUSE)
    return at_times(joined([flows]), np.cumsum(pauses))


def _habits(flows: np.ndarray) -> list[Habit]:
    seen = Activity().observe(flows)
    outside = ~is_private(flows["dest_hi"], flows["dest_lo"]) & ~seen["to_group"]
    uses = hashed(flows["src_lo"], seen["service"].astype(np.uint64) * 4 + seen["to_group"] + outside * np.uint64(2))
    traits, counts = service_traits(seen["service"].astype(np.int64)), np.unique(uses, return_counts=True)[1]
    groups = np.split(np.argsort(uses, kind="stable"), np.cumsum(counts[:-1]))
    kinds = (traits["upkeep"], traits["web"], traits["reply"], seen["to_group"], outside)
    return [Habit(flows.take(rows), *(bool(kind[rows[0]]) for kind in kinds)) for rows in groups]


class Dice:
    """Random choices, mostly spread evenly over orders of magnitude."""

    def __init__(self, seed: int | list[int]) -> None:
        self.rng = np.random.default_rng(seed)

    def chance(self, probability: float) -> bool:
        return bool(self.rng.random() < probability)

    def between(self, low: float, high: float) -> float:
        return float(np.exp(self.rng.uniform(np.log(low), np.log(max(high, low)))))

    def count(self, low: int, high: int) -> int:
        return int(self.between(low, high + 1))

    def pick[T](self, options: Sequence[T]) -> T:
        return options[int(self.rng.integers(len(options)))]

    def sample(self, flows: np.ndarray, count: int) -> np.ndarray:
        return flows.take(self.rng.integers(len(flows), size=count))

    def outside(self, count: int = 1) -> np.ndarray:
        return (IPV4_PREFIX + self.rng.integers(0x14000000, 0x63000000, count)).astype(np.uint64)

    def times(self, start: float, period: float, count: int) -> np.ndarray:
        gaps = self.rng.exponential(1, count) if self.chance(0.4) else self.rng.uniform(0.9, 1.1, count)
        return start + (np.cumsum(gaps) - gaps[0]) * period


def at_times(flows: np.ndarray, ends: np.ndarray) -> np.ndarray:
    flows["start"], flows["end"] = ends - (flows["end"] - flows["start"]), ends
    flows["emitted"] = np.floor(ends) + 1
    return flows


def between(flows: np.ndarray, source: int | np.ndarray | None, destination: int | np.ndarray | None) -> np.ndarray:
    """Gives the flows new IPv4 ends, and the MACs that go with them. None keeps an end."""
    for end, address in (("src", source), ("dest", destination)):
        if address is not None:
            lo = np.broadcast_to(np.asarray(address, np.uint64), len(flows))
            flows[f"{end}_hi"], flows[f"{end}_lo"] = 0, lo
            flows[f"{end}_mac"] = np.where(lo >> 16 == LAN >> 16, lo, GATEWAY) & np.uint64(0xFFFFFFFF)
    return flows


def resized(flows: np.ndarray, side: str, packets: float | np.ndarray, size: float | np.ndarray = 1.0) -> np.ndarray:
    before = flows[f"{side}_packets"].astype(np.float64)
    after = np.clip(np.round(before * packets), before > 0, 1e7)
    each = flows[f"{side}_bytes"] / np.maximum(before, 1)
    flows[f"{side}_packets"] = after
    flows[f"{side}_bytes"] = after * np.clip(each * size, np.minimum(each, 40), np.maximum(each, 1500))
    return flows


def unanswered(flows: np.ndarray, rows: np.ndarray | slice) -> np.ndarray:
    for name in ("dest_packets", "dest_bytes", "dest_flags", "continued"):
        flows[name][rows] = 0
    flows["start"][rows] = np.maximum(flows["start"][rows], flows["end"][rows] - 3)
    is_tcp = flows["proto"][rows] == TCP
    flows["src_flags"][rows] = np.where(is_tcp, SYN, flows["src_flags"][rows])
    flows["src_packets"][rows] = np.where(is_tcp, np.minimum(flows["src_packets"][rows], 3), flows["src_packets"][rows])
    flows["src_bytes"][rows] = np.where(is_tcp, flows["src_packets"][rows] * 60, flows["src_bytes"][rows])
    return flows


def plain(count: int, proto: int, size: int, src_flags: int = 0) -> np.ndarray:
    """Flows of one packet."""
    flows = np.zeros(count, FLOW)
    flows["proto"], flows["src_packets"], flows["src_bytes"], flows["src_flags"] = proto, 1, size, src_flags
    return flows
