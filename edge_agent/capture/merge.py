"""Streams that are each in time order, as one.

A stream is opened only when its first time is reached, so rotated files are open one at a time and pass through
uncopied. If more than MAX_OPEN overlap, some are first merged into a temporary file.
"""

import pickle
import tempfile
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import IO, NamedTuple

import numpy as np

from edge_agent.flows.record import joined

MAX_OPEN = 32
NO_DATA: np.ndarray = np.zeros(0, np.uint8)

Batch = tuple[np.ndarray, np.ndarray]  # bytes, and records that may point into them with `offset` and `size`


class Stream(NamedTuple):
    first_time: float
    open: Callable[[], Iterator[Batch]]


class _Cursor:
    def __init__(self, batches: Iterator[Batch], time_field: str, files: int = 1) -> None:
        self._batches, self._time_field, self.files = batches, time_field, files
        self._data, self._records, self.times = NO_DATA, NO_DATA, np.zeros(0)

    def fill(self) -> bool:
        """False at the end of the stream."""
        while not len(self.times):
            if (batch := next(self._batches, None)) is None:
                return False
            self._data, self._records = batch
            # A record that is late in its own file keeps its place there.
            self.times = np.maximum.accumulate(self._records[self._time_field])
        return True

    def take_until(self, time: float) -> tuple[np.ndarray, Batch]:
        count = np.searchsorted(self.times, time, "right")
        taken = self.times[:count], (self._data, self._records[:count])
        self.times, self._records = self.times[count:], self._records[count:]
        return taken


def merged(streams: Sequence[Stream], time_field: str) -> Iterator[Batch]:
    """Batches in time order, each valid until the next."""
    if len(streams) == 1:
        return streams[0].open()
    return _merged([], deque(sorted(streams, key=lambda stream: stream.first_time)), time_field)


def _merged(cursors: list[_Cursor], waiting: deque[Stream], time_field: str) -> Iterator[Batch]:
    while (cursors := [cursor for cursor in cursors if cursor.fill()]) or waiting:
        horizon = min([cursor.times[-1] for cursor in cursors] + [waiting[0].first_time if waiting else np.inf])
        if parts := [cursor.take_until(horizon) for cursor in cursors if cursor.times[0] <= horizon]:
            yield parts[0][1] if len(parts) == 1 else _interleaved(parts)
            continue
        if len(cursors) == MAX_OPEN:
            # Those that stand for the fewest files, so that no record is copied more than a few times.
            spooled = sorted(cursors, key=lambda cursor: cursor.files)[: MAX_OPEN // 2]
            batches = _spooled(_merged(spooled, deque(), time_field))
            cursors = [cursor for cursor in cursors if cursor not in spooled]
            cursors.append(_Cursor(batches, time_field, sum(cursor.files for cursor in spooled)))
        cursors.append(_Cursor(waiting.popleft().open(), time_field))


def _interleaved(parts: list[tuple[np.ndarray, Batch]]) -> Batch:
    data, records = _packed([batch for _, batch in parts])
    return data, records.take(np.argsort(np.concatenate([times for times, _ in parts]), kind="stable"))


def _packed(batches: list[Batch]) -> Batch:
    """One copy of the records and of the bytes that they point to."""
    everything, spans, size, row = joined([records for _, records in batches]), [NO_DATA], 0, 0
    for data, records in batches:
        if len(data):
            start, end = int(records["offset"].min()), int((records["offset"] + records["size"]).max())
            everything["offset"][row : row + len(records)] += size - start
            spans.append(data[start:end])
            size += end - start
        row += len(records)
    return np.concatenate(spans), everything


def _spooled(batches: Iterable[Batch]) -> Iterator[Batch]:
    spool = tempfile.TemporaryFile()  # noqa: SIM115  # closed by _replayed
    count = 0
    for batch in batches:
        pickle.dump(_packed([batch]), spool)
        count += 1
    return _replayed(spool, count)


def _replayed(spool: IO[bytes], count: int) -> Iterator[Batch]:
    with spool:
        spool.seek(0)
        for _ in range(count):
            yield pickle.load(spool)  # nameless, and written just above
