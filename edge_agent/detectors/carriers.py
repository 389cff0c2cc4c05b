"""The flow records that carried an odd operation. They are complete only some seconds after it was judged."""

from collections import OrderedDict

import numpy as np

from edge_agent.features.services import hashed

_MOST = 4096


def _connections(flows: np.ndarray) -> np.ndarray:
    ends = (hashed(flows[f"{end}_lo"] ^ flows[f"{end}_hi"], flows[f"{end}_port"]) for end in ("src", "dest"))
    return sum(ends, np.zeros(len(flows), np.uint64))


class Carriers:
    def __init__(self) -> None:
        self._odd: OrderedDict[int, list[tuple[float, int, float]]] = OrderedDict()

    def note(self, flow: np.void, case: int, strength: float) -> None:
        """`flow` has the operation's connection and time."""
        connection = int(_connections(np.array([flow]))[0])
        self._odd[connection] = [*self._odd.pop(connection, [])[-_MOST:], (float(flow["end"]), case, strength)]
        if len(self._odd) > _MOST:
            self._odd.popitem(last=False)

    def mark(self, flows: np.ndarray, scores: np.ndarray, cases: np.ndarray) -> None:
        if not self._odd:
            return
        connections = _connections(flows)
        for row in np.flatnonzero(np.isin(connections, np.fromiter(self._odd, np.uint64))):
            connection, start, end = int(connections[row]), flows["start"][row], flows["end"][row]
            noted = self._odd.pop(connection, [])
            for _, case, strength in (each for each in noted if start <= each[0] <= end):
                scores[row], cases[row] = max(scores[row], strength), cases[row] or case
            if later := [each for each in noted if each[0] > end]:
                self._odd[connection] = later
