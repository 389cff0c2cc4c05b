"""A small pcap for each incident. Each of its alerts adds the packets that have come since, within fixed limits."""

import struct
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from edge_agent.capture import layers
from edge_agent.events import Event
from edge_agent.evidence.folders import PAGE, append, pages, trim
from edge_agent.evidence.recent import RecentPackets, conversations
from edge_agent.flows.record import ARP, FLOW, ICMP, ICMPV6, IPV4_PREFIX, PROTOCOL_NUMBERS, pack_addresses
from edge_agent.incidents.tracker import EXCUSED

PACKETS_AN_ALERT = 128
MAX_FILE_BYTES = 128 << 10
MAX_FOLDER_BYTES, MAX_FILES = 32 << 20, 2000
BURST_BYTES, DAILY_BYTES = 4 << 20, 16 << 20  # of writing
_FILE_HEADER = struct.Struct("<IHHiIII")
_ETHERNET = 1


class Pcaps:
    def __init__(self, folder: Path, recent: RecentPackets, monotonic: Callable[[], float]) -> None:
        self._folder, self._recent, self._monotonic = folder, recent, monotonic
        self._allowance, self._allowed_at = float(BURST_BYTES), monotonic()
        self.skipped = 0  # packets, because of the limit on writing

    def note(self, flows: np.ndarray, cases: np.ndarray) -> None:
        """Suspicions too, so that an incident has the packets that led up to it."""
        if len(rows := np.flatnonzero(cases > EXCUSED)):
            self._recent.mark(conversations(flows[rows]), cases[rows])

    def save(self, alerts: Sequence[Event]) -> None:
        for alert in alerts:
            name = alert["incident"]["id"]
            self.note(_flow_of(alert), np.array([int(name, 16)], np.uint64))  # its record may not have ended yet
            held, half = self._recent.take(int(name, 16)), PACKETS_AN_ALERT // 2
            if len(held):
                self._add(self._folder / f"{name}.pcap", np.delete(held, slice(half, -half)))

    def _add(self, path: Path, held: np.ndarray) -> None:
        size = path.stat().st_size if path.exists() else 0
        link_types = [*map(_link_type, held["layer"].tolist())]
        header = _FILE_HEADER.pack(0xA1B2C3D4, 2, 4, 0, 0, 65535, link_types[0])
        if size:  # a pcap has one link type, and a sensor's interfaces may differ
            with path.open("rb") as file:
                header = file.read(_FILE_HEADER.size)
        link_type = int.from_bytes(header[-4:], "little")
        records = (_record(packet, its) for packet, its in zip(held, link_types, strict=True) if its == link_type)
        content = (b"" if size else header) + b"".join(records)
        if size + len(content) > MAX_FILE_BYTES:
            return
        if not self._may_write(pages(len(content)) + PAGE):
            self.skipped += len(held)
            return
        append(path, content)
        trim(path, MAX_FOLDER_BYTES, MAX_FILES)

    def _may_write(self, size: int) -> bool:
        now = self._monotonic()
        self._allowance = min(self._allowance + (now - self._allowed_at) * DAILY_BYTES / 86400, BURST_BYTES)
        self._allowed_at, is_allowed = now, size <= self._allowance
        self._allowance -= size * is_allowed
        return is_allowed


def _flow_of(alert: Event) -> np.ndarray:
    flow = np.zeros(1, FLOW)
    flow["proto"] = PROTOCOL_NUMBERS.get(alert["proto"], 0)
    for end in ("src", "dest"):
        ((flow[f"{end}_hi"], flow[f"{end}_lo"]),) = pack_addresses([alert.get(f"{end}_ip") or "::"])
        flow[f"{end}_port"] = alert.get(f"{end}_port", 0)
        flow[f"{end}_mac"] = int(alert.get("ether", {}).get(f"{end}_mac", "0").replace(":", ""), 16)
    return flow


def _link_type(layer: int) -> int:
    """A link without a header of its own gives the EtherType as its layer. `_record` makes up a header for that."""
    return layer - layers.LINK if layer >= layers.LINK else _ETHERNET


def _record(packet: np.void, link_type: int) -> bytes:
    frame, layer = packet["content"][: packet["size"]].tobytes(), int(packet["layer"])
    frame = frame if packet["is_cut"] else frame[: _end_of_headers(frame, packet)]
    missing = max(int(packet["wire_size"]) - len(frame), 0)
    if layer < layers.LINK and layer != layers.ETHERNET:
        frame = bytes(12) + layer.to_bytes(2, "big") + frame
    if packet["vlan"] and link_type == _ETHERNET:
        frame = frame[:12] + struct.pack(">HH", layers.VLAN, packet["vlan"]) + frame[12:]
    seconds, micros = divmod(round(float(packet["time"]) * 1e6), 1_000_000)
    return struct.pack("<IIII", seconds % 2**32, micros, len(frame), len(frame) + missing) + frame


def _end_of_headers(frame: bytes, packet: np.void) -> int:
    """Counted from the source address. An earlier match by chance can only keep too little."""
    source = (int(packet["src_hi"]) << 64 | int(packet["src_lo"])).to_bytes(16, "big")
    if not packet["src_hi"] and int(packet["src_lo"]) >> 32 == IPV4_PREFIX >> 32:
        source = source[12:]
    if packet["proto"] == ARP:  # the target's address ends it
        target = int(packet["dest_lo"]).to_bytes(8, "big")[4:]
        starts = (at for at in range(len(frame)) if frame[at : at + 4] == source and frame[at + 10 : at + 14] == target)
        return next(starts, -14) + 14
    at = frame.find(source)
    return 0 if at < 0 else at + 2 * len(source) + 8 * (packet["proto"] in (ICMP, ICMPV6))
