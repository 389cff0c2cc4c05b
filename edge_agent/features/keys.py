"""A fixed set of 64-bit keys, looked up a batch at a time."""

import numpy as np


class KeySet:
    """Per-key arrays have one more row at the end, which is where -1, the index of an unknown key, points."""

    def __init__(self, keys: np.ndarray) -> None:
        unique, self.first, self.members, counts = np.unique(
            keys.astype(np.uint64), return_index=True, return_inverse=True, return_counts=True
        )
        self._keys = np.append(unique, ~np.uint64(0))
        self.counts = np.append(counts, 0)

    def __len__(self) -> int:
        return len(self.first)

    def find(self, keys: np.ndarray) -> np.ndarray:
        at = np.searchsorted(self._keys, keys.astype(np.uint64, copy=False))
        return np.where((self._keys[at] == keys) & (at < len(self)), at, -1)

    def count(self, keys: np.ndarray) -> np.ndarray:
        return self.counts[self.find(keys)]
