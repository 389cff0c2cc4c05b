"""Frames of any link type to packet records: the one decoder, for files and live capture alike."""

from collections import Counter

import numpy as np

from edge_agent.capture import duplicates, fragments, unread
from edge_agent.capture.duplicates import MAX_SIGHTINGS, times_to_count
from edge_agent.capture.fragments import ip_body
from edge_agent.capture.layers import DONE, IP_BODY, LINK, MALFORMED, REST, WALK
from edge_agent.capture.peel import peel
from edge_agent.capture.unread import Cause, note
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
        ("interface", "u2"),  # the low bits of the kernel's index for it; 0 in files
    ],
    align=True,
)


def first_layer(link_type: int) -> int:
    return LINK + link_type


class Decoder:
    def __init__(self) -> None:
        self.frames = 0
        self._packets = np.zeros(BATCH * MAX_SIGHTINGS, PACKET)
        self._walk = np.zeros(1, WALK)
        self._fragments = np.zeros(fragments.SLOTS, fragments.FRAGMENT)
        self._sightings = np.zeros(duplicates.SLOTS, duplicates.SIGHTING)
        self._causes = unread.new_causes()

    def decode(self, data: np.ndarray, frames: np.ndarray) -> np.ndarray:
        """The packets among at most BATCH frames, without a mirror's copies, valid until the next call.

        There can be more packets than frames: those that were taken for copies return if they began a flood.
        """
        self.frames += len(frames)
        count = _decode(data, frames, self._packets, self._walk, self._fragments, self._sightings, self._causes)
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
    walks: np.ndarray,
    pieces: np.ndarray,
    sightings: np.ndarray,
    causes: np.ndarray,
) -> int:
    count, walk = 0, walks[0]
    for frame in frames:
        packet = packets[count]
        content = data[frame["offset"] : frame["offset"] + frame["size"]]
        packet["time"], packet["bytes"] = frame["time"], 0
        walk["src_mac"] = walk["dest_mac"] = walk["tunnel"] = 0
        walk["vlan"], walk["wire_size"] = frame["vlan"], max(signed(frame["wire_size"]), len(content))
        outcome, layer = _descend(signed(frame["layer"]), content, packet, walk, pieces)
        if outcome < REST:
            note(causes, outcome, layer, walk["tunnel"])
        if packet["bytes"] and outcome != REST:  # a tunnel whose content can't be read counts as its outer packet
            packet["payload_at"] += frame["offset"]
            times = times_to_count(content, frame["interface"], packet, walk, sightings)
            for again in range(1, times):
                packets[count + again] = packet
            count += times
    return count


@inlined
def _descend(layer: int, frame: np.ndarray, packet: np.void, walk: np.void, pieces: np.ndarray) -> tuple[int, int]:
    """What ended decoding, and in which layer."""
    at = signed(0)
    for _ in range(MAX_LAYERS):
        following, at = peel(layer, frame, at, packet, walk)
        if following == IP_BODY:
            following, at = ip_body(frame, at, packet, walk, pieces)
        if following <= DONE:
            return following, layer
        layer = following
    return MALFORMED, layer
