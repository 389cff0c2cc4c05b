"""BACnet/IP. The code is the service; the space is object type << 22 | property, and the address is the instance.

The text names a device behind a router, as network:address in hexadecimal.
"""

import numpy as np

from edge_agent.protocols.octets import be16, be32, peek, routine, u8
from edge_agent.protocols.output import add_letter, refusal, request
from edge_agent.protocols.record import UNKNOWN_CODE

UNCONFIRMED = 1
_CONFIRMED, _ERROR, _REJECT, _ABORT = 0, 5, 6, 7
_FORWARDED, _DISTRIBUTE, _BROADCAST = 4, 9, 11
_LOW_BITS = _NO_PROPERTY = (1 << 22) - 1
_TYPES = (
    "analog input", "analog output", "analog value", "binary input", "binary output", "binary value", "calendar",
    "command", "device", "event enrollment", "file", "group", "loop", "multi-state input", "multi-state output",
    "notification class", "program", "schedule", "averaging", "multi-state value", "trend log",
)  # fmt: skip
_PROPERTIES = {76: "object list", 77: "name", 81: "out-of-service flag", 85: "present value", 87: "priority array"}


@routine
def parse(message: np.ndarray, stream: np.void, out: np.void) -> None:
    function = peek(message, 1)
    at = 10 if function == _FORWARDED else 4
    if u8(message, 0) != 0x81 or not (function == _FORWARDED or _DISTRIBUTE <= function <= _BROADCAST):
        return
    control = peek(message, at + 1)
    if peek(message, at) != 1 or control & 0x80:  # the network layer's own messages
        return
    route = at = at + 2
    if control & 0x20:
        at += 3 + max(peek(message, at + 2), 0)
    route_end = at
    if control & 0x08:
        at += 3 + max(peek(message, at + 2), 0)
    at += 1 if control & 0x20 else 0
    if at + 2 > len(message):
        return
    kind, is_segmented = u8(message, at) >> 4, u8(message, at) & 8
    if kind > UNCONFIRMED:
        if _ERROR <= kind <= _ABORT and at + 3 <= len(message):
            out["ticket"] = u8(message, at + 1)
            refusal(out, stream, u8(message, at + 2) if kind == _ERROR else UNKNOWN_CODE, u8(message, len(message) - 1))
        return
    if route_end > route + 3:
        _add_hex(message, route, route + 2, out)
        add_letter(out, ord(":"))
        _add_hex(message, route + 3, route_end, out)
    out["from_server"] = False  # every device is a client too, on the same port
    if kind == UNCONFIRMED:
        out["ticket"] = 256
        request(out, stream, u8(message, at + 1), UNCONFIRMED, 0, 0, 0)
    elif at + (6 if is_segmented else 4) <= len(message) and not (is_segmented and u8(message, at + 3)):
        out["ticket"], at = u8(message, at + 2), at + (6 if is_segmented else 4)
        _objects(message, u8(message, at - 1), at, stream, out)


@routine
def _add_hex(message: np.ndarray, start: int, end: int, out: np.void) -> None:
    for place in range(2 * start, 2 * end):
        digit = u8(message, place >> 1) >> (0 if place & 1 else 4) & 15
        add_letter(out, digit + (ord("0") if digit < 10 else ord("a") - 10))


@routine
def _objects(message: np.ndarray, service: int, at: int, stream: np.void, out: np.void) -> None:
    """Walks the tags. Those inside a value are deeper, so they never pass for an object or a property."""
    is_multiple = service == 14 or service == 16
    has_property = is_multiple or service == 8 or service == 9 or service == 12 or service == 15 or service == 26
    # Context tag 0, context tag 1, or the application tag of an object identifier.
    object_tag = 0x0C if has_property else 0x1C if service == 5 or service == 28 else 0xC4
    depth, name = 0, -1
    while at < len(message):
        tag, size = u8(message, at), u8(message, at) & 7
        at += 2 if tag >> 4 == 15 else 1
        if tag & 0x0E == 0x0E:
            depth += -1 if tag & 1 else 1
            continue
        if size == 5:
            size, at = max(peek(message, at), 0), at + 1
            if size == 254 and at + 2 <= len(message):
                size, at = be16(message, at), at + 2
        size = 0 if tag & 0xF8 == 0x10 else size  # a Boolean is its own value
        if at + size > len(message):
            break
        if depth == 0 and tag == object_tag:
            name = be32(message, at)
        elif has_property and name >= 0 and depth == is_multiple and tag & 0xF8 == (8 if is_multiple else 0x18):
            number = 0
            for place in range(at, at + min(size, 3)):
                number = number << 8 | u8(message, place)
            request(out, stream, service, 0, name & ~_LOW_BITS | number & _LOW_BITS, name & _LOW_BITS, 1)
        at += size
    if not out["item"]:
        space, address, count = (name | _NO_PROPERTY, name & _LOW_BITS, 1) if name >= 0 else (0, 0, 0)
        request(out, stream, service, 0, space, address, count)


def describe(operation: np.void) -> str:
    if not operation["count"]:
        return ""
    kind, number = divmod(int(operation["space"]), 1 << 22)
    name = f"{_TYPES[kind] if kind < len(_TYPES) else f'type {kind} object'} {operation['address']}"
    return name if number == _NO_PROPERTY else f"{_PROPERTIES.get(number, f'property {number}')} of {name}"
