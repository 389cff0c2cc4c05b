"""Link headers, and the tags between them and the network header."""

import numpy as np

from edge_agent.capture.layers import (
    CUT_SHORT,
    ENCRYPTED,
    ETHERNET,
    IPV4,
    IPV6,
    LINK,
    MALFORMED,
    MPLS,
    NOT_IP,
    PPP,
    RAW_IP,
    SNAP,
    UNKNOWN,
    WIFI,
    Step,
    looks_like_ethernet,
    typed,
)
from edge_agent.capture.octets import be16, be32, be48, le16, le32, u8
from edge_agent.compiled import inlined

_SNAP_HEADER, _SPANNING_TREE = 0xAAAA0300, 0x4242
_NFLOG_HEADER, _NFLOG_ADDRESS, _NFLOG_PAYLOAD = 1, 8, 9


@inlined
def ethernet(frame: np.ndarray, at: int, packet: np.void, walk: np.void) -> Step:
    if at + 14 > len(frame):
        return CUT_SHORT, at
    walk["dest_mac"], walk["src_mac"] = be48(frame, at), be48(frame, at + 6)
    if at:  # a tunnel's VLAN is not that of the frames in it
        walk["vlan"] = 0
    return typed(frame, at + 12)


@inlined
def vlan(frame: np.ndarray, at: int, packet: np.void, walk: np.void) -> Step:
    if at + 2 <= len(frame) and be16(frame, at) & 0xFFF:  # 0 only gives a priority
        walk["vlan"] = be16(frame, at) & 0xFFF
    return typed(frame, at + 2)


@inlined
def four_byte_tag(frame: np.ndarray, at: int, packet: np.void, walk: np.void) -> Step:
    return typed(frame, at + 4)


@inlined
def six_byte_tag(frame: np.ndarray, at: int, packet: np.void, walk: np.void) -> Step:
    return typed(frame, at + 6)


@inlined
def fabricpath(frame: np.ndarray, at: int, packet: np.void, walk: np.void) -> Step:
    return ETHERNET, at + 2


@inlined
def backbone_bridge(frame: np.ndarray, at: int, packet: np.void, walk: np.void) -> Step:
    return ETHERNET, at + 4


@inlined
def macsec(frame: np.ndarray, at: int, packet: np.void, walk: np.void) -> Step:
    if at >= len(frame):
        return CUT_SHORT, at
    is_encrypted, names_channel = u8(frame, at) & 0x08, u8(frame, at) & 0x20
    return (ENCRYPTED, at) if is_encrypted else typed(frame, at + (14 if names_channel else 6))


@inlined
def snap(frame: np.ndarray, at: int, packet: np.void, walk: np.void) -> Step:
    if at + 8 > len(frame) or be16(frame, at) == _SPANNING_TREE:
        return NOT_IP, at
    if be32(frame, at) >> 8 != _SNAP_HEADER >> 8:
        return UNKNOWN, at
    if be32(frame, at + 2) & 0xFFFFFF not in (0, 0xF8):  # under a vendor's own code, as in CDP, no EtherType follows
        return NOT_IP, at
    return be16(frame, at + 6), at + 8


@inlined
def mpls(frame: np.ndarray, at: int, packet: np.void, walk: np.void) -> Step:
    """Nothing says what follows the last label, and a MAC address may start like an IP header or a control word."""
    if at + 10 > len(frame):
        return CUT_SHORT, at
    if not u8(frame, at + 2) & 1:
        return MPLS, at + 4
    at += 4
    version = u8(frame, at) >> 4
    size = be16(frame, at + 2) if version == 4 else be16(frame, at + 4) + 40
    if version in (4, 6) and (at + size == walk["wire_size"] or not looks_like_ethernet(frame, at)):
        return RAW_IP, at
    has_control_word = version == 0 and not looks_like_ethernet(frame, at)
    return ETHERNET, at + (4 if has_control_word else 0)


@inlined
def cooked(frame: np.ndarray, at: int, packet: np.void, walk: np.void) -> Step:
    if at + 16 <= len(frame) and u8(frame, at + 5) == 6:
        walk["src_mac"] = be48(frame, at + 6)
    return typed(frame, at + 14)


@inlined
def cooked_2(frame: np.ndarray, at: int, packet: np.void, walk: np.void) -> Step:
    if at + 20 > len(frame):
        return CUT_SHORT, at
    if u8(frame, at + 11) == 6:
        walk["src_mac"] = be48(frame, at + 12)
    return typed(frame, at)[0], at + 20


@inlined
def raw_ip(frame: np.ndarray, at: int, packet: np.void, walk: np.void) -> Step:
    if at >= len(frame):
        return CUT_SHORT, at
    version = u8(frame, at) >> 4
    return (IPV4 if version == 4 else IPV6 if version == 6 else MALFORMED), at


@inlined
def loopback(frame: np.ndarray, at: int, packet: np.void, walk: np.void) -> Step:
    return RAW_IP, at + 4


