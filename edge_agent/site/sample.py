"""A bounded sample of traffic that keeps every rare habit, however chatty the common ones are."""

import numpy as np

from edge_agent.features.activity import OBSERVATION
from edge_agent.features.catalog import MEASURE_NAMES
from edge_agent.features.services import hashed
from edge_agent.flows.record import joined

MAX_FLOWS = 50_000

NOTE = np.dtype(
    [
        ("case", "u8"),  # the case that the flow was part of, or 0
        ("age", "f8"),  # seconds that the site had been watched when the flow came
        ("trusted", "?"),  # accepted by the operator: never trimmed or forgotten
    ]
)
_SPREADING = [MEASURE_NAMES.index(name) for name in ("hosts_contacted", "ports_contacted", "sources", "new_sources")]


class Sample:
    def __init__(self, seen: np.ndarray | None = None, notes: np.ndarray | None = None, limit: int = MAX_FLOWS) -> None:
        self._limit, self._count = limit, 0
        self._seen, self._notes = [np.zeros(0, OBSERVATION)], [np.zeros(0, NOTE)]
        if seen is not None:
            self.add(seen, notes)

    def __len__(self) -> int:
        return self._count

    def add(self, seen: np.ndarray, notes: np.ndarray | None = None) -> None:
        if not len(seen):
            return
        self._seen.append(seen)
        self._notes.append(np.zeros(len(seen), NOTE) if notes is None else notes)
        self._count += len(seen)
        if self._count > self._limit or len(self._seen) > 1000:
            seen, notes = self.arrays()
            if self._count > self._limit:
                kept = _thinned(seen, notes, self._limit * 2 // 3)
                self._seen, self._notes, self._count = [seen.take(kept)], [notes.take(kept)], len(kept)

    def arrays(self) -> tuple[np.ndarray, np.ndarray]:
        """The OBSERVATIONs and their NOTEs, in the order in which they came."""
        if len(self._seen) > 1:
            self._seen, self._notes = [joined(self._seen)], [joined(self._notes)]
        return self._seen[0], self._notes[0]


def uses_of(seen: np.ndarray) -> np.ndarray:
    """A key for each flow's source address and service."""
    return hashed(hashed(seen["flow"]["src_hi"], seen["flow"]["src_lo"]), seen["service"])


def _thinned(seen: np.ndarray, notes: np.ndarray, count: int) -> np.ndarray:
    """The same number of flows from each channel, as far as it has them, starting with its extremes."""
    flows, measures, uses = seen["flow"], seen["measures"], uses_of(seen)
    channels = hashed(hashed(uses, flows["dest_hi"]), flows["dest_lo"])
    # A scan or forged flood makes a channel of every flow. As one, it can't crowd the site's own out.
    channels[seen["failed"] & (measures[:, _SPREADING].max(axis=1) > np.log(30))] = 0
    # A flow draws the same lot each time, so that repeated thinning favours neither old nor new ones.
    lots = hashed(flows["end"].view(np.uint64), flows["src_port"]) >> np.uint64(2)
    lots |= np.where(notes["trusted"] | _is_extreme(measures, uses), np.uint64(0), np.uint64(1 << 62))
    by_lot = np.argsort(lots)
    order = by_lot[np.argsort(channels[by_lot], kind="stable")]
    index, ordered = np.arange(len(seen)), channels[order]
    rank = np.empty(len(seen), np.intp)
    rank[order] = index - np.maximum.accumulate(index * np.r_[True, ordered[1:] != ordered[:-1]])
    return np.sort(by_lot[np.argsort(rank[by_lot], kind="stable")[:count]])


def _is_extreme(measures: np.ndarray, uses: np.ndarray) -> np.ndarray:
    """For each use and measure, one flow that holds the record."""
    order = np.argsort(uses)
    starts = np.flatnonzero(np.r_[True, np.diff(uses[order]) != 0])
    is_extreme = np.zeros(len(uses), bool)
    for column in measures.T:
        # Measures aren't negative, so their bits sort as they do, and the row can ride in the low half.
        ranked = column[order].view(np.uint32).astype(np.int64) << 32 | order
        is_extreme[np.maximum.reduceat(ranked, starts) & 0xFFFFFFFF] = True
    return is_extreme
