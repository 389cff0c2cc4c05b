"""A fixed set of 64-bit keys, looked up a batch at a time."""

import numpy as np


class KeySet:
    """Per-key arrays have one more row at the end, which is where -1, the index of an unknown key, points."""

    def __init__(self, keys: np.ndarray) -> None:
        unique, counts = np.unique(keys.astype(np.uint64), return_counts=True)
        self._keys = np.append(unique, ~np.uint64(0))
        self.counts = np.append(counts, 0).astype(np.int32)

    def __len__(self) -> int:
        return len(self._keys) - 1

    def find(self, keys: np.ndarray) -> np.ndarray:
        at = np.searchsorted(self._keys, keys.astype(np.uint64, copy=False))
        return np.where((self._keys[at] == keys) & (at < len(self)), at, -1)

    def count(self, keys: np.ndarray) -> np.ndarray:
        return self.counts[self.find(keys)]

    def total(self, keys: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        """For each of the set's keys, how often it is among `keys`, or the sum of their weights."""
        return np.bincount(self.find(keys), weights, len(self) + 1).astype(np.float32)
