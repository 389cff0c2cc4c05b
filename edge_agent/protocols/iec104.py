"""IEC 60870-5-104. The code is the type; the space is the station's common address, and the address is the point."""

import numpy as np

from edge_agent.protocols.octets import INVALID, MORE, le16, routine, u8
from edge_agent.protocols.output import refusal, request

_FIRST_COMMAND, _READ, _FIRST_PARAMETER = 45, 102, 110
_ACTIVATION, _DEACTIVATION, _NEGATIVE = 6, 8, 0x40


@routine
def measure(start: np.ndarray, stream: np.void) -> int:
    if u8(start, 0) != 0x68:
        return INVALID
    return MORE if len(start) < 2 else 2 + u8(start, 1) if 4 <= u8(start, 1) <= 253 else INVALID


@routine
def parse(message: np.ndarray, stream: np.void, out: np.void) -> None:
    if len(message) < 15 or u8(message, 2) & 1 or u8(message, 6) < _FIRST_COMMAND:  # no I-frame, or a measurement
        return
    kind, cause, station = u8(message, 6), u8(message, 8) & 63, le16(message, 10)
    point = le16(message, 12) | u8(message, 14) << 16
    out["ticket"] = station << 24 | point
    if u8(message, 8) & _NEGATIVE or 44 <= cause <= 47:
        refusal(out, stream, kind, cause)
    elif cause == _ACTIVATION or cause == _DEACTIVATION or (stream["from_client"] and kind >= _READ and cause != 7):
        # Confirmations echo the type with another cause. Reads and file transfers have causes of their own.
        out["from_server"] = False
        has_point = kind < 100 or kind == _READ or kind >= _FIRST_PARAMETER
        request(out, stream, kind, 0, station, point if has_point else 0, 1 if has_point else 0)


def describe(operation: np.void) -> str:
    station = f"station {operation['space']}"
    return f"point {operation['address']} of {station}" if operation["count"] else station if operation["space"] else ""
