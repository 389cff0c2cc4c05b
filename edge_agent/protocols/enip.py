"""EtherNet/IP with CIP. The code is the CIP service, or else the encapsulation command.

A tag is text, and its element the address. Otherwise the space is class << 16 | attribute, and the address is the
instance. Unconnected Send and Multiple Service Packet only wrap other requests, which are reported in their place.
"""

import numpy as np

from edge_agent.flows.record import TCP
from edge_agent.protocols.octets import INVALID, MORE, le16, le32, peek, routine, u8
from edge_agent.protocols.output import NO_TICKET, add_letter, add_text, refusal, request

ENCAPSULATION, CONNECTION, PCCC_READ, PCCC_WRITE, PCCC_MODE = range(1, 6)
_SEND_UNCONNECTED, _SEND_CONNECTED, _CONNECTED_DATA, _UNCONNECTED_DATA = 0x6F, 0x70, 0xB1, 0xB2
_MULTIPLE, _EXECUTE_PCCC, _UNCONNECTED_SEND, _REPLY = 0x0A, 0x4B, 0x52, 0x80
_CONNECTION_MANAGER, _PCCC_OBJECT = 6, 0x67
_PARTIAL_TRANSFER = 6
_MAX_SERVICES, _MAX_WRAPPERS = 512, 8


@routine
def measure(start: np.ndarray, stream: np.void) -> int:
    if len(start) < 24:
        return MORE
    command = le16(start, 0)
    is_known = command == 4 or 0x63 <= command <= 0x66 or 0x6F <= command <= 0x73 or (not command and stream["is_sure"])
    return 24 + le16(start, 2) if is_known and le32(start, 20) == 0 else INVALID


@routine
def parse(message: np.ndarray, stream: np.void, out: np.void) -> None:
    if measure(message, stream) <= 0:
        return
    command = le16(message, 0)
    if command != _SEND_UNCONNECTED and command != _SEND_CONNECTED:
        if stream["from_client"] and (out["packet"]["proto"] == TCP or le16(message, 2) == 0):
            request(out, stream, command, ENCAPSULATION, 0, 0, 0)
        return
    at = 32
    while at + 4 <= len(message):
        kind, end = le16(message, at), at + 4 + le16(message, at + 2)
        if kind == _CONNECTED_DATA or kind == _UNCONNECTED_DATA:
            _services(_unwrapped(message[at + (6 if kind == _CONNECTED_DATA else 4) : end])[0], stream, out)
            return
        at = end


@routine
def _body_at(cip: np.ndarray) -> int:
    return 4 + 2 * max(peek(cip, 3), 0) if peek(cip, 0) >= _REPLY else 2 + 2 * max(peek(cip, 1), 0)


@routine
def _unwrapped(cip: np.ndarray) -> tuple[np.ndarray]:
    """In a tuple, as a routine can't return a bare array."""
    for _ in range(_MAX_WRAPPERS):
        at = _body_at(cip)
        if at + 4 > len(cip) or u8(cip, 0) != _UNCONNECTED_SEND:
            break
        if not ((u8(cip, 2) == 0x20 and u8(cip, 3) == 6) or le32(cip, 2) == 0x60021):  # class 6, in one byte or two
            break
        cip = cip[at + 4 : at + 4 + le16(cip, at + 2)]
    return (cip,)


@routine
def _services(cip: np.ndarray, stream: np.void, out: np.void) -> None:
    at = _body_at(cip)
    if at + 2 > len(cip) or u8(cip, 0) & 127 != _MULTIPLE:
        _service(cip, stream, out)
        return
    count, out["ticket"] = min(le16(cip, at), _MAX_SERVICES, (len(cip) - at - 2) // 2), NO_TICKET
    for index in range(count):
        _service(_unwrapped(cip[at + le16(cip, at + 2 + 2 * index) :])[0], stream, out)


@routine
def _service(cip: np.ndarray, stream: np.void, out: np.void) -> None:
    out["item"] = out["text_size"] = 0
    if len(cip) < 2:
        return
    service, end = u8(cip, 0), _body_at(cip)
    if service >= _REPLY:
        if peek(cip, 2) > 0 and u8(cip, 2) != _PARTIAL_TRANSFER:
            refusal(out, stream, service - _REPLY, u8(cip, 2))
        return
    kind, attribute, address = _path(cip[2:end], out) if end <= len(cip) else (0, 0, -1)
    variant = CONNECTION if kind == _CONNECTION_MANAGER and service > _EXECUTE_PCCC else 0
    if kind == _PCCC_OBJECT and service == _EXECUTE_PCCC:
        variant = _pccc(cip[end + max(peek(cip, end), 0) :])
    request(out, stream, service, variant, kind << 16 | attribute, max(address, 0), 1 if address >= 0 else 0)


@routine
def _path(path: np.ndarray, out: np.void) -> tuple[int, int, int]:
    """The class, the attribute, and the instance or a tag's element, or -1. A tag's name becomes the text."""
    at, kind, attribute, address = 0, 0, 0, -1
    while at + 2 <= len(path):
        segment, value = u8(path, at), u8(path, at + 1)
        size = 2 + value + value % 2 if segment == 0x91 else 10 if segment == 0x34 else 2 + 2 * (segment & 3)
        if at + size > len(path) or (segment != 0x91 and segment >> 5 != 1):
            break
        if segment == 0x91:
            if out["text_size"]:
                add_letter(out, ord("."))
            add_text(out, path, at + 2, at + 2 + value)
        else:
            value = value if size == 2 else le16(path, at + 2) if size == 4 else le32(path, at + 2)
            if segment & 0x1C == 0:
                kind = value & 0xFFFF
            elif segment & 0x1C == 0x10:
                attribute = value & 0xFFFF
            elif segment & 0x1C == 4 or (segment & 0x1C == 8 and not kind):
                address = value
        at += size
    return kind, attribute, address


@routine
def _pccc(command: np.ndarray) -> int:
    """The protocol of older Allen-Bradley controllers. What isn't known to read counts as a write."""
    kind, function = peek(command, 0), peek(command, 4)
    if kind == 0x0F and (function == 0x80 or function == 0x3A):
        return PCCC_MODE
    reads = function == 0x01 or function == 0x68 or function == 0xA1 or function == 0xA2
    return PCCC_READ if kind == 1 or (kind == 6 and function <= 3) or (kind == 0x0F and reads) else PCCC_WRITE


def describe(operation: np.void) -> str:
    (kind, attribute), address = divmod(int(operation["space"]), 1 << 16), operation["address"]
    if not kind:
        return f"element {address}" if operation["count"] else ""
    words = f"class {kind}" + (f" instance {address}" if operation["count"] else "")
    return words + (f" attribute {attribute}" if attribute else "")
