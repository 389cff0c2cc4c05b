"""LLDP. It asks nothing, and gives the sender's system name, or else a chassis id that is a name, as PROFINET's is."""

import numpy as np

from edge_agent.protocols.octets import be16, peek, routine
from edge_agent.protocols.output import own_name, set_text

_CHASSIS, _SYSTEM_NAME, _LOCALLY_ASSIGNED = 1, 5, 7


@routine
def parse(message: np.ndarray, stream: np.void, out: np.void) -> None:
    at = 0
    while at + 2 <= len(message) and be16(message, at):
        kind, end = be16(message, at) >> 9, at + 2 + (be16(message, at) & 511)
        if kind == _CHASSIS and peek(message, at + 2) == _LOCALLY_ASSIGNED:
            set_text(out, message, at + 3, end)
        elif kind == _SYSTEM_NAME and end > at + 2:
            set_text(out, message, at + 2, end)
        at = end
    own_name(out, stream)
