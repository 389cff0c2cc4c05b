"""OPC UA binary. The code is the request's type id. A node is text or an address, and its namespace is the space.

The stream's mode has a bit for each side that is amid a message's chunks. Encrypted messages give nothing.
"""

import numpy as np

from edge_agent.protocols.octets import INVALID, MORE, be32, four_letters, le16, le32, peek, routine, u8
from edge_agent.protocols.output import refusal, request, set_text
from edge_agent.protocols.record import UNKNOWN_CODE

_HELLO, _ACK, _ERROR, _REVERSE, _OPEN, _MESSAGE, _CLOSE = (
    four_letters(name + b"F") >> 8 for name in (b"HEL", b"ACK", b"ERR", b"RHE", b"OPN", b"MSG", b"CLO")
)
_READ, _WRITE, _WRITTEN, _CALL = 631, 673, 676, 712
_MAX_CHUNK = 1 << 24
_PAST = 1 << 32  # a place beyond any message
_STRING, _NODE = -1, -2
# By built-in type: its size, how else to skip it, or 0 if we can't.
_VALUE_SIZES = np.array([0, 1, 1, 1, 2, 2, 4, 4, 8, 8, 4, 8, _STRING, 8, 16, _STRING, _STRING, _NODE, 0, 4])


@routine
def recognise(start: np.ndarray) -> bool:
    return be32(start, 0) == _HELLO << 8 | ord("F") and 32 <= le32(start, 4) <= 8192


@routine
def measure(start: np.ndarray, stream: np.void) -> int:
    if len(start) < 8:
        return MORE
    kind, size = be32(start, 0) >> 8, le32(start, 4)
    is_secure = kind == _MESSAGE or kind == _OPEN or kind == _CLOSE
    is_known = is_secure or kind == _HELLO or kind == _ACK or kind == _ERROR or kind == _REVERSE
    return size if is_known and 8 <= size <= _MAX_CHUNK else INVALID


@routine
def _count(message: np.ndarray, at: int) -> int:
    """Of an array or a string, where -1 stands for none."""
    return le32(message, at) if at + 4 <= len(message) and u8(message, at + 3) < 128 else 0


@routine
def _after_string(message: np.ndarray, at: int) -> int:
    return at + 4 + _count(message, at)


@routine
def _after_node(message: np.ndarray, at: int) -> int:
    form = peek(message, at)
    if form == 3 or form == 5:
        return _after_string(message, at + 3)
    return at + (2 if form == 0 else 4 if form == 1 else 7 if form == 2 else 19 if form == 4 else _PAST)


@routine
def _after_extension(message: np.ndarray, at: int) -> int:
    at = _after_node(message, at)
    return _after_string(message, at + 1) if peek(message, at) > 0 else at + 1


@routine
def _node(message: np.ndarray, at: int) -> tuple[int, int]:
    """The namespace, and the number or -1, of a node that lies within the message."""
    form = u8(message, at)
    if form <= 1:
        return (u8(message, at + 1), le16(message, at + 2)) if form else (0, u8(message, at + 1))
    return le16(message, at + 1), le32(message, at + 3) if form == 2 else -1


@routine
def parse(message: np.ndarray, stream: np.void, out: np.void) -> None:
    kind = be32(message, 0) >> 8 if len(message) >= 28 else 0
    if kind != _MESSAGE and kind != _OPEN and kind != _CLOSE:
        return
    side = 1 if stream["from_client"] else 2
    is_later_chunk = stream["mode"] & side and stream["is_sure"]
    stream["mode"] = stream["mode"] & ~side | (side if u8(message, 3) == ord("C") else 0)
    at = 8 + (_after_string(message, _after_string(message, _after_string(message, 12))) if kind == _OPEN else 16)
    header = _after_node(message, at)
    if is_later_chunk or header > len(message):
        return
    (namespace, service), out["ticket"] = _node(message, at), le32(message, at - 4)
    if namespace or not (397 <= service < 1000 or 12208 <= service <= 12212):  # as when it is encrypted
        return
    if not stream["from_client"]:
        _reply(message, service, header + 12, stream, out)
        return
    # The header starts with the session's token, a secret.
    at = _after_extension(message, _after_string(message, _after_node(message, header) + 16) + 4)
    if service == _READ or service == _WRITE or service == _CALL:
        _nodes(message, service, at + (12 if service == _READ else 0), stream, out)
    if not out["item"]:
        request(out, stream, service, 0, 0, 0, 0)


@routine
def _reply(message: np.ndarray, service: int, at: int, stream: np.void, out: np.void) -> None:
    if service == _WRITTEN and 0 <= peek(message, at + 3) < 128 and peek(message, at + 4) == 0:
        at = _after_extension(message, at + 9) + 4 if not _count(message, at + 5) else at  # to the first node's result
    if peek(message, at + 3) >= 128:
        refusal(out, stream, _WRITE if service == _WRITTEN else UNKNOWN_CODE, le16(message, at + 2))


@routine
def _nodes(message: np.ndarray, service: int, at: int, stream: np.void, out: np.void) -> None:
    count, at = _count(message, at), at + 4
    for _ in range(count):
        if service == _CALL:  # the object comes before its method
            at = _after_node(message, at)
        end = _after_node(message, at)
        if end > len(message):
            return
        namespace, number = _node(message, at)
        set_text(out, message, at + 7, end if u8(message, at) == 3 else 0)
        request(out, stream, service, 0, namespace, max(number, 0), 1 if number >= 0 else 0)
        if service == _CALL:
            count, at = _count(message, end), end + 4
            for _ in range(min(count, len(message) - at)):
                at = _after_variant(message, at)
        else:
            at = _after_string(message, end + 4)
            at = _after_string(message, at + 2) if service == _READ else _after_value(message, at)


@routine
def _after_variant(message: np.ndarray, at: int) -> int:
    form, at = peek(message, at), at + 1
    if form == 0:
        return at
    size = _VALUE_SIZES[form & 63] if form & 0x40 == 0 and form & 63 < len(_VALUE_SIZES) else 0
    count, at = (_count(message, at), at + 4) if form & 0x80 else (1, at)
    if size >= 0:
        return at + count * size if size else _PAST
    while count and at < len(message):
        count, at = count - 1, _after_string(message, at) if size == _STRING else _after_node(message, at)
    return at


@routine
def _after_value(message: np.ndarray, at: int) -> int:
    has = peek(message, at)
    at = _after_variant(message, at + 1) if has & 1 else at + 1
    return at + 4 * (has >> 1 & 1) + 8 * ((has >> 2 & 1) + (has >> 3 & 1)) + 2 * ((has >> 4 & 1) + (has >> 5 & 1))


def describe(operation: np.void) -> str:
    return f"node ns={operation['space']};i={operation['address']}" if operation["count"] else ""
