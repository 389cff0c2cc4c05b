"""Which addresses are the site's own: the private ones, and the public networks that it turns out to live on."""

from collections.abc import Sequence
from ipaddress import IPv4Network, IPv6Network

import numpy as np

from edge_agent.compiled import inlined, mix
from edge_agent.features.services import is_private
from edge_agent.flows.record import network_bits
from edge_agent.rows import Table, find, place

Network = IPv4Network | IPv6Network

_PARTNERS = 3  # a network that has talked with this many others, and with more than they have, is the site


def as_array(networks: Sequence[Network]) -> np.ndarray:
    """(networks, 4): the halves of the address and of the mask."""
    return np.array([network_bits(network) for network in networks], np.uint64).reshape(-1, 4)


@inlined
def _network_of(hi: np.uint64, lo: np.uint64) -> np.uint64:
    """An IPv4 /16 or an IPv6 /48: what one organisation commonly has."""
    return mix(hi >> np.uint64(16), lo >> np.uint64(16) if hi == 0 else np.uint64(0))


@inlined
def is_home(hi: np.uint64, lo: np.uint64, chosen: np.ndarray, networks: Table) -> bool:
    """`chosen` is the operator's list, which replaces all inference."""
    for row in range(len(chosen)):
        if hi & chosen[row, 2] == chosen[row, 0] and lo & chosen[row, 3] == chosen[row, 1]:
            return True
    if len(chosen):
        return False
    if is_private(hi, lo):
        return True
    row = find(networks, _network_of(hi, lo))
    return row >= 0 and networks[0][row]["is_home"]


@inlined
def adopt(hi: np.uint64, lo: np.uint64, networks: Table) -> None:
    networks[0][place(networks, _network_of(hi, lo))]["is_home"] = True


@inlined
def _meet(network: np.void, partner: np.uint64) -> None:
    network["partners"] += network["partner"] != partner
    network["partner"] = partner


@inlined
def source_seems_home(flow: np.void, networks: Table) -> bool:
    """For a conversation between two public networks. One of them is the site: the one that keeps turning up."""
    source = networks[0][place(networks, _network_of(flow["src_hi"], flow["src_lo"]))]
    destination = networks[0][place(networks, _network_of(flow["dest_hi"], flow["dest_lo"]))]
    _meet(source, destination["key"])
    _meet(destination, source["key"])
    is_source = source["partners"] >= destination["partners"]
    busier, other = (source, destination) if is_source else (destination, source)
    if source["key"] == destination["key"] or busier["partners"] >= _PARTNERS * other["partners"]:
        busier["is_home"] = True
    return is_source
