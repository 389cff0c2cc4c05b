"""Which flows are left out: the agent's own, and under overload those that add least."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from edge_agent.features.catalog import MEASURE_NAMES
from edge_agent.flows.record import TCP, pack_addresses

BUDGET_SECONDS = 0.5  # of scoring, for one batch; batches come about once a second
_FEWEST = 2000
_BUSYNESS = [MEASURE_NAMES.index(name) for name in ("flow_burst", "target_burst", "sources", "new_sources")]


def connections_in(status: dict[str, Any]) -> list[tuple[str, int, str, int]]:
    """Those that a stored status names, unless it is damaged."""
    with suppress(ValueError, TypeError, OSError, OverflowError, AttributeError):
        found = [tuple(each) for each in status.get("connections", [])]
        for here, here_port, there, there_port in found:
            pack_addresses(address.partition("%")[0] for address in (here, there))
            np.array([here_port, there_port], np.uint16)
        return found
    return []


def without_own(flows: np.ndarray, connections: Sequence[tuple[str, int, str, int]]) -> np.ndarray:
    """Leaves out exactly these TCP connections, each as (address, port, address, port)."""
    ports = np.array([connection[1] for connection in connections], np.uint16)
    rows = np.flatnonzero(
        (flows["proto"] == TCP) & (np.isin(flows["src_port"], ports) | np.isin(flows["dest_port"], ports))
    )
    if not len(rows):
        return flows
    candidates, is_kept = flows.take(rows), np.ones(len(flows), bool)

    def is_at(end: str, address: str, port: int) -> np.ndarray:
        ((hi, lo),) = pack_addresses([address.partition("%")[0]])
        return (candidates[f"{end}_hi"] == hi) & (candidates[f"{end}_lo"] == lo) & (candidates[f"{end}_port"] == port)

    for here, here_port, there, there_port in connections:
        for near, far in (("src", "dest"), ("dest", "src")):
            is_kept[rows[is_at(near, here, here_port) & is_at(far, there, there_port)]] = False
    return flows.compress(is_kept)


class Shedder:
    def __init__(self) -> None:
        self.capacity = 50_000  # flows in one batch; follows the measured speed
        self.skipped = 0

    def fit(self, seen: np.ndarray, pieces: int) -> np.ndarray:
        """Half of a piece's share of the capacity goes to the quietest flows, and half to an even sample of the rest.

        So a flood is still reported, and so is a quiet attack under its cover.
        """
        half = max(self.capacity // pieces, _FEWEST // 2) // 2
        if len(seen) <= 2 * half:
            return seen
        order = np.argsort(seen["measures"][:, _BUSYNESS].sum(axis=1))
        kept = np.concatenate([order[:half], order[np.linspace(half, len(seen) - 1, half).astype(int)]])
        self.skipped += len(seen) - len(kept)
        return seen.take(np.sort(kept))

    def took(self, flows: int, seconds: float) -> None:
        if flows >= _FEWEST:
            self.capacity = max(_FEWEST, (self.capacity + int(flows / max(seconds, 1e-3) * BUDGET_SECONDS)) // 2)
