"""The numbers that name a frame's layers, and what the decoder notes on its way through them.

Each layer has one function, (frame, offset, packet, walk) -> (next layer, its offset), and a row in `peel.LAYERS`.
Every such function checks the length before it reads.
"""

import numpy as np

from edge_agent.capture.octets import be16, u8
from edge_agent.compiled import inlined

# A layer's number is its EtherType, or one of these plus its pcap link type, UDP port or IP protocol.
LINK, PORT, PROTOCOL, END = 0x10000, 0x20000, 0x30000, 0x30200

IPV4, ARP_LAYER, IPV6, ETHERNET, PPP, MPLS, VLAN, QINQ = 0x0800, 0x0806, 0x86DD, 0x6558, 0x880B, 0x8847, 0x8100, 0x88A8
PROFINET_LAYER, GOOSE_LAYER, LLDP_LAYER = 0x8892, 0x88B8, 0x88CC
SNAP, RAW_IP, WIFI, PRISM, RADIOTAP = 0, LINK + 101, LINK + 105, LINK + 119, LINK + 127
CAPWAP_WIFI, IP_BODY = PROTOCOL + 256, PROTOCOL + 257  # no registry has a number for these

# What ends decoding. REST is a later piece of a tunnel's packet, whose content was counted with the first piece.
DONE, REST, CUT_SHORT, MALFORMED, NOT_IP, UNKNOWN, ENCRYPTED = range(-1, -8, -1)

WALK = np.dtype(
    [
        ("src_mac", "u8"),  # of the last link header. A packet takes them only once its own header is read.
        ("dest_mac", "u8"),
        ("vlan", "i8"),
        ("wire_size", "i8"),
        ("hops", "i8"),  # the packet's time to live
        ("body", "i8"),  # where the bytes after the network header start
        ("end", "i8"),  # and end on the wire
        ("fragment", "i8"),  # 0 for a whole datagram, id + 1 for its first piece and -(id + 1) for later ones
        ("piece", "i8"),  # the fragment's offset
        ("tunnel", "i8"),  # the layer of the last tunnel entered, or 0
        ("carrier", "u8"),  # a hash of that tunnel's ends
    ]
)

Step = tuple[int, int]


@inlined
def typed(frame: np.ndarray, at: int) -> Step:
    """The layer that the EtherType at `at` names."""
    if at + 2 > len(frame):
        return CUT_SHORT, at
    return (be16(frame, at) if be16(frame, at) > 1500 else SNAP), at + 2


@inlined
def looks_like_ethernet(frame: np.ndarray, at: int) -> bool:
    """For tunnels that don't say where their content starts."""
    at += 12
    while at + 4 <= len(frame) and (be16(frame, at) == VLAN or be16(frame, at) == QINQ):
        at += 4
    if at + 4 > len(frame):
        return False
    kind, version = be16(frame, at), u8(frame, at + 2) >> 4
    if kind in (IPV4, IPV6):
        return version == (4 if kind == IPV4 else 6)
    return be16(frame, at + 2) == 1 if kind == ARP_LAYER else kind in (PROFINET_LAYER, GOOSE_LAYER, LLDP_LAYER)
