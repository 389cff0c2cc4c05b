"""What a flow is for, and where its ends are, from protocol facts that hold on any network."""

import numpy as np

from edge_agent.compiled import for_kernels_too, inlined, kernel, mix, signed
from edge_agent.flows import record
from edge_agent.flows.record import ARP, ICMP, ICMPV6, IPV4_PREFIX, TCP, UDP

# A service is protocol << 17 | REPLY or not | port.
REPLY = 1 << 16
DYNAMIC = 0xFFFF  # stands for all the ports that systems hand out at random
_FIRST_DYNAMIC = 32768
_ARP_ANNOUNCEMENT = 3
_BARE_BYTES = 80  # IPv6 and TCP headers with their options
_BANNER_BYTES = 400  # a handshake and a greeting

# Names, addresses, time and discovery: every device does these when it starts, and now and then after.
UPKEEP_PORTS = (53, 67, 68, 123, 137, 138, 546, 547, 1900, 3702, 5351, 5353, 5355)
SHARING_PORTS = (139, 445, 515, 548, 631, 9100)  # files and printers
WEB_PORTS = (80, 443, 8080, 8443)
# Remote shells and industrial protocols: one flow can change what a machine does.
LOGIN_PORTS = (21, 22, 23, 2323, 3389, 5555, 5900)
CONTROL_PORTS = (21, 22, 23, 102, 502, 2323, 2404, 3389, 4840, 5555, 5900, 20000, 44818, 47808)
_SERVER_PORTS = UPKEEP_PORTS + WEB_PORTS

hashed = mix.py_func  # the same hash, over arrays


def _port_table(ports: tuple[int, ...]) -> np.ndarray:
    return np.isin(np.arange(1 << 16), ports)


_IS_UPKEEP, _IS_WEB, _IS_CONTROL = map(_port_table, (UPKEEP_PORTS, WEB_PORTS, CONTROL_PORTS))
_IS_SHARING = _port_table(SHARING_PORTS)
_IS_WELL_KNOWN = _IS_UPKEEP | _IS_WEB | _IS_CONTROL | _IS_SHARING


@inlined
def service_of(flow: np.void) -> int:
    proto, src_port, port = signed(flow["proto"]), signed(flow["src_port"]), signed(flow["dest_port"])
    if proto == ARP:
        port = record.ARP_REPLY if flow["src_flags"] == record.ARP_REPLY else record.ARP_REQUEST
        if flow["src_lo"] == flow["dest_lo"] or flow["src_lo"] == np.uint64(IPV4_PREFIX):
            port = _ARP_ANNOUNCEMENT
    elif proto == ICMP or proto == ICMPV6:
        port = src_port
    elif proto == UDP and src_port in _SERVER_PORTS and port >= 1024 and port not in _SERVER_PORTS:
        port = REPLY | src_port
    elif port >= _FIRST_DYNAMIC and port not in CONTROL_PORTS:
        port = DYNAMIC
    return proto << 17 | port


def is_plain_port(services: np.ndarray) -> np.ndarray:
    """TCP or UDP to a port that says nothing of what it's for."""
    proto = services >> 17
    return ((proto == TCP) | (proto == UDP)) & (services & REPLY == 0) & ~_IS_WELL_KNOWN[services & 0xFFFF]


@for_kernels_too
def is_web(service: np.ndarray) -> np.ndarray:
    port = service & 0x1FFFF
    return ((service >> 17 == TCP) | (service >> 17 == UDP)) & ((port == 80) | (port == 443))


def service_text(service: int) -> str:
    proto, port = service >> 17, service & 0xFFFF
    name = record.PROTOCOL_NAMES[proto]
    if proto == ARP:
        return f"ARP ({('requests', 'unasked replies', 'announcements')[port - 1]})"
    if proto in (ICMP, ICMPV6):
        return f"{name} type {port}"
    if service & REPLY:
        return f"{name} from port {port}"
    return f"a high {name} port" if port == DYNAMIC else f"{name} port {port}" if port else name


@for_kernels_too
def _within(half: np.ndarray, start: int, bits: int) -> np.ndarray:
    """Whether half an address lies among the 2**bits from `start`."""
    return half >> np.uint64(bits) == np.uint64(start >> bits)


