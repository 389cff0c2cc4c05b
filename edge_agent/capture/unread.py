"""Counts the frames that the decoder couldn't read to their end, and says which layer stopped it."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from edge_agent.capture.layers import CUT_SHORT, ENCRYPTED, LINK, MALFORMED, NOT_IP, PORT, SNAP, UNKNOWN
from edge_agent.capture.peel import name_of
from edge_agent.compiled import inlined, mix, signed

SLOTS = 256  # two more hold the causes that find no room: outside tunnels and inside
CAUSE = np.dtype([("outcome", "i4"), ("layer", "i4"), ("tunnel", "i4"), ("count", "i8")], align=True)
_PROBES = 8
_MAX_NAMED = 6

# Switches say these to each other even when all is well: RARP, pause frames, LACP, PPPoE discovery, 802.1X, loop
# detection, HomePlug, MRP, PTP, HSR supervision, fault management and IEEE 1905.
_UPKEEP = {0x8035, 0x8808, 0x8809, 0x8863, 0x888E, 0x8899, 0x9000, 0x88E1, 0x88E3, 0x88F7, 0x88FB, 0x8902, 0x893A}


class Cause(NamedTuple):
    outcome: int
    layer: int
    tunnel: int  # 0 unless the frame was counted as this tunnel's outer packet

    @property
    def is_upkeep(self) -> bool:
        """Whether the frame is known to carry no conversation, so that nothing was missed."""
        return self.outcome == NOT_IP or (self.outcome == UNKNOWN and self.layer in _UPKEEP)

    def __str__(self) -> str:
        if self.outcome == UNKNOWN and self.layer >= LINK:
            words = f"of the unsupported link type {self.layer - LINK}"
        elif self.outcome == UNKNOWN and self.layer == SNAP:
            words = "neither IP nor ARP (no EtherType: 802.2 LLC, or Wi-Fi labelled as Ethernet)"
        elif self.outcome == UNKNOWN:
            words = f"neither IP nor ARP (EtherType {self.layer:#06x})"
        elif self.outcome == ENCRYPTED:
            words = f"encrypted {name_of(self.layer)}"
        else:
            known = {CUT_SHORT: "cut short", MALFORMED: "malformed", NOT_IP: "neither IP nor ARP"}
            words = known.get(self.outcome, "of other kinds")
        is_inside = self.tunnel >= PORT and not (self.outcome == ENCRYPTED and self.tunnel == self.layer)
        return f"{words} inside {name_of(self.tunnel)}" if is_inside else words


def counted(causes: np.ndarray) -> Counter[Cause]:
    return Counter(
        {Cause(*cause): count for *cause, count in sorted(causes[causes["count"] > 0].tolist(), reverse=True)}
    )


def in_words(counts: Iterable[tuple[Cause, int]]) -> dict[str, int]:
    """The commonest first, and few enough for one line."""
    words: Counter[str] = Counter()
    for cause, count in counts:
        words[str(cause)] += count
    named = Counter(dict(words.most_common(_MAX_NAMED)))
    return dict(named + Counter({"of other kinds": words.total() - named.total()}))


@inlined
def note(causes: np.ndarray, outcome: int, layer: int, tunnel: int) -> None:
    if outcome != UNKNOWN and outcome != ENCRYPTED:
        layer = 0
    start = signed(mix(layer << 8 | -outcome, tunnel) % np.uint64(SLOTS))
    for probe in range(start, start + _PROBES):
        cause = causes[probe % SLOTS]
        if cause["count"] == 0 or (cause["outcome"], cause["layer"], cause["tunnel"]) == (outcome, layer, tunnel):
            cause["outcome"], cause["layer"], cause["tunnel"] = outcome, layer, tunnel
            cause["count"] += 1
            return
    causes[SLOTS + (1 if tunnel else 0)]["count"] += 1


def new_causes() -> np.ndarray:
    causes = np.zeros(SLOTS + 2, CAUSE)
    causes["tunnel"][-1] = 1  # some tunnel
    return causes
