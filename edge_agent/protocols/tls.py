"""The TLS client hello, code 1. The text is the server's name. A fatal alert in the clear is a refusal."""

import numpy as np

from edge_agent.protocols.octets import INVALID, MORE, be16, peek, routine, u8
from edge_agent.protocols.output import add_host, refusal, request

HELLO, _ALERT, _HANDSHAKE = 1, 21, 22


@routine
def recognise(start: np.ndarray) -> bool:
    """An encrypted handshake record starts with anything, so the hello's own length and version count too."""
    is_hello = u8(start, 1) == 3 and u8(start, 5) == HELLO and u8(start, 6) == 0 and u8(start, 9) == 3
    return is_hello and be16(start, 7) + 4 >= be16(start, 3) > 4


@routine
def measure(start: np.ndarray, stream: np.void) -> int:
    """All other records are passed over unread."""
    if not stream["from_client"]:
        return 7 if len(start) >= 7 and be16(start, 0) == _ALERT << 8 | 3 and be16(start, 3) == 2 else INVALID
    if len(start) >= 6 and be16(start, 0) == 0x1403 and be16(start, 3) == 1:  # may come before a second hello
        return 6
    if u8(start, 0) != _HANDSHAKE:
        return INVALID
    return MORE if len(start) < 10 else 5 + be16(start, 3) if recognise(start) else INVALID


@routine
def parse(message: np.ndarray, stream: np.void, out: np.void) -> None:
    if u8(message, 0) == _ALERT and len(message) == 7 and u8(message, 5) == 2:
        refusal(out, stream, HELLO, u8(message, 6))
    if u8(message, 0) != _HANDSHAKE or len(message) < 10:
        return
    at = 44 + max(peek(message, 43), 0)  # past the session id, then the ciphers and the compression methods
    at += 2 + (be16(message, at) if at + 2 <= len(message) else 0)
    at += 3 + max(peek(message, at), 0)
    while at + 9 <= len(message):
        if be16(message, at) == 0:
            if at + 9 + be16(message, at + 7) <= min(len(message), at + 4 + be16(message, at + 2)):
                add_host(out, message, at + 9, at + 9 + be16(message, at + 7))
            break
        at += 4 + be16(message, at + 2)
    request(out, stream, HELLO, 0, 0, 0, 0)
