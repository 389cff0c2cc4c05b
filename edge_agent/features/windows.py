"""The latest flows of each stream, as the windows that the network reads.

A stream is one device's use of one service. Whatever a device does for the first time is one more, and all unknown
devices share one. So an attack raises neither its neighbours' scores nor those of the device's usual traffic.

Windows never wait to fill: each second, a stream's new flows go at the end of a window, behind the ones before them.
A busy stream's windows don't overlap.
"""

from dataclasses import dataclass

import numpy as np

from edge_agent.errors import UserError
from edge_agent.features.catalog import FEATURES

STREAMS = 16384  # more than this share their histories
_NEVER_ZERO = FEATURES.index("baseline_span")


@dataclass(frozen=True)
class Layout:
    """What a model reads."""

    features: list[str]  # rebuilt by the network
    context: list[str]  # only conditions it
    steps: int
    mean: list[float]  # of the features, then the context
    scale: list[float]

    def __post_init__(self) -> None:
        if unknown := [name for name in self.features + self.context if name not in FEATURES]:
            raise UserError(f"unknown features {', '.join(unknown)}; this version has {', '.join(FEATURES)}")

    def rows(self, values: np.ndarray) -> np.ndarray:
        """(..., FEATURES) to this model's standardised columns. Padding, which is all zeros, stays so."""
        chosen = values.take([FEATURES.index(name) for name in self.features + self.context], axis=-1)
        chosen -= np.array(self.mean, np.float32)
        chosen /= np.array(self.scale, np.float32)
        chosen[values[..., _NEVER_ZERO] == 0] = 0
        return chosen

    def inputs(self, windows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(windows, steps, columns) as the network's features and context."""
        features, context = np.split(windows, [len(self.features)], axis=2)
        return np.ascontiguousarray(features), np.ascontiguousarray(context)


@dataclass(frozen=True)
class Windows:
    rows: np.ndarray  # (rows, columns): the batch's flows, then older ones
    members: np.ndarray  # (windows, steps) indices into rows
    window_of: np.ndarray  # (flows,) where each of the batch's flows is scored
    step_of: np.ndarray

    def __len__(self) -> int:
        return len(self.members)


class Windower:
    def __init__(self, steps: int, columns: int) -> None:
        self._steps = steps
        self._history = np.zeros((STREAMS, steps - 1, columns), np.float32)

    def cut(self, rows: np.ndarray, streams: np.ndarray, seconds: np.ndarray) -> Windows:
        """Windows for a batch of at least one flow."""
        count, past = len(rows), self._steps - 1
        streams = np.where(streams < 0, 0, 1 + streams % (STREAMS - 1)).astype(np.uint16)
        order = np.argsort(streams, kind="stable")
        streams, seconds, index = streams[order], seconds[order], np.arange(count)
        starts_stream = np.r_[True, streams[1:] != streams[:-1]]
        starts_second = starts_stream | np.r_[True, seconds[1:] != seconds[:-1]]
        starts_window = (index - np.maximum.accumulate(index * starts_second)) % self._steps == 0

        # One line of all streams end to end, each led by its history.
        present = streams[starts_stream]
        place = index + past * np.cumsum(starts_stream)
        line = np.empty(count + past * len(present), np.intp)
        line[place] = order
        line[(place[starts_stream, None] - np.arange(past, 0, -1)).ravel()] = count + np.arange(past * len(present))
        table = np.empty((len(line), rows.shape[1]), np.float32)
        table[:count], table[count:] = rows, self._history[present].reshape(-1, rows.shape[1])
        self._history[present] = table[line[place[np.roll(starts_stream, -1), None] - np.arange(past - 1, -1, -1)]]

        last, window = place[np.roll(starts_window, -1)], np.cumsum(starts_window) - 1
        window_of, step_of = np.empty(count, np.intp), np.empty(count, np.intp)
        window_of[order], step_of[order] = window, past - (last[window] - place)
        return Windows(table, line[last[:, None] - np.arange(past, -1, -1)], window_of, step_of)
