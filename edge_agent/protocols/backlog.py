"""Operations that wait for the flow records of their time."""

from collections import deque

import numpy as np

from edge_agent.protocols.record import OPERATION

_SIZE = OPERATION.itemsize


class Backlog:
    """Records are large and many, so each is copied once: into the array that it is taken in."""

    def __init__(self, usual: int) -> None:
        self._usual, self._bytes = usual, np.empty(0, np.uint8)
        self._parts: deque[tuple[int, float]] = deque()  # the size of each, and its last time
        self._count = 0

    def __len__(self) -> int:
        return self._count

    def add(self, operations: np.ndarray) -> None:
        if count := len(operations):
            if (self._count + count) * _SIZE > len(self._bytes):
                self._move(0, max(2 * self._count, self._usual) + count)
            self._bytes[self._count * _SIZE : (self._count + count) * _SIZE] = operations.view(np.uint8)
            self._parts.append((count, float(operations["time"][-1])))
            self._count += count

    def take(self, until: float) -> np.ndarray:
        """Those before a time, and as many more as keep a capture whose clock stands still from piling them up."""
        waiting, count = self._bytes[: self._count * _SIZE].view(OPERATION), 0
        while self._parts and (self._parts[0][1] < until or self._count - count > 8 * self._usual):
            count += self._parts.popleft()[0]
        if self._parts:
            size, last_time = self._parts[0]
            more = int(np.argmax(waiting["time"][count : count + size] >= until))
            self._parts[0], count = (size - more, last_time), count + more
        if count:
            self._count -= count
            self._move(count, self._count + count * 5 // 4)  # the next batch will be much like this one
        return waiting[:count]

    def _move(self, first: int, room: int) -> None:
        kept = self._bytes[first * _SIZE : (first + self._count) * _SIZE]
        self._bytes = np.empty(room * _SIZE, np.uint8)
        self._bytes[: len(kept)] = kept
