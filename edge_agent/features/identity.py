"""Which device an address belongs to, so that a new DHCP lease or IPv6 privacy address is still the same device."""

import numpy as np

from edge_agent.features.keys import KeySet
from edge_agent.features.services import hashed, is_ipv4, is_link_scoped, is_private
from edge_agent.flows.record import ARP, ICMPV6

GROUP = np.uint64(1)  # every broadcast and multicast destination
_MOST_ADDRESSES = 3  # a MAC with more IPv4 addresses on one subnet is a bridge or a proxy, not a device
_MOST_PREFIXES = 3  # and one with more IPv6 prefixes is a router
_ROUTER_ADVERTISEMENT = 134
_LINK_SCOPED, _ANY_IPV6 = np.uint64(0), np.uint64(1)


def _subnets(hi: np.ndarray, lo: np.ndarray) -> np.ndarray:
    return np.where(is_link_scoped(hi, lo), _LINK_SCOPED, np.where(hi == 0, lo >> 10, hi))


class Identities:
    """A MAC names a device only on the subnets where it showed itself by ARP or multicast.

    So hosts behind a router, which all carry the router's MAC, keep their own addresses as their names.
    A device that routes nothing is also known by any IPv6 address, as those change daily and unannounced.
    """

    def __init__(self, seen: np.ndarray) -> None:
        flows = seen["flow"]
        is_arp, answered = flows["proto"] == ARP, flows["dest_packets"] > 0
        mac, hi, lo = (
            np.concatenate([flows[f"src_{part}"], flows[f"dest_{part}"][answered]]) for part in ("mac", "hi", "lo")
        )
        is_shown = np.concatenate([is_arp | seen["to_group"], is_arp[answered]]) & (mac != 0)
        subnets, addresses = _subnets(hi, lo), hashed(hi, lo)
        links = hashed(mac, subnets)
        self._public_subnets = KeySet(subnets[is_shown & ~is_private(hi, lo)])

        ipv4 = np.flatnonzero(is_shown & is_ipv4(hi, lo) & (subnets != _LINK_SCOPED))
        leases = KeySet(hashed(mac[ipv4], addresses[ipv4]))
        is_own = is_shown & (KeySet(links[ipv4[leases.first]]).count(links) <= _MOST_ADDRESSES)
        own = np.flatnonzero(is_own)[KeySet(links[is_own]).first]

        prefixes = np.flatnonzero(hi != 0)[KeySet(links[hi != 0]).first]
        advertises = (flows["proto"] == ICMPV6) & (flows["src_port"] == _ROUTER_ADVERTISEMENT)
        forwards = (hi == 0) & (subnets != _LINK_SCOPED) & (KeySet(links[own]).find(links) < 0)
        routers = KeySet(np.concatenate([mac[forwards], flows["src_mac"][advertises]]))
        hosts = mac[own][(routers.find(mac[own]) < 0) & (KeySet(mac[prefixes]).count(mac[own]) <= _MOST_PREFIXES)]
        self._links = KeySet(np.concatenate([links[own], hashed(mac[own], _LINK_SCOPED), hashed(hosts, _ANY_IPV6)]))

        # A device is named after its usual address, so that it's still known in a source without MACs.
        usual = ipv4[leases.first[np.argsort(-leases.counts[:-1], kind="stable")]]
        usual = usual[np.sort(KeySet(mac[usual]).first)]
        usual = usual[KeySet(addresses[usual]).first]
        names = dict(zip(mac[usual].tolist(), addresses[usual].tolist(), strict=True))
        owners = np.concatenate([mac[own], mac[own], hosts])[self._links.first]
        self._names = np.array([*(names.get(owner, owner) for owner in owners.tolist()), 0], np.uint64)

    def name(self, flows: np.ndarray, end: str) -> tuple[np.ndarray, np.ndarray]:
        """The device at the "src" or "dest" end of each flow, and whether it lies outside the site."""
        mac, hi, lo = (np.ascontiguousarray(flows[f"{end}_{part}"]) for part in ("mac", "hi", "lo"))
        subnets = _subnets(hi, lo)
        link = self._links.find(hashed(mac, subnets))
        unmatched = np.flatnonzero((link < 0) & (hi != 0))
        link[unmatched] = self._links.find(hashed(mac[unmatched], _ANY_IPV6))
        is_outside = ~is_private(hi, lo) & (link < 0) & (self._public_subnets.find(subnets) < 0)
        return np.where(link >= 0, self._names[link], hashed(hi, lo)), is_outside
