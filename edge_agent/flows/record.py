"""The packet record, and the flow record that every source produces and every later stage reads."""

import socket
from collections.abc import Iterable, Sequence
from ipaddress import IPv4Network, IPv6Address, IPv6Network

import numpy as np

ICMP, IGMP, TCP, UDP, GRE, ICMPV6, SCTP = 1, 2, 6, 17, 47, 58, 132
ARP = 256  # not an IP protocol, so it is numbered past them
PROFINET, GOOSE, LLDP = range(ARP + 1, ARP + 4)  # those past ARP have MAC addresses only
UNKNOWN_PROTOCOL = 255
_NAMED = {
    ICMP: "ICMP", IGMP: "IGMP", TCP: "TCP", UDP: "UDP", GRE: "GRE", 50: "ESP", ICMPV6: "IPV6-ICMP",
    88: "EIGRP", 89: "OSPF", 103: "PIM", 112: "VRRP", SCTP: "SCTP", UNKNOWN_PROTOCOL: "UNKNOWN", ARP: "ARP",
    PROFINET: "PROFINET", GOOSE: "GOOSE", LLDP: "LLDP",
}  # fmt: skip
PROTOCOL_NAMES = [_NAMED.get(number, str(number)) for number in range(LLDP + 1)]
PROTOCOL_NUMBERS = {name: number for number, name in enumerate(PROTOCOL_NAMES)}

FIN, SYN, RST, PSH, ACK = 1, 2, 4, 8, 16
ARP_REQUEST, ARP_REPLY = 1, 2

IPV4_PREFIX = 0xFFFF << 32  # an IPv4 address is stored as ::ffff:a.b.c.d
_IPV4_BYTES = IPV4_PREFIX.to_bytes(16, "big")[:12]

LAST_TIME = float(2**33)  # the year 2242; later times are damage

_ADDRESSES = [(name, "u8") for name in ("src_hi", "src_lo", "dest_hi", "dest_lo", "src_mac", "dest_mac")]
PACKET = np.dtype(
    [
        ("time", "f8"),
        *_ADDRESSES,
        ("bytes", "u4"),
        ("src_port", "u2"),
        ("dest_port", "u2"),
        ("proto", "u2"),
        ("flags", "u1"),
        ("vlan", "u2"),  # the innermost 802.1Q id; 0 if there is none
        ("ip_id", "u2"),  # 0 unless IPv4
        ("sequence", "u4"),  # 0 unless TCP
        ("payload_at", "i4"),  # in the batch's data: what follows the TCP or UDP header, or the EtherType past ARP
        ("payload_size", "u4"),  # as much of it as was captured
        ("payload_wire_size", "u4"),
    ],
    align=True,
)

FLOW = np.dtype(
    [
        ("start", "f8"),  # epoch seconds; a source without times numbers its rows a second apart
        ("end", "f8"),
        ("emitted", "f8"),  # when the record was complete; sources deliver records in this order
        ("src_hi", "u8"),  # the two halves of a 128-bit address; 0 where the source has none
        ("src_lo", "u8"),
        ("dest_hi", "u8"),
        ("dest_lo", "u8"),
        ("src_mac", "u8"),  # 0 where the source has none
        ("dest_mac", "u8"),
        ("src_bytes", "u8"),  # at the IP layer
        ("dest_bytes", "u8"),
        ("src_packets", "u4"),
        ("dest_packets", "u4"),
        ("src_port", "u2"),  # ICMP: the type
        ("dest_port", "u2"),  # ICMP: the type of the answer, or the code if there is no answer
        ("proto", "u2"),
        ("src_flags", "u1"),  # all TCP flags or ARP operations that this side sent; 0 where unknown
        ("dest_flags", "u1"),
        ("continued", "?"),  # an earlier record covers the start of this conversation
        ("vlan", "u2"),  # 0 if no packet had a tag
    ],
    align=True,
)


def pack_address(text: str) -> bytes:
    """The 16 bytes of an IPv4 or IPv6 address. Raises OSError or ValueError on anything else."""
    if ":" in text:
        return socket.inet_pton(socket.AF_INET6, text)
    return _IPV4_BYTES + socket.inet_pton(socket.AF_INET, text)


def pack_addresses(texts: Iterable[str]) -> np.ndarray:
    """(n, 2) high and low halves of IPv4 or IPv6 addresses. Raises OSError on anything else."""
    return np.frombuffer(b"".join(map(pack_address, texts)), ">u8").astype("u8").reshape(-1, 2)


def network_bits(network: IPv4Network | IPv6Network) -> tuple[int, int, int, int]:
    """The halves of its address, then of its mask."""
    address = int(network.network_address) | (IPV4_PREFIX if network.version == 4 else 0)
    return *divmod(address, 1 << 64), *divmod((1 << 128) - network.num_addresses, 1 << 64)


def is_in_network(flows: np.ndarray, end: str, network: IPv4Network | IPv6Network) -> np.ndarray:
    """Whether each flow's "src" or "dest" address lies in the network."""
    hi, lo, hi_mask, lo_mask = map(np.uint64, network_bits(network))
    return (flows[f"{end}_hi"] & hi_mask == hi) & (flows[f"{end}_lo"] & lo_mask == lo)


def address_text(hi: int, lo: int) -> str:
    address = IPv6Address(int(hi) << 64 | int(lo))
    return str(address.ipv4_mapped or address)


def joined(parts: Sequence[np.ndarray]) -> np.ndarray:
    """A copy of record arrays, end to end. As plain bytes: NumPy copies records field by field, ten times slower."""
    return np.concatenate([np.ascontiguousarray(part).view(np.uint8) for part in parts]).view(parts[0].dtype)


def widened(stored: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Records that an earlier release stored, in today's layout. Fields that came since are 0."""
    if stored.dtype == dtype or dtype.names is None:
        return stored.astype(dtype, copy=False)
    if stored.dtype.names is None:
        raise TypeError("not an array of records")
    records = np.zeros(stored.shape, dtype)
    for name in stored.dtype.names:
        records[name] = widened(stored[name], dtype[name].base)
    return records


def mac_text(mac: int) -> str:
    return int(mac).to_bytes(6, "big").hex(":") if mac else ""
