"""Cuts a batch of traffic into the engine's steps, so that a flood takes no more memory than a busy second."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

FLOWS_AT_ONCE = 8192


class Piece(NamedTuple):
    flows: np.ndarray
    now: float
    operations: np.ndarray


def pieces_of(flows: np.ndarray, now: float, operations: np.ndarray) -> Iterator[Piece]:
    """At least one. A second is split only if it fills a piece, as its flows are judged together."""
    while len(flows) > FLOWS_AT_ONCE:
        seconds = flows["emitted"][: FLOWS_AT_ONCE + 1]
        earlier = np.flatnonzero(seconds != seconds[-1])
        count = earlier[-1] + 1 if len(earlier) else FLOWS_AT_ONCE
        then = float(seconds[count - 1])
        asked = count_before(operations, then)
        yield Piece(flows[:count], then, operations[:asked])
        flows, operations = flows[count:], operations[asked:]
    yield Piece(flows, now, operations)


def count_before(operations: np.ndarray, time: float) -> int:
    """They are nearly, but not quite, in order of time."""
    return int(np.searchsorted(np.maximum.accumulate(operations["time"]), time))
