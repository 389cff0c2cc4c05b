"""IEC 61850 GOOSE. The text is the control block. It has no operations, so the codes are ours.

A publisher repeats its state for ever. Only its first frame and a change of the state's number give a record.
"""

import numpy as np

from edge_agent.compiled import mix
from edge_agent.protocols.octets import be16, peek, routine, u8
from edge_agent.protocols.output import note, request, set_text, text_hash

FIRST_STATE, NEW_STATE, EARLIER_STATE = range(3)
_PDU, _CONTROL_BLOCK, _STATE_NUMBER = 0x61, 0x80, 0x85


@routine
def _value(message: np.ndarray, at: int) -> tuple[int, int]:
    """Where the value of the BER element at `at` starts and ends."""
    size = max(peek(message, at + 1), 0)
    if size == 0x82 and at + 4 <= len(message):
        return at + 4, at + 4 + be16(message, at + 2)
    return (at + 3, at + 3 + max(peek(message, at + 2), 0)) if size == 0x81 else (at + 2, at + 2 + size)


@routine
def parse(message: np.ndarray, stream: np.void, out: np.void) -> None:
    at = _value(message, 8)[0] if peek(message, 8) == _PDU else len(message)
    while at < len(message):
        tag, (start, at) = u8(message, at), _value(message, at)
        if tag == _CONTROL_BLOCK:
            set_text(out, message, start, at)
        elif tag == _STATE_NUMBER and at <= len(message):
            state = 0
            for place in range(start, at):
                state = (state << 8 | u8(message, place)) & 0xFFFFFFFF
            key = mix(text_hash(out), out["packet"]["src_mac"])
            known = note(out, key)
            if known["key"] != key or known["number"] != state:
                code = FIRST_STATE if known["key"] != key else NEW_STATE if state > known["number"] else EARLIER_STATE
                known["key"], known["number"] = key, state
                request(out, stream, code, 0, 0, 0, 0)
            return
