"""MQTT 3.1, 3.1.1 and 5. The code is the packet type; the text is a topic, a filter or a client id.

The stream's mode is the version that CONNECT gave, or 0. User names, passwords, wills and payloads are never read.
"""

import numpy as np

from edge_agent.compiled import mix
from edge_agent.protocols.octets import INVALID, MORE, be16, be32, four_letters, peek, routine, u8
from edge_agent.protocols.output import add_text, note, own_name, refusal, request, set_text

CONNECT, _CONNACK, PUBLISH, _PUBACK, _PUBREC, _PUBREL, _PUBCOMP, SUBSCRIBE, _SUBACK, UNSUBSCRIBE = range(1, 11)
_PING, _PONG = 12, 13
DELIVERY = 1  # the variant of a PUBLISH from the broker
_MQTT, _MQISDP = four_letters(b"MQTT"), four_letters(b"MQIsdp")


@routine
def _number(message: np.ndarray, at: int) -> tuple[int, int]:
    """A number of one to four bytes and what follows it. Otherwise -1, and how far it got."""
    value = 0
    for shift in range(0, 28, 7):
        if at >= len(message):
            break
        value, at = value | (u8(message, at) & 127) << shift, at + 1
        if u8(message, at - 1) < 128:
            return value, at
    return -1, at


@routine
def _string_end(message: np.ndarray, at: int) -> int:
    return at + 2 + (be16(message, at) if at + 2 <= len(message) else 0)


@routine
def _after_properties(message: np.ndarray, at: int) -> int:
    size, at = _number(message, at)
    return at + size if size >= 0 else len(message)


@routine
def recognise(start: np.ndarray) -> bool:
    at = _number(start, 1)[1]
    if at + 6 > len(start):
        return False
    size, name = be16(start, at), be32(start, at + 2)
    return (size == 4 and name == _MQTT) or (size == 6 and name == _MQISDP)


@routine
def measure(start: np.ndarray, stream: np.void) -> int:
    kind, flags = u8(start, 0) >> 4, u8(start, 0) & 15
    if kind == _PUBREL or kind == SUBSCRIBE or kind == UNSUBSCRIBE:
        is_valid = flags & 6 == 2
    else:
        is_valid = flags & 6 != 6 if kind == PUBLISH else flags == 0 and kind != 0
    size, at = _number(start, 1)
    if not is_valid or (size < 0 and at == 5) or ((kind == _PING or kind == _PONG) and size > 0):
        return INVALID
    if size < 0:
        return MORE
    end = _string_end(start, at)
    if kind == PUBLISH and end > at + size:
        return INVALID
    if stream["is_sure"] or at + size == len(start):
        return at + size
    # This may be the middle of a payload, which must not pass for a topic.
    if kind == CONNECT:
        return at + size if len(start) < at + 6 or recognise(start) else INVALID
    if kind != PUBLISH:
        return at + size if at + size < len(start) or size < 256 else INVALID
    for place in range(at + 2, min(end, len(start))):
        if u8(start, place) < 32 or u8(start, place) > 126:
            return INVALID
    return at + size if end <= at + 1024 else INVALID


@routine
def parse(message: np.ndarray, stream: np.void, out: np.void) -> None:
    kind = u8(message, 0) >> 4
    size, at = _number(message, 1)
    if size < 0:
        return
    if kind == PUBLISH:
        _publish(message, at, stream, out)
    elif not stream["from_client"]:
        _reply(message, kind, at, stream, out)
    elif kind == CONNECT and recognise(message):
        version_at = _string_end(message, at)
        stream["mode"] = max(peek(message, version_at), 0) & 127  # bridges set the top bit
        at = _after_properties(message, version_at + 4) if stream["mode"] == 5 else version_at + 4
        set_text(out, message, at + 2, _string_end(message, at))
        request(out, stream, CONNECT, 0, 0, 0, 0)
        own_name(out, stream)
    elif kind == SUBSCRIBE or kind == UNSUBSCRIBE:
        _filters(message, kind, at + 2, at + size, stream, out)
    elif kind == _PING or kind > _PONG:
        request(out, stream, kind, 0, 0, 0, 0)


@routine
def _publish(message: np.ndarray, at: int, stream: np.void, out: np.void) -> None:
    end, alias = _string_end(message, at), 0
    set_text(out, message, at + 2, end)
    if stream["mode"] == 5 or (stream["mode"] == 0 and end == at + 2):  # only version 5 has empty topics
        alias = _alias(message, end + (2 if u8(message, 0) & 6 else 0))
    if alias:
        key = mix(stream["key"], 2 * alias + stream["from_client"])
        known = note(out, key)
        if out["text_size"]:
            known["key"], known["number"] = key, out["text_size"]
            for index in range(out["text_size"]):
                known["text"][index] = out["text"][index]
        elif known["key"] == key:
            add_text(out, known["text"][:], 0, known["number"])
    unknown = 0 if out["text_size"] else alias
    request(out, stream, PUBLISH, 0 if stream["from_client"] else DELIVERY, 0, unknown, min(unknown, 1))


@routine
def _alias(message: np.ndarray, at: int) -> int:
    size, at = _number(message, at)
    end = min(at + size, len(message))
    while at + 3 <= end:
        name = u8(message, at)
        if name == 35:
            return be16(message, at + 1)
        if name == 1 or name == 2:
            at += 2 if name == 1 else 5
        elif name == 11:
            at = _number(message, at + 1)[1]
        else:
            at = _string_end(message, _string_end(message, at + 1) if name == 38 else at + 1)
    return 0


@routine
def _filters(message: np.ndarray, kind: int, at: int, end: int, stream: np.void, out: np.void) -> None:
    options = 1 if kind == SUBSCRIBE else 0
    has_properties = stream["mode"] == 5
    if stream["mode"] == 0:  # without CONNECT, it is version 3 if that reading fills the message exactly
        place = at
        while place + 2 <= len(message) and be16(message, place):
            place = _string_end(message, place) + options
        has_properties = place != end
    if has_properties:
        at = _after_properties(message, at)
    while not out["item"] or _string_end(message, at) <= len(message):
        set_text(out, message, at + 2, _string_end(message, at))
        request(out, stream, kind, 0, 0, 0, 0)
        at = _string_end(message, at) + options


@routine
def _reply(message: np.ndarray, kind: int, at: int, stream: np.void, out: np.void) -> None:
    if kind == _CONNACK and peek(message, at + 1) > 0:
        refusal(out, stream, CONNECT, u8(message, at + 1))
    elif (kind == _PUBACK or kind == _PUBREC) and peek(message, at + 2) >= 0x80:
        refusal(out, stream, PUBLISH, u8(message, at + 2))
    elif kind == _SUBACK:
        first = _after_properties(message, at + 2) if stream["mode"] == 5 else at + 2
        for place in range(first if stream["mode"] else max(first, len(message) - 1), len(message)):
            if u8(message, place) >= 0x80:
                refusal(out, stream, SUBSCRIBE, u8(message, place))
                break


def describe(operation: np.void) -> str:
    return f"topic alias {operation['address']}" if operation["count"] else ""
