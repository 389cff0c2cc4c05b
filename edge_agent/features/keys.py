"""A fixed set of 64-bit keys, looked up a batch at a time."""

import numpy as np

from edge_agent.rows import Rows

_KEY = np.dtype([("key", "u8")])


class KeySet:
    """Keys are numbered as they first come. Per-key arrays have one more row, for -1, the number of an unknown key."""

    def __init__(self, keys: np.ndarray) -> None:
        self._rows = rows = Rows(_KEY, max(len(keys), 1))
        self.counts = np.bincount(rows.place(keys), minlength=len(rows) + 1).astype(np.int32)
        if 2 * len(rows) < len(keys):  # an index that is sized for the repeats would be resident all the same
            self._rows = Rows(_KEY, len(rows))
            self._rows.place(rows.all["key"])

    def __len__(self) -> int:
        return len(self._rows)

    def find(self, keys: np.ndarray) -> np.ndarray:
        return self._rows.find(keys)

    def has(self, keys: np.ndarray) -> np.ndarray:
        return self.find(keys) >= 0

    def count(self, keys: np.ndarray) -> np.ndarray:
        return self.counts[self.find(keys)]

    def total(self, keys: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        """For each of the set's keys, how often it is among `keys`, or the sum of their weights."""
        return np.bincount(self.find(keys), weights, len(self) + 1).astype(np.float32)


def numbered(keys: np.ndarray) -> np.ndarray:
    """Numbers the distinct keys as they first come, without sorting."""
    return Rows(_KEY, max(len(keys), 1)).place(keys)


def firsts(keys: np.ndarray) -> np.ndarray:
    """Where each distinct key first comes."""
    return np.flatnonzero(np.diff(np.maximum.accumulate(numbered(keys)), prepend=-1))
