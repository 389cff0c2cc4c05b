"""The headers of tunnels and remote mirrors. DONE means that the packet carries no other: it counts as it is.

A tunnel that IP or UDP names is entered only if its first four bytes were captured.
"""

import numpy as np

from edge_agent.capture.layers import (
    CAPWAP_WIFI,
    CUT_SHORT,
    DONE,
    ENCRYPTED,
    ETHERNET,
    LINK,
    MALFORMED,
    PPP,
    PRISM,
    RAW_IP,
    REST,
    WIFI,
    Step,
    looks_like_ethernet,
)
from edge_agent.capture.octets import be16, be32, u8
from edge_agent.compiled import inlined

_ERSPAN_2 = 0x88BE
_TZSP_PADDING, _TZSP_END = 0, 1


@inlined
def gre(frame: np.ndarray, at: int, packet: np.void, walk: np.void) -> Step:
    flags, inner = be16(frame, at), be16(frame, at + 2)
    checksum, key, sequence, acknowledgement = flags >> 15, flags >> 13 & 1, flags >> 12 & 1, flags >> 7 & 1
    at += 4 * (1 + checksum + key + sequence + acknowledgement)
    if at >= walk["end"]:  # a keep-alive or an acknowledgement
        return DONE, at
    if inner == _ERSPAN_2:  # type I has neither a sequence number nor a header
        return ETHERNET, at + 8 * sequence
    return (inner if inner else ETHERNET), at  # Aruba's port mirrors give no type


@inlined
def erspan_3(frame: np.ndarray, at: int, packet: np.void, walk: np.void) -> Step:
    if at + 12 > len(frame):
        return CUT_SHORT, at
    is_ip, has_subheader = u8(frame, at + 10) >> 2 & 31 == 2, u8(frame, at + 11) & 1
    return (RAW_IP if is_ip else ETHERNET), at + (20 if has_subheader else 12)


@inlined
def vxlan(frame: np.ndarray, at: int, packet: np.void, walk: np.void) -> Step:
    if not u8(frame, at) & 8:
        return DONE, at
    is_ip = u8(frame, at) & 4 and u8(frame, at + 3) in (1, 2)  # the generic protocol extension
    return (RAW_IP if is_ip else ETHERNET), at + 8


@inlined
def geneve(frame: np.ndarray, at: int, packet: np.void, walk: np.void) -> Step:
    return (be16(frame, at + 2) if u8(frame, at) < 64 else DONE), at + 8 + 4 * u8(frame, at)


@inlined
def hp_erm(frame: np.ndarray, at: int, packet: np.void, walk: np.void) -> Step:
    return ETHERNET, at + 12


@inlined
def tzsp(frame: np.ndarray, at: int, packet: np.void, walk: np.void) -> Step:
    version, kind, link = u8(frame, at), u8(frame, at + 1), be16(frame, at + 2)
    if version != 1 or kind > 1 or link > 255:
        return DONE, at
    at += 4
    while at + 2 <= len(frame):
        if u8(frame, at) == _TZSP_END:
            return (WIFI if link == 18 else PRISM if link == 127 else LINK + link), at + 1
        at += 1 if u8(frame, at) == _TZSP_PADDING else 2 + u8(frame, at + 1)
    return CUT_SHORT, at


@inlined
def capwap(frame: np.ndarray, at: int, packet: np.void, walk: np.void) -> Step:
    if be32(frame, at) == 0x01000000:  # DTLS
        return ENCRYPTED, at
    size, is_wifi, flags = 4 * (u8(frame, at + 1) >> 3), u8(frame, at + 2) & 1, u8(frame, at + 3)
    is_piece, is_keep_alive = flags & 0x80, flags & 0x08
    if u8(frame, at) or size < 8 or is_keep_alive or at + 8 > len(frame):
        return DONE, at
    if is_piece and be16(frame, at + 6) >> 3:
        return REST, at
    return (CAPWAP_WIFI if is_wifi else ETHERNET), at + size


@inlined
def gtp(frame: np.ndarray, at: int, packet: np.void, walk: np.void) -> Step:
    flags = u8(frame, at)
    if flags >> 4 != 3 or u8(frame, at + 1) != 255:  # not a user's packet in version 1
        return DONE, at
    at += 12 if flags & 7 else 8
    while flags & 4 and at < len(frame) and u8(frame, at - 1):  # each header ends with the type of the next
        if u8(frame, at) == 0:
            return MALFORMED, at
        at += 4 * u8(frame, at)
    return RAW_IP, at


@inlined
def l2tp(frame: np.ndarray, at: int, packet: np.void, walk: np.void) -> Step:
    flags = be16(frame, at)
    is_control, version = flags >> 15, flags & 0xFF
    if is_control or version not in (2, 3):
        return DONE, at
    if version == 3:
        return l2tp_3(frame, at + 4, packet, walk)
    has_length, has_sequence, has_offset = flags >> 14 & 1, flags >> 11 & 1, flags >> 9 & 1
    at += 6 + 2 * has_length + 4 * has_sequence
    if at + 2 > len(frame):
        return CUT_SHORT, at
    return PPP, at + (2 + be16(frame, at) if has_offset else 0)


@inlined
def l2tp_3(frame: np.ndarray, at: int, packet: np.void, walk: np.void) -> Step:
    """Only the two ends know the sizes of the cookie and the sublayer, so each is tried."""
    if at + 4 > len(frame) or be32(frame, at) == 0:  # session 0 is for control
        return DONE, at
    for start in range(at + 4, at + 20, 4):
        if looks_like_ethernet(frame, start):
            return ETHERNET, start
    return MALFORMED, at
