"""CoAP over UDP. The code is the method; the text is the path, without its query."""

import numpy as np

from edge_agent.protocols.octets import be16, peek, routine, u8
from edge_agent.protocols.output import add_letter, add_path, refusal, request
from edge_agent.protocols.record import UNKNOWN_CODE

_LAST_METHOD, _FIRST_ERROR, _LAST_ERROR, _PATH, _PAYLOAD = 7, 128, 191, 11, 0xFF


@routine
def _extended(message: np.ndarray, nibble: int, at: int) -> tuple[int, int]:
    """An option's number or size, and what follows it: past the end, if it can't be read."""
    if nibble < 13:
        return nibble, at
    if nibble == 13:
        return 13 + peek(message, at), at + 1
    return (269 + be16(message, at), at + 2) if nibble == 14 and at + 2 <= len(message) else (0, len(message) + 1)


@routine
def parse(message: np.ndarray, stream: np.void, out: np.void) -> None:
    if len(message) < 4 or u8(message, 0) >> 6 != 1 or u8(message, 0) & 15 > 8:
        return
    code, at, option = u8(message, 1), 4 + (u8(message, 0) & 15), 0
    for place in range(4, min(at, len(message))):  # the token pairs a reply with its request
        out["ticket"] = (out["ticket"] * 31 + u8(message, place)) & 0xFFFFFFFF
    if _FIRST_ERROR <= code <= _LAST_ERROR:
        refusal(out, stream, UNKNOWN_CODE, 100 * (code >> 5) + (code & 31))
    if not 1 <= code <= _LAST_METHOD or u8(message, 0) & 0x20:  # only confirmable and non-confirmable ones ask
        return
    while at < len(message) and u8(message, at) != _PAYLOAD and option <= _PATH:
        step, start = _extended(message, u8(message, at) >> 4, at + 1)
        size, start = _extended(message, u8(message, at) & 15, start)
        option, at = option + step, start + size
        if at > len(message) and option <= _PATH:
            out["text_size"] = 0
        elif option == _PATH:
            add_letter(out, ord("/"))
            add_path(out, message, start, at)
    out["from_server"] = False  # devices that are managed over CoAP are asked on the port that they call from
    request(out, stream, code, 0, 0, 0, 0)
