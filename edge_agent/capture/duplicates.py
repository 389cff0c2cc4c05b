"""Tells a packet that a mirror shows again from one that its sender sent again.

A copy has the same addresses, IP id and leading bytes, and follows closely. Either a router has passed it on, or it
comes from the same MAC address. A mirror makes only a few of the latter, so a longer run is a flood, and all of it
counts. The table is a cache: a packet that is pushed out before its copy arrives counts twice, and none is lost.
"""

import numpy as np

from edge_agent.capture.octets import le64, u8
from edge_agent.compiled import inlined, mix, signed
from edge_agent.flows.record import ARP, PACKET, SYN, TCP
from edge_agent.flows.table import are_other_vlans

SLOTS = 4096
_KEPT = 4 * SLOTS  # by then, a sighting has nearly always lost its slot
MIRROR_SECONDS = 0.005  # far under any retransmission timer
RELAY_SECONDS = 0.1  # a router may have to ask for the next hop's address first
MAX_SIGHTINGS = 4  # of one packet from one sender, as on two switches that each mirror both directions
MAX_RELAYED = 8  # for each of those
_COMPARED_BYTES = 40  # of an IP packet's body. The checksum among them stands for the rest.
_SYN_BYTES = 16  # routers lower the segment size in a SYN's options, which changes its checksum too
_ODD = np.uint64(0x9E3779B97F4A7C15)

CANDIDATE = np.dtype([("packet", PACKET), ("digest", "u8"), ("interface", "u2"), ("hops", "u1")], align=True)
_SIGHTING = np.dtype(
    [
        ("digest", "u8"),
        ("time", "f8"),
        ("src_mac", "u8"),
        ("dest_mac", "u8"),
        ("repeats", "u4"),
        ("relayed", "u4"),
        ("vlan", "u2"),
        ("interface", "u2"),
        ("hops", "u1"),
    ],
    align=True,
)
# Sightings are written in turn, and found through marks: part of a digest, and a place. Only the marks are reached at
# random, and they are few enough to stay in the processor's cache.
_MARK = np.dtype([("tag", "u2"), ("place", "u2")])
SIGHTINGS = np.dtype([("marks", _MARK, SLOTS), ("firsts", _SIGHTING, _KEPT), ("count", "u8")], align=True)


@inlined
def times_to_count(candidate: np.void, sightings: np.void) -> int:
    """1 for a new packet and 0 for a copy. The packet that shows a run to be a flood also counts for those before."""
    packet, digest = candidate["packet"], candidate["digest"]
    hops, interface = candidate["hops"], candidate["interface"]
    mark, tag = sightings["marks"][digest % np.uint64(SLOTS)], np.uint16(digest >> np.uint64(48))
    first = sightings["firsts"][mark["place"]]
    if mark["tag"] == tag and first["digest"] == digest:
        gap = abs(packet["time"] - first["time"])
        is_same_sender = packet["src_mac"] == first["src_mac"] and not are_other_vlans(packet["vlan"], first["vlan"])
        is_routed = hops != first["hops"] or packet["src_mac"] == first["dest_mac"] != first["src_mac"]
        if is_routed or (is_same_sender and interface != first["interface"]):
            if gap <= RELAY_SECONDS:
                first["relayed"] += 1
                return 0 if first["relayed"] <= MAX_RELAYED * (signed(first["repeats"]) + 1) else 1
        elif is_same_sender and gap <= MIRROR_SECONDS:
            first["time"] = packet["time"]
            first["repeats"] += 1
            return 0 if first["repeats"] < MAX_SIGHTINGS else MAX_SIGHTINGS if first["repeats"] == MAX_SIGHTINGS else 1
    place = sightings["count"] = (sightings["count"] + np.uint64(1)) % np.uint64(_KEPT)
    mark["tag"], mark["place"], first = tag, place, sightings["firsts"][place]
    first["digest"], first["time"], first["repeats"], first["relayed"] = digest, packet["time"], 0, 0
    first["src_mac"], first["dest_mac"], first["vlan"] = packet["src_mac"], packet["dest_mac"], packet["vlan"]
    first["interface"], first["hops"] = interface, hops
    return 1


@inlined
def digest_of(frame: np.ndarray, packet: np.void, walk: np.void) -> np.uint64:
    """A hash of what neither a switch nor a router changes."""
    at, end = walk["body"], min(walk["end"], len(frame))
    digest = np.uint64(walk["fragment"] << 16 | walk["piece"])
    if packet["proto"] > ARP or at + 8 > end:  # the former have no checksum, and may keep their counter at the end
        while at + 8 <= end:
            digest, at = _folded(digest, le64(frame, at)), at + 8
        for index in range(at, end):
            digest = _folded(digest, u8(frame, index))
    else:
        last = min(end, at + (_SYN_BYTES if packet["proto"] == TCP and packet["flags"] & SYN else _COMPARED_BYTES)) - 8
        for step in range(0, _COMPARED_BYTES, 8):  # a short body repeats its last word, which costs less than a branch
            digest = _folded(digest, le64(frame, min(at + step, last)))
    if packet["proto"] > ARP:
        ends = packet["src_mac"] * _ODD + packet["dest_mac"]
    else:
        ends = (packet["src_lo"] + packet["src_hi"]) * _ODD + packet["dest_lo"] + packet["dest_hi"]
    header = signed(packet["bytes"]) << 32 | signed(packet["ip_id"]) << 16 | packet["proto"]
    return mix(ends * _ODD + np.uint64(header), digest)


@inlined
def _folded(digest: np.uint64, word: int) -> np.uint64:
    """Weaker than `mix`, but every packet pays for it several times."""
    return (digest << np.uint64(23) | digest >> np.uint64(41)) + np.uint64(word) * _ODD
