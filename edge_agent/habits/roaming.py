"""Pairs of hosts that agree on a new port each time, as in RTP, RPC and passive FTP. There, a new port is no news."""

import numpy as np

from edge_agent.features.keys import KeySet
from edge_agent.features.services import DYNAMIC, hashed, is_plain_port

_PASSING_USES = 2  # a port that was opened more often is a habit, with ranges of its own
_FEWEST_PORTS = 16


class Roaming:
    def __init__(self, services: np.ndarray, routes: np.ndarray, starts: np.ndarray) -> None:
        """Of each habit: its service, a key for its source and peer, and how many conversations it has had."""
        is_plain = is_plain_port(services)
        is_passing = is_plain & (starts < _PASSING_USES + 0.5)
        self._habits = KeySet(hashed(routes, services)[is_plain & ~is_passing])
        passing = hashed(routes, services >> 17)[is_passing]
        self._routes = KeySet(passing[KeySet(passing).count(passing) >= _FEWEST_PORTS])

    def services(self, services: np.ndarray, routes: np.ndarray) -> np.ndarray:
        """The flows' services, with all passing ports of a roaming pair as one. Well-known ports always stay apart."""
        if not len(self._routes):
            return services
        roams = (self._routes.find(hashed(routes, services >> 17)) >= 0) & is_plain_port(services)
        return np.where(roams & (self._habits.find(hashed(routes, services)) < 0), services | DYNAMIC, services)
