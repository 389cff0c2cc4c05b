"""One function per protocol header: (frame, offset) in, (next layer, its offset) out.

A layer is named by its EtherType, or by one of the numbers below. Every function checks the length before it reads.
"""

import numpy as np

from edge_agent.capture.octets import be16, be32, be48, be64, le16, le32, u8
from edge_agent.compiled import inlined, mix
from edge_agent.flows.community_id import ICMP_ANSWERS
from edge_agent.flows.record import ARP, GOOSE, GRE, ICMP, ICMPV6, IPV4_PREFIX, LLDP, PROFINET, SCTP, TCP, UDP

IPV4, ARP_LAYER, IPV6, ETHERNET, PPP, PPPOE, MPLS = 0x0800, 0x0806, 0x86DD, 0x6558, 0x880B, 0x8864, 0x8847
VLAN, QINQ, OLD_QINQ, ERSPAN_2, ERSPAN_3 = 0x8100, 0x88A8, 0x9100, 0x88BE, 0x22EB
PROFINET_LAYER, GOOSE_LAYER, LLDP_LAYER = 0x8892, 0x88B8, 0x88CC
RAW_IP, SNAP, WIFI, RADIOTAP, COOKED, COOKED_2, LOOPBACK = range(0x10000, 0x10007)
# The layers that end decoding.
DONE, CUT_SHORT, MALFORMED, NOT_IP, UNKNOWN_LINK, ENCRYPTED = range(-1, -7, -1)

VXLAN_PORT, GENEVE_PORT = 4789, 6081
FRAGMENT = np.dtype([("datagram", "u8"), ("src_port", "u2"), ("dest_port", "u2")], align=True)

Step = tuple[int, int]


@inlined
def _typed(ether_type: int, at: int) -> Step:
    return (ether_type if ether_type > 1500 else SNAP), at


@inlined
def ethernet(frame: np.ndarray, at: int, packet: np.void) -> Step:
    if at + 14 > len(frame):
        return CUT_SHORT, at
    packet["dest_mac"], packet["src_mac"] = be48(frame, at), be48(frame, at + 6)
    if at:  # a tunnel's VLAN is not that of the frames in it
        packet["vlan"] = 0
    return _typed(be16(frame, at + 12), at + 14)


@inlined
def vlan(frame: np.ndarray, at: int, packet: np.void) -> Step:
    if at + 4 > len(frame):
        return CUT_SHORT, at
    if be16(frame, at) & 0xFFF:  # 0 only gives a priority
        packet["vlan"] = be16(frame, at) & 0xFFF
    return _typed(be16(frame, at + 2), at + 4)


@inlined
def snap(frame: np.ndarray, at: int) -> Step:
    if at + 8 > len(frame) or be32(frame, at) != 0xAAAA0300:
        return NOT_IP, at
    return be16(frame, at + 6), at + 8


@inlined
def cooked(frame: np.ndarray, at: int, packet: np.void, version: int) -> Step:
    size, type_at, address_size_at, address_at = (16, 14, 5, 6) if version == 1 else (20, 0, 11, 12)
    if at + size > len(frame):
        return CUT_SHORT, at
    if u8(frame, at + address_size_at) == 6:
        packet["src_mac"] = be48(frame, at + address_at)
    return _typed(be16(frame, at + type_at), at + size)


@inlined
def raw_ip(frame: np.ndarray, at: int) -> Step:
    if at >= len(frame):
        return CUT_SHORT, at
    version = u8(frame, at) >> 4
    return (IPV4 if version == 4 else IPV6 if version == 6 else NOT_IP), at


@inlined
def mpls(frame: np.ndarray, at: int) -> Step:
    if at + 5 > len(frame):
        return CUT_SHORT, at
    if not u8(frame, at + 2) & 1:
        return MPLS, at + 4
    is_pseudowire = u8(frame, at + 4) >> 4 == 0
    return (ETHERNET, at + 8) if is_pseudowire else (RAW_IP, at + 4)


@inlined
def ppp(frame: np.ndarray, at: int) -> Step:
    if at + 4 > len(frame):
        return CUT_SHORT, at
    if be16(frame, at) == 0xFF03:
        at += 2
    protocol, size = (u8(frame, at), 1) if u8(frame, at) & 1 else (be16(frame, at), 2)
    return (IPV4 if protocol == 0x21 else IPV6 if protocol == 0x57 else NOT_IP), at + size


