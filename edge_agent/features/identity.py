"""Which device an address belongs to, so that a new DHCP lease or IPv6 privacy address is still the same device."""

import numpy as np

from edge_agent.features.keys import KeySet
from edge_agent.features.services import hashed, is_ipv4, is_link_scoped, is_private
from edge_agent.flows.record import ARP

GROUP = np.uint64(1)  # every broadcast and multicast destination
_MOST_ADDRESSES = 3  # a MAC with more IPv4 addresses on one subnet is a bridge or a proxy, not a device


def _subnets(hi: np.ndarray, lo: np.ndarray) -> np.ndarray:
    return np.where(is_link_scoped(hi, lo), np.uint64(0), np.where(hi == 0, lo >> 10, hi))


class Identities:
    """A MAC names a device only on the subnets where it showed itself by ARP or multicast.

    So hosts behind a router, which all carry the router's MAC, keep their own addresses as their names.
    """

    def __init__(self, seen: np.ndarray) -> None:
        flows = seen["flow"]
        is_arp = flows["proto"] == ARP
        ends = (("src", is_arp | seen["to_group"]), ("dest", is_arp & (flows["dest_packets"] > 0)))
        mac, hi, lo = (
            np.concatenate([flows[f"{end}_{part}"][shown] for end, shown in ends]) for part in ("mac", "hi", "lo")
        )
        mac, hi, lo = mac[mac != 0], hi[mac != 0], lo[mac != 0]
        links, addresses = hashed(mac, _subnets(hi, lo)), hashed(hi, lo)
        is_real_ipv4 = is_ipv4(hi, lo) & ~is_link_scoped(hi, lo)

        _, first, counts = np.unique(hashed(mac, addresses), return_index=True, return_counts=True)
        first, counts = first[is_real_ipv4[first]], counts[is_real_ipv4[first]]
        per_link = KeySet(links[first])
        is_shared = per_link.count(links) > _MOST_ADDRESSES

        # A device is named after its usual address, so that it's still known in a source without MACs.
        names: dict[int, int] = {}
        taken = set()
        for row in first[np.argsort(-counts, kind="stable")]:
            if int(mac[row]) not in names and addresses[row] not in taken:
                names[int(mac[row])] = int(addresses[row])
                taken.add(addresses[row])
        macs = np.concatenate([mac[~is_shared]] * 2)
        self._links = KeySet(np.concatenate([links[~is_shared], hashed(mac[~is_shared], 0)]))
        self._names = np.array([*(names.get(int(one), int(one)) for one in macs[self._links.first]), 0], np.uint64)
        is_public = ~is_private(hi, lo)
        self._public_subnets = KeySet(_subnets(hi[is_public], lo[is_public]))

    def name(self, flows: np.ndarray, end: str) -> tuple[np.ndarray, np.ndarray]:
        """The device at the "src" or "dest" end of each flow, and whether it lies outside the site."""
        hi, lo = np.ascontiguousarray(flows[f"{end}_hi"]), np.ascontiguousarray(flows[f"{end}_lo"])
        subnets = _subnets(hi, lo)
        link = self._links.find(hashed(flows[f"{end}_mac"], subnets))
        is_outside = ~is_private(hi, lo) & (self._public_subnets.find(subnets) < 0)
        return np.where(link >= 0, self._names[link], hashed(hi, lo)), is_outside
