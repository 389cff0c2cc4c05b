"""HTTP/1. The code is our number for the method; the text is the host and path, without query or credentials.

The stream's mode says that a request's body comes in chunks. Of a reply, only a status that starts a segment is read.
"""

import numpy as np

from edge_agent.protocols.octets import INVALID, MORE, be32, four_letters, peek, routine, u8
from edge_agent.protocols.output import add_host, add_path, refusal, request
from edge_agent.protocols.record import UNKNOWN_CODE

METHODS = ("GET", "POST", "PUT", "DELETE", "HEAD", "PATCH", "OPTIONS", "CONNECT", "TRACE")  # numbered from 1
_STARTS = np.array([four_letters(f"{method} ".encode()) for method in METHODS])
_SIZES = np.array([len(method) for method in METHODS])
_HTTP = four_letters(b"HTTP")
_VERSION, _HOST, _LENGTH, _ENCODING = (
    np.frombuffer(text, np.uint8) for text in (b" http/1.", b"host:", b"content-length:", b"transfer-encoding:")
)
_MAX_BODY = 1 << 30


@routine
def _method(start: np.ndarray) -> int:
    for index in range(len(_STARTS) if len(start) >= 4 else 0):
        if be32(start, 0) == _STARTS[index] and peek(start, _SIZES[index]) == ord(" "):
            return index + 1
    return 0


@routine
def _find(message: np.ndarray, letter: int, at: int, end: int) -> int:
    while at < end and u8(message, at) != letter:
        at += 1
    return at


@routine
def _says(message: np.ndarray, at: int, words: np.ndarray) -> bool:
    matched = 0
    while matched < len(words) and peek(message, at + matched) | 32 == words[matched]:
        matched += 1
    return matched == len(words)


@routine
def _number(message: np.ndarray, at: int, base: int) -> int:
    value = 0
    while True:
        letter = peek(message, at)
        digit = letter - ord("0") if letter <= ord("9") else (letter | 32) - ord("a") + 10
        if 0 <= digit < base:
            value = min(value * base + digit, _MAX_BODY)
        elif letter != ord(" ") or value:
            return value
        at += 1


@routine
def recognise(start: np.ndarray) -> bool:
    """RTSP and SIP have the same methods, so the version decides, unless the line is cut short before it."""
    method = _method(start)
    if not method:
        return False
    target = _SIZES[method - 1] + 1
    end = _find(start, ord(" "), target, len(start))
    return _says(start, end, _VERSION) if end + 8 <= len(start) else peek(start, target) == ord("/")


@routine
def measure(start: np.ndarray, stream: np.void) -> int:
    """A request's head, or the line before a chunk."""
    if not stream["from_client"]:
        return 12 if len(start) >= 12 and be32(start, 0) == _HTTP else INVALID
    end = _find(start, ord("\n"), 0, len(start))
    if not _method(start):
        if end == len(start):
            return MORE if len(start) < 16 else INVALID
        return end + 1 if end <= 1 or stream["mode"] else INVALID
    if end < len(start) and not recognise(start):
        return INVALID
    while end < len(start):
        line, end = end + 1, _find(start, ord("\n"), end + 1, len(start))
        if end - line <= 1 and end < len(start):
            return end + 1
    return MORE


@routine
def parse(message: np.ndarray, stream: np.void, out: np.void) -> None:
    if not stream["from_client"]:
        if _number(message, 9, 10) >= 400:
            refusal(out, stream, UNKNOWN_CODE, _number(message, 9, 10))
    elif recognise(message):
        _request(message, stream, out)
    elif stream["mode"] and len(message) > 2:
        size = _number(message, 0, 16)
        out["trailing"], stream["mode"] = size + 2 if size and stream["is_sure"] else 0, size > 0


@routine
def _request(message: np.ndarray, stream: np.void, out: np.void) -> None:
    host = host_end = stream["mode"] = 0
    at = first_end = _find(message, ord("\n"), 0, len(message))
    while at < len(message):
        line, at = at + 1, _find(message, ord("\n"), at + 1, len(message))
        if at == len(message):
            break
        if _says(message, line, _HOST):
            host, host_end = line + len(_HOST), at
        elif _says(message, line, _LENGTH):
            out["trailing"] = _number(message, line + len(_LENGTH), 10)
        elif _says(message, line, _ENCODING):
            stream["mode"] = 1
    if stream["mode"] or u8(message, len(message) - 1) != ord("\n"):
        out["trailing"] = 0
    path = _SIZES[_method(message) - 1] + 1
    end = _find(message, ord(" "), path, first_end)
    if peek(message, path) != ord("/") and peek(message, path) != ord("*"):  # a proxy is given the host too
        slash = _find(message, ord("/"), path, end)
        host = slash + 2 if peek(message, slash + 1) == ord("/") and slash + 2 <= end else path
        host_end = path = min(_find(message, ord("/"), host, end), _find(message, ord("?"), host, end))
    if end < len(message):
        _add_authority(message, host, host_end, out)
        add_path(out, message, path, end)
    request(out, stream, _method(message), 0, 0, 0, 0)


@routine
def _add_authority(message: np.ndarray, start: int, end: int, out: np.void) -> None:
    while start < end and u8(message, end - 1) <= ord(" "):
        end -= 1
    first = end
    while first > start and u8(message, first - 1) > ord(" ") and u8(message, first - 1) != ord("@"):
        first -= 1
    add_host(out, message, first, end)