@for_kernels_too
def is_link_scoped(hi: np.ndarray, lo: np.ndarray) -> np.ndarray:
    """Unspecified and link-local addresses, which a device uses beside its real one."""
    is_low = (lo == 0) | _within(lo, IPV4_PREFIX, 0) | _within(lo, IPV4_PREFIX | 0xA9FE0000, 16)
    return (hi >> np.uint64(54) == 0x3FA) | ((hi == 0) & is_low)


@for_kernels_too
def is_private(hi: np.ndarray, lo: np.ndarray) -> np.ndarray:
    """Not routed on the Internet. That includes 100.64/10, which carriers and overlay networks hand out."""
    is_low = (lo == 1) | _within(lo, IPV4_PREFIX | 10 << 24, 24) | _within(lo, IPV4_PREFIX | 127 << 24, 24)
    is_low |= _within(lo, IPV4_PREFIX | 0xAC100000, 20) | _within(lo, IPV4_PREFIX | 0xC0A80000, 16)
    is_low |= _within(lo, IPV4_PREFIX | 0x64400000, 22)
    return ((hi == 0) & is_low) | (hi >> np.uint64(57) == 0x7E) | is_link_scoped(hi, lo)


@inlined
def is_to_group(flow: np.void, service: int) -> bool:
    hi, lo, is_unanswered = flow["dest_hi"], flow["dest_lo"], flow["dest_packets"] == 0
    if flow["proto"] == ARP:
        return service & 0xFFFF == _ARP_ANNOUNCEMENT
    if is_unanswered and signed(flow["dest_mac"]) >> 40 & 1:
        return True
    if hi == 0 and _within(lo, IPV4_PREFIX, 32):
        return signed(lo) >> 28 & 15 >= 14 or (is_unanswered and signed(lo) & 255 == 255 and is_private(hi, lo))
    return hi >> np.uint64(56) == 0xFF


@inlined
def has_failed(flow: np.void) -> bool:
    """Got no answer, or only a reset."""
    was_refused = flow["proto"] == TCP and flow["dest_flags"] & (record.RST | record.SYN | record.PSH) == record.RST
    was_unanswered = flow["dest_packets"] == 0 and flow["dest_bytes"] == 0
    return (was_refused or was_unanswered) and not flow["continued"]


def is_probe(seen: np.ndarray) -> np.ndarray:
    """Of OBSERVATIONs: only finds out whether someone is there, as it is small and fails or carries no data."""
    found = np.empty(len(seen), bool)
    _find_probes(np.ascontiguousarray(seen), found)
    return found


@kernel
def _find_probes(seen: np.ndarray, found: np.ndarray) -> None:
    for index in range(len(seen)):
        one, flow = seen[index], seen[index]["flow"]
        size = flow["src_bytes"] / max(flow["src_packets"], 1)
        if flow["proto"] == TCP:
            is_empty = (
                flow["src_flags"] & (record.SYN | record.PSH) == record.SYN and flow["dest_bytes"] < _BANNER_BYTES
            )
            is_idle = size <= _BARE_BYTES and (one["failed"] or is_empty)
        else:
            is_idle = size <= 2 * _BARE_BYTES and (one["failed"] if flow["proto"] == UDP else flow["proto"] <= ARP)
        found[index] = is_idle and not flow["continued"] and not one["to_group"]


def service_traits(services: np.ndarray) -> dict[str, np.ndarray]:
    proto, port = services >> 17, services & 0xFFFF
    has_ports, is_icmp = (proto == TCP) | (proto == UDP), (proto == ICMP) | (proto == ICMPV6)
    is_icmp_upkeep = np.where(proto == ICMP, (port == 3) | (port == 5) | (port == 11), port != 128)
    return {
        "tcp": proto == TCP,
        "udp": proto == UDP,
        "icmp": is_icmp,
        "arp": proto == ARP,
        "upkeep": ((proto == UDP) & _IS_UPKEEP[port])
        | (is_icmp & is_icmp_upkeep)
        | (proto == ARP)
        | (proto == record.IGMP)
        | (proto == record.LLDP),
        "web": has_ports & _IS_WEB[port],
        "sharing": has_ports & _IS_SHARING[port],
        "control": has_ports & _IS_CONTROL[port],
        "reply": (services & REPLY != 0) | ((proto == ARP) & (port == record.ARP_REPLY)),
        "dynamic_port": port == DYNAMIC,
    }
