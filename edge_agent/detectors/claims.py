"""Devices that pass themselves off as another, or as the network's own services. The network's score has no say."""

import numpy as np

from edge_agent.features.services import REPLY
from edge_agent.flows.record import ICMPV6, UDP
from edge_agent.habits.baseline import Baseline, Features
from edge_agent.incidents.kinds import ARP_SPOOFING, BORROWED_ADDRESS, ROGUE_SERVER
from edge_agent.inventory.records import FALSE_CLAIM

# Whoever sends these decides where other devices send their traffic.
AUTHORITIES = {UDP << 17 | 68: "hands out DHCP leases", UDP << 17 | 546: "hands out DHCPv6 leases"}
AUTHORITIES[ICMPV6 << 17 | 134] = "advertises itself as an IPv6 router"
_IS_SOURCE_PORT = np.isin(np.arange(1 << 16), (67, 547, 134))

CERTAIN = 4.0
# By claim. A silent device's address on a new card is mostly a replacement, the more so if the make is the same.
_STRENGTHS = np.array([0.0, 0.0, 1.5, CERTAIN, CERTAIN], np.float32)


def claims_of(
    seen: np.ndarray, features: Features, baseline: Baseline, is_settled: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Each flow's strength, or 0, and its kind's number."""
    claim = np.maximum(seen["src"]["claim"], seen["dest"]["claim"])
    strengths = _STRENGTHS[claim]
    numbers = np.where(claim == FALSE_CLAIM, ARP_SPOOFING.number, BORROWED_ADDRESS.number)
    # The source port tells a server from a scan that happens on those ports.
    rows = np.flatnonzero(_IS_SOURCE_PORT[seen["flow"]["src_port"]] & (features["new_service"] > 0))
    services, sources = seen["service"][rows] & ~np.uint32(REPLY), seen["src"]["device"][rows]
    is_rival = np.isin(services, [service for service in AUTHORITIES if service in baseline.served])
    # Leases last for days, so the one true server may show itself late. It is mostly the name server too.
    is_upstart = np.isin(services, [*AUTHORITIES]) & ~np.isin(sources, baseline.name_servers) & is_settled
    rogues = rows[is_rival | is_upstart]
    strengths[rogues], numbers[rogues] = CERTAIN, ROGUE_SERVER.number
    return strengths, numbers
