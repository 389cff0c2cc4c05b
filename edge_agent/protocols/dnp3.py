"""DNP3 over TCP or UDP. The code is the application function; the space is outstation << 16 | group << 8 | variation.

Only the first link frame of a request is read, which holds its function and first objects.
"""

import numpy as np

from edge_agent.protocols.octets import INVALID, MORE, be16, le16, routine, u8
from edge_agent.protocols.output import refusal, request
from edge_agent.protocols.record import UNKNOWN_CODE

_START, _RESPONSE, _RELAY_OUTPUT, _ANALOG_OUTPUT, _CLASSES = 0x0564, 129, 12, 41, 60
_GROUPS = {
    0: "device attribute", 1: "binary input", 2: "binary input event", 3: "double-bit input", 10: "binary output",
    _RELAY_OUTPUT: "relay output", 20: "counter", 21: "frozen counter", 22: "counter event", 30: "analog input",
    32: "analog input event", 34: "deadband", 40: "analog output status", _ANALOG_OUTPUT: "analog output", 50: "time",
    70: "file", 80: "internal indication",
}  # fmt: skip


@routine
def _is_header(start: np.ndarray) -> bool:
    crc = 0
    for at in range(8):
        crc ^= u8(start, at)
        for _ in range(8):
            crc = crc >> 1 ^ (0xA6BC if crc & 1 else 0)
    return be16(start, 0) == _START and u8(start, 2) >= 5 and crc ^ 0xFFFF == le16(start, 8)


@routine
def recognise(start: np.ndarray) -> bool:
    return u8(start, 3) >= 0x80 and _is_header(start)


@routine
def measure(start: np.ndarray, stream: np.void) -> int:
    if len(start) < 10:
        return MORE
    size = u8(start, 2) - 5
    return 10 + size + 2 * ((size + 15) // 16) if _is_header(start) else INVALID


@routine
def parse(message: np.ndarray, stream: np.void, out: np.void) -> None:
    at = 0
    while at < len(message):  # a datagram may hold several frames
        size, count = measure(message[at:], stream), 0
        if size <= 0:
            return
        while count < u8(message, at + 2) - 5 and at + 10 + count + count // 16 * 2 < len(message):
            out["scratch"][count] = u8(message, at + 10 + count + count // 16 * 2)  # a CRC follows every 16 bytes
            count += 1
        if count >= 3 and out["scratch"][0] & 0x40:
            _application(out["scratch"][1:count], le16(message, at + 4), stream, out)
        at += size


@routine
def _application(body: np.ndarray, outstation: int, stream: np.void, out: np.void) -> None:
    out["ticket"], out["item"], function = u8(body, 0) & 31, 0, u8(body, 1)
    if function == _RESPONSE and len(body) >= 4:
        if u8(body, 3) & 7:  # the function, the object or a parameter is not supported
            refusal(out, stream, UNKNOWN_CODE, u8(body, 3) & 7)
        elif len(body) > 8 and _command_size(u8(body, 4), u8(body, 5)) and u8(body, len(body) - 1) & 127:
            refusal(out, stream, UNKNOWN_CODE, 256 + (u8(body, len(body) - 1) & 127))  # an echoed command's status
    elif function < _RESPONSE:
        out["from_server"] = False  # outstations may dial their master
        _objects(body, outstation << 16, stream, out)
        if not out["item"]:
            request(out, stream, function, 0, outstation << 16, 0, 0)


@routine
def _command_size(group: int, variation: int) -> int:
    if group == _ANALOG_OUTPUT:
        return 3 if variation == 2 else 9 if variation == 4 else 5
    return 11 if group == _RELAY_OUTPUT and variation == 1 else 0


@routine
def _objects(body: np.ndarray, outstation: int, stream: np.void, out: np.void) -> None:
    """Goes on for as long as the size of the objects' values is known."""
    function, at = u8(body, 1), 2
    has_values = not (function == 1 or 7 <= function <= 10 or 20 <= function <= 22)
    while at + 3 <= len(body):
        space, prefix, form = outstation | be16(body, at), u8(body, at + 2) >> 4, u8(body, at + 2) & 15
        value_size = _command_size(u8(body, at), u8(body, at + 1)) if has_values else 0
        width, at = 2 if form == 1 or form == 8 else 1, at + 3
        if form <= 1 and at + 2 * width <= len(body):
            first, last = _index(body, at, width), _index(body, at + width, width)
            request(out, stream, function, 0, space, first, max(last - first + 1, 0))
            at += 2 * width + max(last - first + 1, 0) * value_size
        elif (form == 7 or form == 8) and 1 <= prefix <= 2 and at + width <= len(body):
            count, at = _index(body, at, width), at + width
            for _ in range(count if value_size or not has_values else 1):
                if at + prefix > len(body):
                    return
                request(out, stream, function, 0, space, _index(body, at, prefix), 1)
                at += prefix + value_size
        else:
            request(out, stream, function, 0, space, 0, 0)
            if form != 6:  # which means all points
                at += width if form == 7 or form == 8 else len(body)
        if has_values and not value_size:
            return


@routine
def _index(body: np.ndarray, at: int, width: int) -> int:
    return le16(body, at) if width == 2 else u8(body, at)


def describe(operation: np.void) -> str:
    space, first, count = (int(operation[name]) for name in ("space", "address", "count"))
    outstation, group, variation = f"outstation {space >> 16}", space >> 8 & 255, space & 255
    if not space & 0xFFFF:
        return outstation if space else ""
    name = f"class {variation - 1} data" if group == _CLASSES else _GROUPS.get(group, f"group {group} point")
    span = "" if not count else f" {first}" if count == 1 else f"s {first} to {first + count - 1}"
    return f"{name}{span} of {outstation}"
