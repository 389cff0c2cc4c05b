"""The table of layers that the decoder reads. To add a link, tag or tunnel, write its function and give it a row."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from edge_agent.capture import headers, links, tunnels
from edge_agent.capture import layers as n
from edge_agent.capture.layers import LINK, PORT, PROTOCOL
from edge_agent.capture.switch import switch
from edge_agent.compiled import inlined, signed


class Layer(NamedTuple):
    name: str
    read: Any
    numbers: Iterable[int]


LAYERS = [
    Layer("IPv4", headers.ipv4, [n.IPV4]),
    Layer("IPv6", headers.ipv6, [n.IPV6]),
    Layer("ARP", headers.arp, [n.ARP_LAYER]),
    Layer("PROFINET", headers.profinet, [n.PROFINET_LAYER]),
    Layer("GOOSE", headers.goose, [n.GOOSE_LAYER]),
    Layer("LLDP", headers.lldp, [n.LLDP_LAYER]),
    # Links
    Layer("Ethernet", links.ethernet, [n.ETHERNET, LINK + 1, 0x6400]),  # the last is MikroTik's EoIP
    Layer("raw IP", links.raw_ip, [n.RAW_IP, LINK + 12, LINK + 14, LINK + 228, LINK + 229]),
    Layer("loopback", links.loopback, [LINK + 0, LINK + 108]),
    Layer("Linux cooked", links.cooked, [LINK + 113]),
    Layer("Linux cooked v2", links.cooked_2, [LINK + 276]),
    Layer("PPP", links.ppp, [n.PPP, LINK + 9]),
    Layer("PPPoE", links.pppoe, [0x8864, LINK + 51]),
    Layer("HDLC", links.hdlc, [LINK + 50, LINK + 104, LINK + 112]),
    Layer("NFLOG", links.nflog, [LINK + 239]),
    Layer("pflog", links.pflog, [LINK + 117]),
    Layer("pktap", links.pktap, [LINK + 258, LINK + 149]),
    Layer("PPI", links.ppi, [LINK + 192]),
    Layer("radiotap", links.radiotap, [n.RADIOTAP]),
    Layer("Prism", links.prism, [n.PRISM, LINK + 163]),
    Layer("Wi-Fi", links.wifi, [n.WIFI, *range(0x8200, 0x8380, 0x10)]),  # Aruba has a GRE type for each network
    Layer("Wi-Fi", links.capwap_wifi, [n.CAPWAP_WIFI]),
    # Tags
    Layer("VLAN", links.vlan, [n.VLAN, n.QINQ, 0x9100, 0x9200]),
    Layer("SNAP", links.snap, [n.SNAP]),
    Layer("MPLS", links.mpls, [n.MPLS, n.MPLS + 1, PORT + 6635, PROTOCOL + 137]),
    Layer("HSR", links.four_byte_tag, [0x892F]),
    Layer("R-Tag", links.four_byte_tag, [0xF1C1]),
    Layer("VN-Tag", links.four_byte_tag, [0x8926]),
    Layer("E-Tag", links.six_byte_tag, [0x893F]),
    Layer("Cisco metadata", links.six_byte_tag, [0x8909]),
    Layer("FabricPath", links.fabricpath, [0x8903]),
    Layer("PBB", links.backbone_bridge, [0x88E7]),
    Layer("MACsec", links.macsec, [0x88E5]),
    # Tunnels and mirrors
    Layer("IP in IP", links.raw_ip, [PROTOCOL + 4, PROTOCOL + 41]),
    Layer("GRE", tunnels.gre, [PROTOCOL + 47]),
    Layer("ERSPAN", tunnels.erspan_3, [0x22EB]),
    Layer("VXLAN", tunnels.vxlan, [PORT + 4789, PORT + 4790, PORT + 8472]),
    Layer("Geneve", tunnels.geneve, [PORT + 6081]),
    Layer("TZSP", tunnels.tzsp, [PORT + 37008]),
    Layer("HP ERM", tunnels.hp_erm, [PORT + 7932]),
    Layer("CAPWAP", tunnels.capwap, [PORT + 5247]),
    Layer("GTP-U", tunnels.gtp, [PORT + 2152]),
    Layer("L2TP", tunnels.l2tp, [PORT + 1701]),
    Layer("L2TP", tunnels.l2tp_3, [PROTOCOL + 115]),
]
_ANSWERING_PORTS = (5247, 2152, 1701)  # these tunnels also run from their port, back to whichever the client chose

_ROWS = np.full(n.END, -1, np.int8)
for _row, _layer in enumerate(LAYERS):
    _ROWS[list(_layer.numbers)] = _row
_read = switch([layer.read for layer in LAYERS])


def name_of(layer: int) -> str:
    return LAYERS[_ROWS[layer]].name


@inlined
def peel(layer: int, frame: np.ndarray, at: int, packet: np.void, walk: np.void) -> n.Step:
    row = signed(_ROWS[np.uint64(layer)])
    return _read(row, (frame, at, packet, walk)) if row >= 0 else (n.UNKNOWN, at)


@inlined
def tunnel_of(layer: int, packet: np.void) -> int:
    """The tunnel that a transport header leads to, or DONE."""
    if layer < 0 or _ROWS[np.uint64(layer)] >= 0:
        return layer
    return PORT + packet["src_port"] if layer < PROTOCOL and packet["src_port"] in _ANSWERING_PORTS else n.DONE
