"""A fixed set of 64-bit keys, looked up a batch at a time."""

import numpy as np

from edge_agent.rows import Rows

_KEY = np.dtype([("key", "u8")])


class KeySet:
    """Keys are numbered as they first come. Per-key arrays have one more row, for -1, the number of an unknown key."""

    def __init__(self, keys: np.ndarray) -> None:
        self._rows = Rows(_KEY, max(len(keys), 1))
        self.counts = np.bincount(self._rows.place(keys), minlength=len(self._rows) + 1).astype(np.int32)

    def __len__(self) -> int:
        return len(self._rows)

    def find(self, keys: np.ndarray) -> np.ndarray:
        return self._rows.find(keys)

    def count(self, keys: np.ndarray) -> np.ndarray:
        return self.counts[self.find(keys)]

    def total(self, keys: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        """For each of the set's keys, how often it is among `keys`, or the sum of their weights."""
        return np.bincount(self.find(keys), weights, len(self) + 1).astype(np.float32)


def firsts(keys: np.ndarray) -> np.ndarray:
    """Where each distinct key first comes."""
    numbers = Rows(_KEY, max(len(keys), 1)).place(keys)
    return np.flatnonzero(np.diff(np.maximum.accumulate(numbers), prepend=-1))