@inlined
def pppoe(frame: np.ndarray, at: int, packet: np.void, walk: np.void) -> Step:
    return PPP, at + 6


@inlined
def ppp(frame: np.ndarray, at: int, packet: np.void, walk: np.void) -> Step:
    if at + 4 > len(frame):
        return CUT_SHORT, at
    if be16(frame, at) == 0xFF03:
        at += 2
    protocol, size = (u8(frame, at), 1) if u8(frame, at) & 1 else (be16(frame, at), 2)
    if protocol == 0xFD:  # MPPE
        return ENCRYPTED, at
    return (IPV4 if protocol == 0x21 else IPV6 if protocol == 0x57 else NOT_IP), at + size


@inlined
def hdlc(frame: np.ndarray, at: int, packet: np.void, walk: np.void) -> Step:
    is_cisco = at < len(frame) and u8(frame, at) & 0x7F == 0x0F
    return typed(frame, at + 2) if is_cisco else (PPP, at)


@inlined
def nflog(frame: np.ndarray, at: int, packet: np.void, walk: np.void) -> Step:
    layer = RAW_IP
    at += 4
    while at + 14 <= len(frame):
        is_big_endian = u8(frame, at + 2) == 0  # as the capturing host is; every type is under 256
        size, kind = (be16(frame, at), u8(frame, at + 3)) if is_big_endian else (le16(frame, at), u8(frame, at + 2))
        if size < 4:
            return MALFORMED, at
        if kind == _NFLOG_PAYLOAD:
            return layer, at + 4
        if kind == _NFLOG_HEADER and be16(frame, at + 4):
            layer = be16(frame, at + 4)
        if kind == _NFLOG_ADDRESS and be16(frame, at + 4) == 6:
            walk["src_mac"] = be48(frame, at + 8)
        at += size + 3 & ~3
    return CUT_SHORT, at


@inlined
def pflog(frame: np.ndarray, at: int, packet: np.void, walk: np.void) -> Step:
    return (RAW_IP, at + (u8(frame, at) + 3 & ~3)) if at < len(frame) else (CUT_SHORT, at)


@inlined
def pktap(frame: np.ndarray, at: int, packet: np.void, walk: np.void) -> Step:
    return (LINK + le16(frame, at + 8), at + le32(frame, at)) if at + 12 <= len(frame) else (CUT_SHORT, at)


@inlined
def ppi(frame: np.ndarray, at: int, packet: np.void, walk: np.void) -> Step:
    return (LINK + le16(frame, at + 4), at + le16(frame, at + 2)) if at + 8 <= len(frame) else (CUT_SHORT, at)


@inlined
def radiotap(frame: np.ndarray, at: int, packet: np.void, walk: np.void) -> Step:
    if at + 8 > len(frame):
        return CUT_SHORT, at
    return (WIFI if u8(frame, at) == 0 else MALFORMED), at + le16(frame, at + 2)


@inlined
def prism(frame: np.ndarray, at: int, packet: np.void, walk: np.void) -> Step:
    """Prism and AVS headers give their size in the same place, in either byte order."""
    return (WIFI, at + min(le32(frame, at + 4), be32(frame, at + 4))) if at + 8 <= len(frame) else (CUT_SHORT, at)


@inlined
def wifi(frame: np.ndarray, at: int, packet: np.void, walk: np.void) -> Step:
    return _wifi(frame, at, u8(frame, at), u8(frame, at + 1), walk) if at + 26 <= len(frame) else (NOT_IP, at)


@inlined
def capwap_wifi(frame: np.ndarray, at: int, packet: np.void, walk: np.void) -> Step:
    """Cisco's access points swap the first two bytes."""
    if at + 26 <= len(frame) and u8(frame, at) & 15 != 8 and u8(frame, at + 1) & 15 == 8:
        return _wifi(frame, at, u8(frame, at + 1), u8(frame, at), walk)
    return WIFI, at


@inlined
def _wifi(frame: np.ndarray, at: int, kind: int, flags: int, walk: np.void) -> Step:
    if kind & 0x4C != 0x08:  # anything but a data frame with a body
        return NOT_IP, at
    to_network, from_network, has_qos = flags & 1, flags & 2, kind & 0x80
    size = 24 + (6 if to_network and from_network else 0) + ((6 if flags & 0x80 else 2) if has_qos else 0)
    if at + size + 6 > len(frame):
        return CUT_SHORT, at
    if size % 4 and be16(frame, at + size) != 0xAAAA:  # some drivers align the body
        size += 2
    if flags & 0x40 and be32(frame, at + size) != _SNAP_HEADER:  # some decrypt it and leave the flag
        return ENCRYPTED, at
    walk["dest_mac"], walk["vlan"] = be48(frame, at + (16 if to_network else 4)), 0
    walk["src_mac"] = be48(frame, at + ((24 if to_network else 16) if from_network else 10))
    return SNAP, at + size
