"""Frames of any link type to packet records: the one decoder, for files and live capture alike."""

from collections import Counter

import numpy as np

from edge_agent.capture import duplicates, fragments, unread
from edge_agent.capture.duplicates import CANDIDATE, MAX_SIGHTINGS, digest_of, times_to_count
from edge_agent.capture.fragments import ip_body
from edge_agent.capture.headers import ipv4, ipv6
from edge_agent.capture.layers import DONE, IP_BODY, IPV4, IPV6, LINK, MALFORMED, REST, VLAN, WALK
from edge_agent.capture.links import ethernet, vlan
from edge_agent.capture.peel import peel
from edge_agent.capture.unread import Cause, note
from edge_agent.compiled import inlined, kernel, signed
from edge_agent.flows.record import PACKET
from edge_agent.processor import AHEAD, copy_record, local_record

BATCH = 8192  # frames; enough that the calls from Python cost little
MAX_LAYERS = 24
_ETHERNET_LINK = LINK + 1

FRAME = np.dtype(
    [
        ("time", "f8"),
        ("offset", "i4"),
        ("size", "i4"),
        ("wire_size", "u4"),
        ("layer", "i4"),
        ("vlan", "u2"),  # of a tag that the kernel took out of the frame
        ("interface", "u2"),  # the low bits of the kernel's index for it; 0 in files
    ],
    align=True,
)
_new_walk = local_record(WALK)
_new_stage = local_record(np.dtype([("all", CANDIDATE, AHEAD)]))


def first_layer(link_type: int) -> int:
    return LINK + link_type


class Decoder:
    def __init__(self) -> None:
        self.frames = 0
        self._packets = np.zeros(BATCH * MAX_SIGHTINGS, PACKET)
        self._fragments = np.zeros(fragments.SLOTS, fragments.FRAGMENT)
        self._sightings = np.zeros(1, duplicates.SIGHTINGS)
        self._causes = unread.new_causes()

    def decode(self, data: np.ndarray, frames: np.ndarray) -> np.ndarray:
        """The packets among at most BATCH frames, without a mirror's copies, valid until the next call.

        There can be more packets than frames: those that were taken for copies return if they began a flood.
        """
        self.frames += len(frames)
        count = _decode(data, frames, self._packets, self._fragments, self._sightings, self._causes)
        return self._packets[:count]

    @property
    def causes(self) -> Counter[Cause]:
        """How many frames weren't read to their end, by cause."""
        return unread.counted(self._causes)

    @property
    def undecoded(self) -> dict[str, int]:
        """The frames that are in no flow, by their cause in words."""
        return unread.in_words(item for item in self.causes.items() if not item[0].tunnel)

    @property
    def unopened(self) -> dict[str, int]:
        """The tunnel packets that count as themselves, because their content couldn't be read."""
        return unread.in_words(item for item in self.causes.items() if item[0].tunnel and not item[0].is_upkeep)


@kernel
def _decode(
    data: np.ndarray,
    frames: np.ndarray,
    packets: np.ndarray,
    pieces: np.ndarray,
    sightings: np.ndarray,
    causes: np.ndarray,
) -> int:
    count, walk, staged = 0, _new_walk(), _new_stage()["all"]
    # In two passes: until a digest says where its sighting goes, the processor may not start on the next frame.
    for first in range(0, len(frames), AHEAD):
        ready = 0
        for frame in frames[first : first + AHEAD]:
            ready += _read(data, frame, staged[np.uint64(ready)], walk, pieces, causes)
        for one in staged[:ready]:
            for _ in range(times_to_count(one, sightings[0])):
                copy_record(packets[np.uint64(count)], one["packet"])
                count += 1
    return count


@inlined
def _read(
    data: np.ndarray, frame: np.void, one: np.void, walk: np.void, pieces: np.ndarray, causes: np.ndarray
) -> bool:
    """Fills in a CANDIDATE, if the frame has a packet."""
    packet, content = one["packet"], data[np.uint32(frame["offset"]) :][: np.uint32(frame["size"])]
    packet["time"], packet["bytes"] = frame["time"], 0
    walk["src_mac"] = walk["dest_mac"] = walk["tunnel"] = 0
    walk["vlan"], walk["wire_size"] = frame["vlan"], max(signed(frame["wire_size"]), len(content))
    outcome, layer = _descend(signed(frame["layer"]), content, packet, walk, pieces)
    if outcome < REST:
        note(causes, outcome, layer, walk["tunnel"])
    if not packet["bytes"] or outcome == REST:  # a tunnel whose content can't be read counts as its outer packet
        return False
    packet["payload_at"] += frame["offset"]
    one["digest"], one["hops"], one["interface"] = digest_of(content, packet, walk), walk["hops"], frame["interface"]
    return True


@inlined
def _descend(layer: int, frame: np.ndarray, packet: np.void, walk: np.void, pieces: np.ndarray) -> tuple[int, int]:
    """What ended decoding, and in which layer."""
    at, following = signed(0), layer
    # The usual layers in their usual order are read without the loop's jumps.
    if following == _ETHERNET_LINK:
        following, at = ethernet(frame, at, packet, walk)
    if following == VLAN:
        layer, (following, at) = VLAN, vlan(frame, at, packet, walk)
    if following == IPV4:
        layer, (following, at) = IPV4, ipv4(frame, at, packet, walk)
    elif following == IPV6:
        layer, (following, at) = IPV6, ipv6(frame, at, packet, walk)
    if following == IP_BODY:
        following, at = ip_body(frame, at, packet, walk, pieces)
    if following <= DONE:
        return following, layer
    for _ in range(MAX_LAYERS):
        layer, (following, at) = following, peel(following, frame, at, packet, walk)
        if following == IP_BODY:
            following, at = ip_body(frame, at, packet, walk, pieces)
        if following <= DONE:
            return following, layer
    return MALFORMED, following
