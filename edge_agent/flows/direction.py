"""Which end is the client when a conversation's start was missed, as far as its protocol and ports tell."""

import numpy as np

from edge_agent.compiled import inlined, signed
from edge_agent.flows.community_id import is_ipv4
from edge_agent.flows.record import ACK, ARP, ARP_REPLY, ICMP, ICMPV6, RST, SYN, TCP, UDP

ANSWER = 0x80  # in a UDP packet's flags: its payload says that it is an answer

_FIRST_UNPRIVILEGED, _FIRST_EPHEMERAL = 1024, 32768
_LAST_OLD_EPHEMERAL = 5000  # old Windows and many embedded stacks count their ports up from 1024
_SERVICES = {
    "industrial": (
        1089, 1090, 1091, 1911, 1962, 2222, 2404, 2455, 3671, 4059, 4712, 4713, 4840, 4843, 4911, 5006, 5007, 5094,
        9600, 11740, 18245, 18246, 19999, 20000, 20256, 20547, 28784, 30718, 34962, 34963, 34964, 44818, 47808, 48898,
        48899,
    ),
    "messaging": (1883, 5222, 5671, 5672, 5683, 5684, 6053, 8883, 61613, 61616),
    "cameras and web": (8000, 8008, 8009, 8080, 8123, 8443, 8554, 9100, 34567, 37777),
    "infrastructure": (1433, 1812, 1813, 2049, 3306, 3389, 4500, 5060, 5432, 5900, 6379, 10050, 10051, 11211, 27017),
    "discovery": (1900, 3702, 5353, 5355),
}  # fmt: skip
_IS_SERVICE = np.arange(1 << 16) < _FIRST_UNPRIVILEGED
for _ports in _SERVICES.values():
    _IS_SERVICE[list(_ports)] = True

# Echo, timestamp, information and mask replies. Router and neighbour advertisements also come unasked.
_ICMP_REPLIES, _ICMPV6_REPLIES = (0, 14, 16, 18), (129, 140)


@inlined
def is_answer(packet: np.void, has_just_joined: bool) -> bool:
    """Whether the first packet that is seen of a conversation comes from its server."""
    if packet["proto"] == TCP:
        return packet["flags"] & (SYN | ACK) == SYN | ACK
    if _is_to_group(packet):
        return False
    if packet["proto"] == UDP:
        return packet["flags"] & ANSWER != 0 or _is_from_service(packet)
    if packet["proto"] == ARP:
        # Requests are broadcast, so once we are listening, a reply without one is its sender's own doing: a claim.
        return has_just_joined and packet["flags"] == ARP_REPLY and packet["src_lo"] != packet["dest_lo"]
    if packet["proto"] == ICMP:
        return packet["src_port"] in _ICMP_REPLIES
    return packet["proto"] == ICMPV6 and packet["src_port"] in _ICMPV6_REPLIES


@inlined
def _is_to_group(packet: np.void) -> bool:
    if signed(packet["dest_mac"]) >> 40 & 1:
        return True
    if is_ipv4(packet["dest_hi"], packet["dest_lo"]):
        return signed(packet["dest_lo"]) >> 29 & 7 == 7
    return signed(packet["dest_hi"]) >> 56 & 0xFF == 0xFF


@inlined
def _is_from_service(packet: np.void) -> bool:
    """Being first is good evidence of being the client, so the ports must be clear. An empty datagram is a probe."""
    source, destination = packet["src_port"], packet["dest_port"]
    is_ephemeral = destination >= _FIRST_EPHEMERAL or (
        source < _FIRST_UNPRIVILEGED and destination <= _LAST_OLD_EPHEMERAL
    )
    is_to_client = is_ephemeral and not _IS_SERVICE[destination]
    return source != 0 and _IS_SERVICE[source] and is_to_client and packet["payload_wire_size"] > 0


@inlined
def began_with_server(flow: np.void) -> bool:
    """For a TCP connection whose handshake wasn't seen, the ports have to tell."""
    source, destination = flow["src_port"], flow["dest_port"]
    if (flow["src_flags"] | flow["dest_flags"]) & SYN:
        return False
    is_answered = flow["dest_packets"] > 0 and flow["dest_flags"] & RST == 0
    if _IS_SERVICE[source] != _IS_SERVICE[destination]:
        is_clear = is_answered or source < _FIRST_UNPRIVILEGED or destination >= _FIRST_EPHEMERAL
        return _IS_SERVICE[source] and is_clear
    is_clear = is_answered or source < _FIRST_UNPRIVILEGED or (source < 10000 and destination >= _FIRST_EPHEMERAL)
    return source < destination and is_clear