@inlined
def radiotap(frame: np.ndarray, at: int) -> Step:
    if at + 8 > len(frame):
        return CUT_SHORT, at
    return (WIFI if le32(frame, at) & 0xFF == 0 else MALFORMED), at + le16(frame, at + 2)


@inlined
def wifi(frame: np.ndarray, at: int, packet: np.void) -> Step:
    if at + 26 > len(frame):
        return NOT_IP, at
    kind, flags = u8(frame, at), u8(frame, at + 1)
    if kind & 0x4C != 0x08:  # anything but a data frame with a body
        return NOT_IP, at
    if flags & 0x40:
        return ENCRYPTED, at
    to_network, from_network, has_qos = flags & 1, flags & 2, kind & 0x80
    size = 24 + (6 if to_network and from_network else 0) + ((6 if flags & 0x80 else 2) if has_qos else 0)
    if at + size + 4 > len(frame):
        return CUT_SHORT, at
    packet["dest_mac"] = be48(frame, at + (16 if to_network else 4))
    packet["src_mac"] = be48(frame, at + ((24 if to_network else 16) if from_network else 10))
    is_padded = size % 4 != 0 and be16(frame, at + size) != 0xAAAA  # some drivers align the body
    return SNAP, at + size + (2 if is_padded else 0)


@inlined
def erspan_3(frame: np.ndarray, at: int) -> Step:
    if at + 12 > len(frame):
        return CUT_SHORT, at
    return ETHERNET, at + (20 if u8(frame, at + 11) & 1 else 12)


@inlined
def gre(frame: np.ndarray, at: int) -> Step:
    if at + 4 > len(frame):
        return DONE, at
    flags, inner = be16(frame, at), be16(frame, at + 2)
    checksum, key, sequence, acknowledgement = flags >> 15, flags >> 13 & 1, flags >> 12 & 1, flags >> 7 & 1
    at += 4 * (1 + checksum + key + sequence + acknowledgement)
    if inner == ERSPAN_2:  # type I has neither a sequence number nor a header
        return ETHERNET, at + 8 * sequence
    return inner, at


@inlined
def arp(frame: np.ndarray, at: int, packet: np.void) -> Step:
    if at + 28 > len(frame):
        return CUT_SHORT, at
    if be32(frame, at + 2) != 0x08000604:
        return MALFORMED, at
    _begin(packet, 0, IPV4_PREFIX | be32(frame, at + 14), 0, IPV4_PREFIX | be32(frame, at + 24), ARP, 28)
    packet["src_mac"], packet["flags"] = be48(frame, at + 8), u8(frame, at + 7) & 3
    return DONE, at


@inlined
def without_ip(frame: np.ndarray, at: int, wire_size: int, packet: np.void, layer: int) -> Step:
    if at + 2 > len(frame):
        return CUT_SHORT, at
    proto = PROFINET if layer == PROFINET_LAYER else GOOSE if layer == GOOSE_LAYER else LLDP
    _begin(packet, 0, 0, 0, 0, proto, wire_size - at)
    _carry(frame, at, wire_size, packet)
    return DONE, at


@inlined
def _carry(frame: np.ndarray, start: int, end: int, packet: np.void) -> None:
    packet["payload_at"], packet["payload_wire_size"] = min(start, len(frame)), max(end - start, 0)
    packet["payload_size"] = max(min(end, len(frame)) - start, 0)


@inlined
def _begin(packet: np.void, src_hi: int, src_lo: int, dest_hi: int, dest_lo: int, proto: int, size: int) -> None:
    packet["src_hi"], packet["src_lo"], packet["dest_hi"], packet["dest_lo"] = src_hi, src_lo, dest_hi, dest_lo
    packet["proto"], packet["bytes"] = proto, size
    packet["src_port"] = packet["dest_port"] = packet["flags"] = packet["ip_id"] = packet["sequence"] = 0
    packet["payload_at"] = packet["payload_size"] = packet["payload_wire_size"] = 0


