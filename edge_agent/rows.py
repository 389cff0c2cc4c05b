"""Records with a 64-bit `key`, which kernels find and add in constant time, up to a fixed number."""

from collections.abc import Iterable

import numpy as np

from edge_agent.compiled import inlined, kernel, signed
from edge_agent.processor import AHEAD, prefetch

Table = tuple[np.ndarray, np.ndarray]  # the rows, and their index: a count, then an open-addressed hash table


class Rows:
    """Rows lie end to end in the order of their arrival, so a small site touches little of the memory."""

    def __init__(self, dtype: np.dtype, limit: int) -> None:
        self.limit = limit
        self.table: Table = np.zeros(limit, dtype), np.zeros(1 + (2 << (limit - 1).bit_length()), np.int32)

    def __len__(self) -> int:
        return int(self.table[1][0])

    @property
    def all(self) -> np.ndarray:
        """A view, valid until `keep` or `fill`."""
        return self.table[0][: len(self)]

    @property
    def room(self) -> int:
        return self.limit - len(self)

    def find(self, keys: np.ndarray) -> np.ndarray:
        """Each key's row, or -1."""
        places = np.empty(len(keys), np.int64)
        _find_each(self.table[0]["key"], self.table[1], np.ascontiguousarray(keys, np.uint64), places)
        return places

    def place(self, keys: np.ndarray) -> np.ndarray:
        """Each key's row, which is added if need be. The caller has made sure that there is room."""
        places = np.empty(len(keys), np.int64)
        _place_each(self.table[0]["key"], self.table[1], np.ascontiguousarray(keys, np.uint64), places)
        return places

    def fill(self, parts: Iterable[np.ndarray]) -> None:
        """Replaces all rows. They are copied as bytes, which is ten times faster than field by field."""
        count = 0
        for part in parts:
            self.table[0][count : count + len(part)].view(np.uint8)[:] = part.view(np.uint8)
            count += len(part)
        self._hold(count)

    def keep(self, is_kept: np.ndarray) -> None:
        if not is_kept.all():
            kept, rows = np.flatnonzero(is_kept), self.table[0]
            for start in range(0, len(kept), 8192):  # a copy of the whole would double the memory
                part = kept[start : start + 8192]
                rows[start : start + len(part)].view(np.uint8)[:] = rows.take(part).view(np.uint8)
            self._hold(len(kept))

    def _hold(self, count: int) -> None:
        rows, index = self.table
        rows[count : len(self)].view(np.uint8)[:] = 0
        if len(self):  # an empty index takes no memory until it is written
            index[:] = 0
        index[0] = count
        _reindex(rows["key"], index)


def highest(values: np.ndarray, count: int) -> np.ndarray:
    """Which are the `count` highest, for `keep`. Of equal ones, the later."""
    if not 0 < count < len(values):
        return np.full(len(values), count > 0)
    least = np.partition(values, -count)[-count]
    is_chosen = values > least
    is_chosen[np.flatnonzero(values == least)[np.count_nonzero(is_chosen) - count :]] = True
    return is_chosen


@inlined
def _home(index: np.ndarray, key: np.uint64) -> int:
    return signed((key * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(33)) & (len(index) - 2)


@inlined
def _look_ahead(keys: np.ndarray, index: np.ndarray, wanted: np.ndarray, number: int) -> None:
    if number + AHEAD < len(wanted):
        prefetch(index, 1 + _home(index, wanted[number + AHEAD]))
        prefetch(keys, max(index[1 + _home(index, wanted[number + AHEAD // 2])] - 1, 0))


@inlined
def _slot(keys: np.ndarray, index: np.ndarray, key: np.uint64) -> int:
    """Where the key is in the index, or would go."""
    mask, slot = len(index) - 2, _home(index, key)
    while index[1 + slot] and keys[index[1 + slot] - 1] != key:
        slot = (slot + 1) & mask
    return 1 + slot


@inlined
def find(table: Table, key: np.uint64) -> int:
    """The key's row, or -1."""
    rows, index = table
    return signed(index[_slot(rows["key"], index, key)]) - 1


@inlined
def place(table: Table, key: np.uint64) -> int:
    """The key's row, which is all zeros if it is new. The caller has made sure that there is room."""
    return _place(table[0]["key"], table[1], key)


@inlined
def _place(keys: np.ndarray, index: np.ndarray, key: np.uint64) -> int:
    slot = _slot(keys, index, key)
    if not index[slot]:
        keys[index[0]] = key
        index[0] += 1
        index[slot] = index[0]
    return signed(index[slot]) - 1


@kernel
def _find_each(keys: np.ndarray, index: np.ndarray, wanted: np.ndarray, places: np.ndarray) -> None:
    for number in range(len(wanted)):
        _look_ahead(keys, index, wanted, number)
        places[number] = index[_slot(keys, index, wanted[number])] - 1


@kernel
def _place_each(keys: np.ndarray, index: np.ndarray, wanted: np.ndarray, places: np.ndarray) -> None:
    for number in range(len(wanted)):
        _look_ahead(keys, index, wanted, number)
        places[number] = _place(keys, index, wanted[number])


@kernel
def _reindex(keys: np.ndarray, index: np.ndarray) -> None:
    for row in range(index[0]):
        index[_slot(keys, index, keys[row])] = row + 1
