"""Frames of any link type to packet records: the one decoder, for files and live capture alike."""

import numpy as np

from edge_agent.capture import headers as h
from edge_agent.compiled import inlined, kernel, signed
from edge_agent.flows.record import PACKET

BATCH = 4096  # frames and their packet records stay in the processor's cache
MAX_LAYERS = 24

FRAME = np.dtype(
    [
        ("time", "f8"),
        ("offset", "i4"),
        ("size", "i4"),
        ("wire_size", "u4"),
        ("layer", "i4"),
        ("vlan", "u2"),  # of a tag that the kernel took out of the frame
    ],
    align=True,
)

_LINK_LAYERS = {
    0: h.LOOPBACK, 1: h.ETHERNET, 9: h.PPP, 12: h.RAW_IP, 14: h.RAW_IP, 50: h.PPP, 51: h.PPPOE, 101: h.RAW_IP,
    105: h.WIFI, 108: h.LOOPBACK, 113: h.COOKED, 127: h.RADIOTAP, 228: h.RAW_IP, 229: h.RAW_IP, 276: h.COOKED_2,
}  # fmt: skip
_CAUSES = {
    h.CUT_SHORT: "cut short",
    h.MALFORMED: "malformed",
    h.NOT_IP: "neither IP nor ARP",
    h.UNKNOWN_LINK: "of an unsupported link type",
    h.ENCRYPTED: "encrypted Wi-Fi",
}


def first_layer(link_type: int) -> int:
    return _LINK_LAYERS.get(link_type, h.UNKNOWN_LINK)


class Decoder:
    def __init__(self) -> None:
        self._packets = np.zeros(BATCH, PACKET)
        self._fragments = np.zeros(4096, h.FRAGMENT)
        self._outcomes = np.zeros(1 - min(_CAUSES), np.int64)

    def decode(self, data: np.ndarray, frames: np.ndarray) -> np.ndarray:
        """The packets among at most BATCH frames, valid until the next call."""
        return self._packets[: _decode(data, frames, self._packets, self._fragments, self._outcomes)]

    @property
    def frames(self) -> int:
        return int(self._outcomes.sum())

    @property
    def undecoded(self) -> dict[str, int]:
        return {cause: int(self._outcomes[-code]) for code, cause in _CAUSES.items() if self._outcomes[-code]}


@kernel
def _decode(
    data: np.ndarray, frames: np.ndarray, packets: np.ndarray, fragments: np.ndarray, outcomes: np.ndarray
) -> int:
    count = 0
    for frame in frames:
        packet = packets[count]
        packet["time"], packet["src_mac"], packet["dest_mac"], packet["bytes"] = frame["time"], 0, 0, 0
        packet["vlan"] = frame["vlan"]
        content = data[frame["offset"] : frame["offset"] + frame["size"]]
        wire_size = max(signed(frame["wire_size"]), len(content))
        layer, at = signed(frame["layer"]), signed(0)
        for _ in range(MAX_LAYERS):
            if layer < 0:
                break
            layer, at = _peel(layer, content, at, wire_size, packet, fragments)
        # A tunnel whose content can't be read still counts, as its outer packet.
        if packet["bytes"]:
            packet["payload_at"] += frame["offset"]
            count += 1
            outcomes[-h.DONE] += 1
        else:
            outcomes[-(layer if layer < 0 else h.MALFORMED)] += 1
    return count


@inlined
def _peel(layer: int, frame: np.ndarray, at: int, wire_size: int, packet: np.void, fragments: np.ndarray) -> h.Step:
    if layer == h.ETHERNET:
        return h.ethernet(frame, at, packet)
    if layer == h.IPV4 or layer == h.IPV6:
        if layer == h.IPV4:
            outcome, body, fragment = h.ipv4(frame, at, wire_size, packet)
        else:
            outcome, body, fragment = h.ipv6(frame, at, wire_size, packet)
        if outcome != h.DONE:
            return outcome, at
        return h.payload(frame, body, at + signed(packet["bytes"]), fragment, packet, fragments)
    if layer == h.ARP_LAYER:
        return h.arp(frame, at, packet)
    if layer == h.VLAN or layer == h.QINQ or layer == h.OLD_QINQ:
        return h.vlan(frame, at, packet)
    if layer == h.PROFINET_LAYER or layer == h.GOOSE_LAYER or layer == h.LLDP_LAYER:
        return h.without_ip(frame, at, wire_size, packet, layer)
    if layer == h.RAW_IP:
        return h.raw_ip(frame, at)
    if layer == h.COOKED or layer == h.COOKED_2:
        return h.cooked(frame, at, packet, layer - h.COOKED + 1)
    if layer == h.LOOPBACK:
        return h.RAW_IP, at + 4
    if layer == h.MPLS or layer == h.MPLS + 1:
        return h.mpls(frame, at)
    if layer == h.PPPOE:
        return h.PPP, at + 6
    if layer == h.PPP:
        return h.ppp(frame, at)
    if layer == h.SNAP:
        return h.snap(frame, at)
    if layer == h.RADIOTAP:
        return h.radiotap(frame, at)
    if layer == h.WIFI:
        return h.wifi(frame, at, packet)
    if layer == h.ERSPAN_3:
        return h.erspan_3(frame, at)
    return h.NOT_IP, at
