"""Network and transport headers: those that fill in a packet record."""

import numpy as np

from edge_agent.capture.layers import CUT_SHORT, DONE, IP_BODY, MALFORMED, PORT, PROTOCOL, Step
from edge_agent.capture.octets import be16, be32, be48, be64, u8
from edge_agent.compiled import inlined, signed
from edge_agent.flows.community_id import ICMP_ANSWERS
from edge_agent.flows.direction import ANSWER
from edge_agent.flows.record import ARP, GOOSE, ICMP, ICMPV6, IPV4_PREFIX, LLDP, PROFINET, SCTP, TCP, UDP

_DNS, _NTP, _NETBIOS_NAMES = 53, 123, 137


@inlined
def arp(frame: np.ndarray, at: int, packet: np.void, walk: np.void) -> Step:
    if at + 28 > len(frame):
        return CUT_SHORT, at
    if be32(frame, at + 2) != 0x08000604:
        return MALFORMED, at
    _begin(packet, walk, signed(ARP), at, at + 28)
    packet["src_lo"], packet["dest_lo"] = IPV4_PREFIX | be32(frame, at + 14), IPV4_PREFIX | be32(frame, at + 24)
    packet["src_mac"], packet["flags"] = be48(frame, at + 8), u8(frame, at + 7) & 3
    return DONE, at


@inlined
def profinet(frame: np.ndarray, at: int, packet: np.void, walk: np.void) -> Step:
    return _without_ip(frame, at, packet, walk, signed(PROFINET))


@inlined
def goose(frame: np.ndarray, at: int, packet: np.void, walk: np.void) -> Step:
    return _without_ip(frame, at, packet, walk, signed(GOOSE))


@inlined
def lldp(frame: np.ndarray, at: int, packet: np.void, walk: np.void) -> Step:
    return _without_ip(frame, at, packet, walk, signed(LLDP))


@inlined
def _without_ip(frame: np.ndarray, at: int, packet: np.void, walk: np.void, proto: int) -> Step:
    if at + 2 > len(frame):
        return CUT_SHORT, at
    _begin(packet, walk, proto, at, walk["wire_size"])
    _carry(frame, at, walk["end"], packet)
    return DONE, at


@inlined
def _carry(frame: np.ndarray, start: int, end: int, packet: np.void) -> None:
    packet["payload_at"], packet["payload_wire_size"] = min(start, len(frame)), max(end - start, 0)
    packet["payload_size"] = max(min(end, len(frame)) - start, 0)


@inlined
def _begin(packet: np.void, walk: np.void, proto: int, start: int, end: int) -> None:
    packet["src_mac"], packet["dest_mac"], packet["vlan"] = walk["src_mac"], walk["dest_mac"], walk["vlan"]
    packet["proto"], packet["bytes"] = proto, end - start
    packet["src_hi"] = packet["src_lo"] = packet["dest_hi"] = packet["dest_lo"] = 0
    packet["src_port"] = packet["dest_port"] = packet["flags"] = packet["ip_id"] = packet["sequence"] = 0
    packet["payload_at"] = packet["payload_size"] = packet["payload_wire_size"] = 0
    walk["body"], walk["end"] = start, end
    walk["hops"] = walk["fragment"] = walk["piece"] = 0


@inlined
def ipv4(frame: np.ndarray, at: int, packet: np.void, walk: np.void) -> Step:
    if at + 20 > len(frame):
        return CUT_SHORT, at
    header_size, size = (u8(frame, at) & 15) * 4, be16(frame, at + 2)
    if size == 0:  # segmentation offload
        size = walk["wire_size"] - at
    if u8(frame, at) >> 4 != 4 or header_size < 20 or size < header_size:
        return MALFORMED, at
    _begin(packet, walk, u8(frame, at + 9), at, at + size)
    packet["src_lo"], packet["dest_lo"] = IPV4_PREFIX | be32(frame, at + 12), IPV4_PREFIX | be32(frame, at + 16)
    packet["ip_id"], walk["hops"], place = be16(frame, at + 4), u8(frame, at + 8), be16(frame, at + 6)
    _note_fragment(walk, be16(frame, at + 4), place & 0x1FFF, place & 0x2000)
    return IP_BODY, at + header_size


@inlined
def ipv6(frame: np.ndarray, at: int, packet: np.void, walk: np.void) -> Step:
    if at + 40 > len(frame):
        return CUT_SHORT, at
    if u8(frame, at) >> 4 != 6:
        return MALFORMED, at
    proto, size = u8(frame, at + 6), be16(frame, at + 4) + 40
    if size == 40 and proto != 59:  # offload or a jumbogram
        size = walk["wire_size"] - at
    _begin(packet, walk, proto, at, at + size)
    packet["src_hi"], packet["src_lo"] = be64(frame, at + 8), be64(frame, at + 16)
    packet["dest_hi"], packet["dest_lo"] = be64(frame, at + 24), be64(frame, at + 32)
    walk["hops"] = u8(frame, at + 7)
    at += 40
    while walk["fragment"] >= 0 and at + 8 <= len(frame):
        if proto == 44:
            _note_fragment(walk, be32(frame, at + 4), be16(frame, at + 2) >> 3, u8(frame, at + 3) & 1)
            size = 8
        elif proto == 51:
            size = (u8(frame, at + 1) + 2) * 4
        elif proto == 0 or proto == 43 or proto == 60:
            size = (u8(frame, at + 1) + 1) * 8
        else:
            break
        proto, at = u8(frame, at), at + size
    packet["proto"] = proto
    return IP_BODY, at


@inlined
def _note_fragment(walk: np.void, datagram: int, offset: int, more: int) -> None:
    walk["fragment"], walk["piece"] = -datagram - 1 if offset else datagram + 1 if more else 0, offset


@inlined
def transport(frame: np.ndarray, at: int, packet: np.void, walk: np.void) -> Step:
    """Returns DONE, or the layer that would follow if the UDP port or the IP protocol were a tunnel's."""
    proto = packet["proto"]
    if at + 4 > len(frame):
        return DONE, at
    if proto == TCP or proto == UDP or proto == SCTP:
        packet["src_port"], packet["dest_port"] = be16(frame, at), be16(frame, at + 2)
        if proto == TCP and at + 14 <= len(frame):
            packet["sequence"], packet["flags"] = be32(frame, at + 4), u8(frame, at + 13)
            if u8(frame, at + 12) >> 4 >= 5:
                _carry(frame, at + 4 * (u8(frame, at + 12) >> 4), walk["end"], packet)
        elif proto == UDP:
            _carry(frame, at + 8, walk["end"], packet)
            if packet["payload_size"] >= 4:
                packet["flags"] = ANSWER if _is_answer(frame, at + 8, packet["src_port"]) else 0
                return PORT + packet["dest_port"], at + 8
    elif proto == ICMP or proto == ICMPV6:
        answer = ICMP_ANSWERS[1 if proto == ICMPV6 else 0, u8(frame, at)]
        packet["src_port"], packet["dest_port"] = u8(frame, at), answer if answer >= 0 else u8(frame, at + 1)
    else:
        return PROTOCOL + proto, at
    return DONE, at


@inlined
def _is_answer(frame: np.ndarray, at: int, port: int) -> bool:
    """For the protocols whose clients often send from the server's own port."""
    if port == _NTP:
        return u8(frame, at) & 7 == 4
    return (port == _DNS or port == _NETBIOS_NAMES) and u8(frame, at + 2) >= 0x80
