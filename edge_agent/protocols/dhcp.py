"""DHCP for IPv4. The code is the message type; the text is a client's host name."""

import numpy as np

from edge_agent.flows.record import IPV4_PREFIX
from edge_agent.protocols.octets import be32, be48, routine, u8
from edge_agent.protocols.output import emit, refusal, request, set_text
from edge_agent.protocols.record import OWN_NAME

_COOKIE, _REQUEST, _NAK = 0x63825363, 3, 6
_HOST_NAME, _WANTED_ADDRESS, _TYPE, _END = 12, 50, 53, 255


@routine
def parse(message: np.ndarray, stream: np.void, out: np.void) -> None:
    if len(message) < 240 or be32(message, 236) != _COOKIE:
        return
    out["from_server"] = u8(message, 0) == 2  # a relay and its server use the same port
    at, kind, wanted = 240, 0, 0
    while at + 2 <= len(message) and u8(message, at) != _END:
        option, end = u8(message, at), at + 2 + u8(message, at + 1)
        if at + 2 < end <= len(message):
            if option == _TYPE:
                kind = u8(message, at + 2)
            elif option == _WANTED_ADDRESS and end == at + 6:
                wanted = be32(message, at + 2)
            elif option == _HOST_NAME and not out["from_server"]:
                set_text(out, message, at + 2, end - (u8(message, end - 1) == 0))
        at = end if option else at + 1
    if kind == _NAK:
        _set_client(refusal(out, stream, _REQUEST, _NAK), message, 0)
    elif kind:
        request(out, stream, kind, 0, 0, 0, 0)
    if out["text_size"]:
        _set_client(emit(out, stream, OWN_NAME, 0, 0), message, wanted if kind == _REQUEST else 0)


@routine
def _set_client(made: np.void, message: np.ndarray, wanted: int) -> None:
    """The packet's own addresses may be a relay's, or a broadcast."""
    made["src_mac"] = be48(message, 28) if u8(message, 2) == 6 else 0
    made["src_hi"], made["src_lo"] = 0, IPV4_PREFIX | (be32(message, 12) or wanted)
