"""The latest flows of each stream, as the windows that the network reads.

A stream is one device's use of one service. Whatever a device does for the first time is one more, and all unknown
devices share one. So an attack raises neither its neighbours' scores nor those of the device's usual traffic.

Windows never wait to fill: each second, a stream's new flows go at the end of a window, behind the ones before them.
A busy stream's windows don't overlap.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from calibration.heads import Inputs
from edge_agent.compiled import kernel
from edge_agent.errors import UserError
from edge_agent.features.catalog import COLUMNS, FEATURES, MEASURE_NAMES

STREAMS = 4096  # more than this share their histories
_NEVER_ZERO = FEATURES.index("baseline_span")

Place = tuple[np.ndarray, np.ndarray]  # of some flows: each one's window and step


def is_flow(values: np.ndarray) -> np.ndarray:
    """Which rows of COLUMNS aren't padding."""
    return values[..., _NEVER_ZERO] != 0


@dataclass(frozen=True)
class Layout:
    """What a model reads."""

    features: list[str]  # rebuilt by the network
    context: list[str]  # only conditions it
    steps: int
    mean: list[float]  # of the features, then the context
    scale: list[float]
    has_habit_heads: bool = False
    ceilings: list[float] | None = None  # of the context

    def __post_init__(self) -> None:
        if unknown := [name for name in self.features + self.context if name not in FEATURES]:
            raise UserError(f"unknown features {', '.join(unknown)}; this version has {', '.join(FEATURES)}")

    def rows(self, values: np.ndarray) -> np.ndarray:
        """(..., COLUMNS) to this model's standardised columns. Padding, which is all zeros, stays so."""
        chosen = values.take([FEATURES.index(name) for name in self.features + self.context], axis=-1)
        if self.ceilings:
            context = chosen[..., len(self.features) :]
            np.minimum(context, np.array(self.ceilings, np.float32), out=context)
        chosen -= np.array(self.mean, np.float32)
        chosen /= np.array(self.scale, np.float32)
        chosen[~is_flow(values)] = 0
        return chosen

    def inputs(self, windows: np.ndarray) -> Inputs:
        """(windows, steps, COLUMNS) as the graph takes them."""
        features, context = np.split(self.rows(windows), [len(self.features)], axis=2)
        inputs = {"features": np.ascontiguousarray(features), "context": np.ascontiguousarray(context)}
        if self.has_habit_heads:
            inputs["habit_heads"] = windows.take(self._head_columns, axis=2) * self._is_headed
        return inputs

    @property
    def shapes(self) -> dict[str, tuple[int, int]]:
        """Of one window's inputs."""
        empty = self.inputs(np.zeros((0, self.steps, len(COLUMNS)), np.float32))
        return {name: part.shape[1:] for name, part in empty.items()}

    @cached_property
    def _head_columns(self) -> np.ndarray:
        names = [f"{part}_{name}" for part in ("stretch", "shift") for name in self.features]
        return np.array([COLUMNS.index(name) if name in COLUMNS else 0 for name in names])

    @cached_property
    def _is_headed(self) -> np.ndarray:
        """The other features get the identity."""
        return np.tile(np.isin(self.features, MEASURE_NAMES), 2).astype(np.float32)


@dataclass(frozen=True)
class Windows:
    flows: np.ndarray  # those of the batch that are in them
    rows: np.ndarray  # (rows, columns): those flows, then older ones
    members: np.ndarray  # (windows, steps) indices into rows
    window_of: np.ndarray  # (flows,) where each of those flows is scored
    step_of: np.ndarray

    def __len__(self) -> int:
        return len(self.members)


class Windower:
    def __init__(self, steps: int, columns: int) -> None:
        self._steps = steps
        self._history = np.zeros((STREAMS, max(steps - 1, 1), columns), np.float32)  # a ring for each stream
        self._oldest = np.zeros(STREAMS, np.int64)

    def cut(
        self, rows: np.ndarray, streams: np.ndarray, seconds: np.ndarray, is_wanted: np.ndarray | None = None
    ) -> Windows:
        """Windows for a batch, or for those of its streams that have a wanted flow."""
        streams = np.where(streams < 0, 0, 1 + streams % (STREAMS - 1)).astype(np.uint16)
        is_active = np.zeros(STREAMS, bool)
        is_active[streams if is_wanted is None else streams[is_wanted]] = True
        flows, rows = np.flatnonzero(is_active[streams]), np.ascontiguousarray(rows, np.float32)
        windows = self._windows(flows, rows, streams[flows], seconds[flows])
        _remember(rows, streams, self._history, self._oldest, np.bincount(streams))
        return windows

    def _windows(self, flows: np.ndarray, rows: np.ndarray, streams: np.ndarray, seconds: np.ndarray) -> Windows:
        count, past = len(flows), self._steps - 1
        if not count:
            return Windows(flows, rows[:0], np.zeros((0, self._steps), np.intp), flows, flows)
        order = np.argsort(streams, kind="stable")
        streams, seconds, index = streams[order], seconds[order], np.arange(count)
        starts_stream = np.r_[True, streams[1:] != streams[:-1]]
        starts_second = starts_stream | np.r_[True, seconds[1:] != seconds[:-1]]
        starts_window = (index - np.maximum.accumulate(index * starts_second)) % self._steps == 0

        # One line of all streams end to end, each led by its history.
        present = streams[starts_stream, None]
        place = index + past * np.cumsum(starts_stream)
        line = np.empty(count + past * len(present), np.intp)
        line[place] = order
        line[(place[starts_stream, None] - np.arange(past, 0, -1)).ravel()] = count + np.arange(past * len(present))
        _, depth, columns = self._history.shape
        remembered = present.astype(np.intp) * depth + (self._oldest[present] + np.arange(past)) % depth
        table = np.empty((len(line), columns), np.float32)  # with `clip`, `take` writes straight into it
        rows.take(flows, axis=0, out=table[:count], mode="clip")
        self._history.reshape(-1, columns).take(remembered.ravel(), axis=0, out=table[count:], mode="clip")

        last, window = place[np.roll(starts_window, -1)], np.cumsum(starts_window) - 1
        window_of, step_of = np.empty(count, np.intp), np.empty(count, np.intp)
        window_of[order], step_of[order] = window, past - (last[window] - place)
        return Windows(flows, table, line[last[:, None] - np.arange(past, -1, -1)], window_of, step_of)


@kernel
def _remember(rows: np.ndarray, streams: np.ndarray, history: np.ndarray, oldest: np.ndarray, left: np.ndarray) -> None:
    """`left` counts each stream's flows, of which only the last few are worth copying."""
    for flow in range(len(streams)):
        stream = streams[flow]
        left[stream] -= 1
        if left[stream] < history.shape[1]:
            for column in range(rows.shape[1]):
                history[stream, oldest[stream], column] = rows[flow, column]
            oldest[stream] = (oldest[stream] + 1) % history.shape[1]
