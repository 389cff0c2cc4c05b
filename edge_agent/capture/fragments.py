"""What follows an IP header. Fragments are not reassembled: later pieces borrow what the first one said."""

import numpy as np

from edge_agent.capture.headers import transport
from edge_agent.capture.layers import DONE, REST, Step
from edge_agent.capture.peel import tunnel_of
from edge_agent.compiled import inlined, mix

SLOTS = 4096
# A slot holds a datagram's first piece and, apart from it, two addresses that were seen to be a tunnel's ends.
FRAGMENT = np.dtype(
    [("datagram", "u8"), ("carrier", "u8"), ("src_port", "u2"), ("dest_port", "u2"), ("is_tunnel", "?")], align=True
)


@inlined
def ip_body(frame: np.ndarray, at: int, packet: np.void, walk: np.void, fragments: np.ndarray) -> Step:
    walk["body"] = at
    if walk["tunnel"]:
        fragments[walk["carrier"] % np.uint64(SLOTS)]["carrier"] = walk["carrier"]
    if walk["fragment"] < 0:
        return _later_piece(packet, walk, fragments), at
    layer, at = transport(frame, at, packet, walk)
    layer = tunnel_of(layer, packet)
    if layer != DONE:
        walk["tunnel"], walk["carrier"] = layer, _ends(packet)
    if walk["fragment"]:
        datagram = mix(_ends(packet), walk["fragment"])
        first = fragments[datagram % np.uint64(SLOTS)]
        first["datagram"], first["is_tunnel"] = datagram, layer != DONE
        first["src_port"], first["dest_port"] = packet["src_port"], packet["dest_port"]
    return layer, at


@inlined
def _ends(packet: np.void) -> np.uint64:
    return mix(mix(packet["src_lo"], packet["dest_lo"]), packet["proto"])


@inlined
def _later_piece(packet: np.void, walk: np.void, fragments: np.ndarray) -> int:
    ends = _ends(packet)
    datagram = mix(ends, -walk["fragment"])
    first = fragments[datagram % np.uint64(SLOTS)]
    is_tunnel = fragments[ends % np.uint64(SLOTS)]["carrier"] == ends  # which holds even if this piece overtook
    if first["datagram"] == datagram:
        packet["src_port"], packet["dest_port"] = first["src_port"], first["dest_port"]
        is_tunnel = is_tunnel and first["is_tunnel"]
    return REST if is_tunnel else DONE