@inlined
def ipv4(frame: np.ndarray, at: int, wire_size: int, packet: np.void) -> tuple[int, int, int]:
    """Returns DONE if the header is whole, the payload's offset, and the fragment (see `payload`)."""
    if at + 20 > len(frame):
        return CUT_SHORT, at, 0
    header_size, size = (u8(frame, at) & 15) * 4, be16(frame, at + 2)
    if size == 0:  # segmentation offload
        size = wire_size - at
    if u8(frame, at) >> 4 != 4 or header_size < 20 or size < header_size:
        return MALFORMED, at, 0
    source, destination = IPV4_PREFIX | be32(frame, at + 12), IPV4_PREFIX | be32(frame, at + 16)
    _begin(packet, 0, source, 0, destination, u8(frame, at + 9), size)
    packet["ip_id"], place = be16(frame, at + 4), be16(frame, at + 6)
    return DONE, at + header_size, _fragment(be16(frame, at + 4), place & 0x1FFF, place & 0x2000)


@inlined
def ipv6(frame: np.ndarray, at: int, wire_size: int, packet: np.void) -> tuple[int, int, int]:
    if at + 40 > len(frame):
        return CUT_SHORT, at, 0
    if u8(frame, at) >> 4 != 6:
        return MALFORMED, at, 0
    proto, size, fragment = u8(frame, at + 6), be16(frame, at + 4) + 40, 0
    if size == 40 and proto != 59:  # offload or a jumbogram
        size = wire_size - at
    _begin(packet, be64(frame, at + 8), be64(frame, at + 16), be64(frame, at + 24), be64(frame, at + 32), proto, size)
    at += 40
    while fragment >= 0 and at + 8 <= len(frame):
        if proto == 44:
            place = be16(frame, at + 2)
            fragment, size = _fragment(be32(frame, at + 4), place >> 3, place & 1), 8
        elif proto == 51:
            size = (u8(frame, at + 1) + 2) * 4
        elif proto == 0 or proto == 43 or proto == 60:
            size = (u8(frame, at + 1) + 1) * 8
        else:
            break
        proto, at = u8(frame, at), at + size
    packet["proto"] = proto
    return DONE, at, fragment


@inlined
def _fragment(datagram: int, offset: int, more: int) -> int:
    return -datagram - 1 if offset else datagram + 1 if more else 0


@inlined
def payload(frame: np.ndarray, at: int, end: int, fragment: int, packet: np.void, fragments: np.ndarray) -> Step:
    """What follows an IP header. `fragment` is 0 for a whole datagram, n for a first piece and -n for later ones."""
    if fragment == 0:
        return _transport(frame, at, end, packet)
    datagram = mix(mix(packet["src_lo"], packet["dest_lo"]), abs(fragment) << 8 | packet["proto"])
    first = fragments[datagram % np.uint64(len(fragments))]
    if fragment > 0:
        _transport(frame, at, end, packet)
        first["datagram"], first["src_port"], first["dest_port"] = datagram, packet["src_port"], packet["dest_port"]
    elif first["datagram"] == datagram:
        packet["src_port"], packet["dest_port"] = first["src_port"], first["dest_port"]
    return DONE, at


@inlined
def _transport(frame: np.ndarray, at: int, end: int, packet: np.void) -> Step:
    proto = packet["proto"]
    if at + 4 > len(frame):
        return DONE, at
    if proto == TCP or proto == UDP or proto == SCTP:
        packet["src_port"], packet["dest_port"] = be16(frame, at), be16(frame, at + 2)
        if proto == TCP and at + 14 <= len(frame):
            packet["sequence"], packet["flags"] = be32(frame, at + 4), u8(frame, at + 13)
            if u8(frame, at + 12) >> 4 >= 5:
                _carry(frame, at + 4 * (u8(frame, at + 12) >> 4), end, packet)
        elif proto == UDP:
            _carry(frame, at + 8, end, packet)
            if at + 16 > len(frame):
                return DONE, at
            if packet["dest_port"] == VXLAN_PORT and u8(frame, at + 8) & 8:
                return ETHERNET, at + 16
            if packet["dest_port"] == GENEVE_PORT and u8(frame, at + 8) < 64:
                return be16(frame, at + 10), at + 16 + 4 * u8(frame, at + 8)
    elif proto == ICMP or proto == ICMPV6:
        answer = ICMP_ANSWERS[1 if proto == ICMPV6 else 0, u8(frame, at)]
        packet["src_port"], packet["dest_port"] = u8(frame, at), answer if answer >= 0 else u8(frame, at + 1)
    elif proto == GRE:
        return gre(frame, at)
    elif proto == 4 or proto == 41:
        return RAW_IP, at
    return DONE, at
