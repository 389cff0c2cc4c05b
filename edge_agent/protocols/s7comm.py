"""S7comm over TPKT and COTP. The code is the function, or 0 for user data, whose variant says what it asks.

The space is area << 16 | data block, and addresses count bytes. A block of the program has the area _BLOCK.
"""

import numpy as np

from edge_agent.protocols.octets import INVALID, MORE, be16, be32, four_letters, peek, routine, u8
from edge_agent.protocols.output import refusal, request, set_text
from edge_agent.protocols.record import UNKNOWN_CODE

# Variants of user data; the first seven are its function groups.
DEBUG, CYCLIC_READ, LIST_BLOCKS, CPU_SERVICE, PASSWORD, SEND_BLOCK, READ_CLOCK = range(1, 8)
SET_CLOCK, READ_STATUS, FORCE, HALT = range(8, 12)
START, INSERT, DELETE = range(1, 4)  # variants of function 0x28

_JOB, _ACK, _ACK_DATA, _USER_DATA = 1, 2, 3, 7
_ANY_AREA, _DATA_RANGES = 0x10, 0xB0  # other kinds of address are symbolic
_BLOCK, _COUNTERS, _TIMERS, _DATA, _INSTANCE_DATA = 0xFF, 0x1C, 0x1D, 0x84, 0x85
_PROGRAM, _INSERT, _DELETE = map(four_letters, (b"P_PROGRAM", b"_INSE", b"_DELE"))
_ELEMENT_SIZES = np.array([1, 1, 1, 1, 2, 2, 4, 4, 4, 2, 4, 4, 2, 1, 1, 8])
_AREAS = {0x80: "peripheral", 0x81: "input", 0x82: "output", 0x83: "flag", 0x84: "DB", 0x85: "DI", 0x86: "local"}
_BLOCKS = {8: "OB", 10: "DB", 11: "SDB", 12: "FC", 13: "SFC", 14: "FB", 15: "SFB"}


@routine
def recognise(start: np.ndarray) -> bool:
    return be16(start, 0) == 0x0300 and be32(start, 4) == 0x02F08032 and u8(start, 8) == _JOB


@routine
def measure(start: np.ndarray, stream: np.void) -> int:
    if len(start) < 4:
        return MORE
    return be16(start, 2) if be16(start, 0) == 0x0300 and be16(start, 2) >= 7 else INVALID


@routine
def parse(message: np.ndarray, stream: np.void, out: np.void) -> None:
    # MMS and S7comm-plus share the port and the outer layers.
    if len(message) < 18 or be16(message, 4) != 0x02F0 or u8(message, 7) != 0x32 or be16(message, 9) != 0:
        return
    kind, out["ticket"], function = u8(message, 8), be16(message, 11), u8(message, 17)
    if kind == _USER_DATA:
        _user_data(message, stream, out)
    elif (kind == _ACK or kind == _ACK_DATA) and len(message) >= 19:
        answered = peek(message, 19) if be16(message, 13) and len(message) > 19 else UNKNOWN_CODE
        if be16(message, 17):
            refusal(out, stream, answered, be16(message, 17))
        elif (answered == 4 or answered == 5) and 0 <= peek(message, 21) < 0xFF:
            refusal(out, stream, answered, u8(message, 21))
    elif kind == _JOB:
        if function == 4 or function == 5:
            _items(message, function, stream, out)
        elif 0x1A <= function <= 0x1D and len(message) >= 34:
            number = 0
            for at in range(29, 34):  # of a file name such as _0A00001P
                number = 10 * number + (u8(message, at) & 15)
            block = (u8(message, 28) & 15) + (9 if u8(message, 28) > ord("9") else 0)
            request(out, stream, function, 0, _BLOCK << 16 | block, number, 1)
        else:
            request(out, stream, function, _service(message, out) if function == 0x28 else 0, 0, 0, 0)


@routine
def _items(message: np.ndarray, function: int, stream: np.void, out: np.void) -> None:
    at = 19
    for _ in range(peek(message, 18)):
        if at + 12 <= len(message) and u8(message, at + 2) == _ANY_AREA:
            area, address, element = u8(message, at + 8), be32(message, at + 8) & 0xFFFFFF, u8(message, at + 3)
            size = be16(message, at + 4) * (_ELEMENT_SIZES[element] if element < len(_ELEMENT_SIZES) else 1)
            space = area << 16 | (be16(message, at + 6) if area == _DATA or area == _INSTANCE_DATA else 0)
            request(out, stream, function, 0, space, address >> (0 if _COUNTERS <= area <= _TIMERS else 3), size)
        end = at + 2 + max(peek(message, at + 1), 0)
        if peek(message, at + 2) == _DATA_RANGES:
            for part in range(at + 4, min(end, len(message)) - 4, 5):
                space = _DATA << 16 | be16(message, part + 1)
                request(out, stream, function, 0, space, be16(message, part + 3), u8(message, part))
        at = end
    if not out["item"]:
        request(out, stream, function, 0, 0, 0, 0)


@routine
def _service(message: np.ndarray, out: np.void) -> int:
    at = 28 + (be16(message, 25) if len(message) >= 27 else 0)
    if at + 4 > len(message):
        return 0
    set_text(out, message, at, at + u8(message, at - 1))
    name = be32(message, at)
    return START if name == _PROGRAM else INSERT if name == _INSERT else DELETE if name == _DELETE else 0


@routine
def _user_data(message: np.ndarray, stream: np.void, out: np.void) -> None:
    if len(message) < 25:
        return
    kind, group, function = u8(message, 22) >> 4, u8(message, 22) & 15, u8(message, 23)
    if kind == 4:
        variant = group if group <= READ_CLOCK else 0
        if group == READ_CLOCK and (function == 2 or function == 4):
            variant = SET_CLOCK
        elif group == CPU_SERVICE and function == 1:
            variant = READ_STATUS
        elif group == DEBUG and (function == 8 or function == 9):
            variant = FORCE
        elif group == DEBUG and (function == 10 or function == 12):
            variant = HALT
        request(out, stream, 0, variant, 0, 0, 0)
    elif kind == 8 and be16(message, 13) >= 12 and len(message) >= 29 and be16(message, 27):
        refusal(out, stream, 0, be16(message, 27))


def describe(operation: np.void) -> str:
    (area, block), first = divmod(int(operation["space"]), 1 << 16), int(operation["address"])
    if not operation["count"]:
        return ""
    if area == _BLOCK:
        return f"block {_BLOCKS.get(block, '')}{first}"
    if area in (_COUNTERS, _TIMERS):
        return f"{'counter' if area == _COUNTERS else 'timer'} {first}"
    place, last = f"{_AREAS.get(area, f'area {area}')}{block or ''}", first + int(operation["count"]) - 1
    return f"{place} byte {first}" if last == first else f"{place} bytes {first} to {last}"
