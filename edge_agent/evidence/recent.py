"""The latest packets' headers, in a ring of fixed size. An incident opens seconds after its packets have passed.

Each channel (two addresses, a service and an operation) gets a burst of packets and then a trickle, and each host and
each pair only so many new channels. So neither a busy link, a scan nor a flood pushes a quiet attack out, and most of
their packets cost a look-up and no copy.
"""

import threading

import numpy as np

from edge_agent.compiled import inlined, kernel, mix, signed
from edge_agent.evidence.payloads import storable
from edge_agent.features.services import hashed
from edge_agent.flows.record import ARP, GOOSE, PROFINET, SCTP, TCP, UDP

SLOTS = 16_384
SNAP_BYTES = 184
_CHANNEL_BURST, _CHANNEL_RATE = 32.0, 0.2  # packets, and packets a second
_PAIR_BURST, _PAIR_RATE = 256.0, 10.0  # new channels
_HOST_BURST, _HOST_RATE = 512.0, 50.0
_BUCKETS = 16_384

HELD = np.dtype(
    [
        ("time", "f8"),
        ("conversation", "u8"),
        ("case", "u8"),  # 0 until a flow of that conversation joins one
        ("src_hi", "u8"),
        ("src_lo", "u8"),
        ("dest_lo", "u8"),
        ("layer", "i4"),
        ("wire_size", "u4"),
        ("proto", "u2"),
        ("vlan", "u2"),  # of a tag that the kernel took out
        ("size", "u2"),
        ("is_cut", "?"),  # if not, the decoder didn't say where its headers end, and `content` may run past them
        ("is_taken", "?"),
        ("content", "u1", SNAP_BYTES),
    ],
    align=True,
)
_BUCKET = np.dtype([("tag", "u4"), ("used", "f4"), ("time", "f8")])


def conversations(flows: np.ndarray) -> np.ndarray:
    """The same for both directions. `_conversation` gives it for a packet."""
    proto = flows["proto"].astype(np.uint64)
    has_ports, ends = (proto == TCP) | (proto == UDP) | (proto == SCTP), []
    for end in ("src", "dest"):
        address = np.where(proto > ARP, flows[f"{end}_mac"], flows[f"{end}_hi"] ^ flows[f"{end}_lo"])
        ends.append(hashed(address, flows[f"{end}_port"].astype(np.uint64) * has_ports))
    return ends[0] + ends[1] + proto


class RecentPackets:
    """`hold` is for the capture's thread, and the rest for the agent's."""

    def __init__(self, slots: int = SLOTS) -> None:
        self._ring, self._buckets = np.zeros(slots, HELD), np.zeros((4, _BUCKETS), _BUCKET)
        self._count, self._lock = 0, threading.Lock()

    def hold(self, data: np.ndarray, frames: np.ndarray, packets: np.ndarray) -> None:
        with self._lock:
            self._count = _hold(data, frames, packets, self._ring, self._count, self._buckets)

    def mark(self, keys: np.ndarray, cases: np.ndarray) -> None:
        """Puts the packets of these conversations down to these cases."""
        order = np.argsort(keys)
        keys, cases = keys[order], cases[order]
        with self._lock:
            held = self._ring[: self._count]
            places = np.searchsorted(keys, held["conversation"]) % len(keys)
            rows = np.flatnonzero((keys[places] == held["conversation"]) & (held["case"] != cases[places]))
            held["case"][rows], held["is_taken"][rows] = cases[places[rows]], False

    def take(self, case: int) -> np.ndarray:
        """The case's packets that weren't taken before, in order of time."""
        with self._lock:
            held = self._ring[: self._count]
            rows = np.flatnonzero((held["case"] == np.uint64(case)) & ~held["is_taken"])
            held["is_taken"][rows] = True
            return held.take(rows[np.argsort(held["time"][rows], kind="stable")])


@kernel
def _hold(
    data: np.ndarray, frames: np.ndarray, packets: np.ndarray, ring: np.ndarray, count: int, buckets: np.ndarray
) -> int:
    index = 0
    for packet in packets:
        start, proto, time = signed(packet["payload_at"]), packet["proto"], packet["time"]
        port = signed(min(packet["src_port"], packet["dest_port"]))
        kept, code = signed(packet["payload_size"]) * (proto == GOOSE or proto == PROFINET), signed(0)
        if proto == TCP and packet["payload_size"]:
            kept, code = storable(data[start : start + packet["payload_size"]], port)
        if not _is_admitted(packet, port, code * (kept > 0), buckets):
            continue
        # Where frames lie end to end, `start` may be the end of one or the beginning of the next. If their times don't
        # tell, the later one is taken, as that can only keep too little.
        while index + 1 < len(frames) and frames[index + 1]["offset"] < start + (frames[index + 1]["time"] == time):
            index += 1
        frame, slot = frames[index], ring[count % len(ring)]
        offset, size = signed(frame["offset"]), signed(frame["size"])
        if frame["time"] != time or not offset <= start <= offset + size:
            continue
        slot["is_cut"] = start > offset
        size = min(size, SNAP_BYTES, start - offset + min(kept, packet["payload_size"]) if start > offset else size)
        for at in range(size):
            slot["content"][at] = data[offset + at]
        slot["time"], slot["conversation"], slot["case"], slot["is_taken"] = time, _conversation(packet), 0, False
        slot["src_hi"], slot["src_lo"], slot["dest_lo"] = packet["src_hi"], packet["src_lo"], packet["dest_lo"]
        slot["layer"], slot["vlan"], slot["wire_size"] = frame["layer"], frame["vlan"], frame["wire_size"]
        slot["proto"], slot["size"] = proto, size
        count += 1
    return count


@inlined
def _addresses(packet: np.void) -> tuple[np.uint64, np.uint64]:
    if packet["proto"] > ARP:
        return packet["src_mac"], packet["dest_mac"]
    return packet["src_hi"] ^ packet["src_lo"], packet["dest_hi"] ^ packet["dest_lo"]


@inlined
def _conversation(packet: np.void) -> np.uint64:
    (source, destination), proto = _addresses(packet), packet["proto"]
    has_ports = proto == TCP or proto == UDP or proto == SCTP
    ends = mix(source, packet["src_port"] * has_ports) + mix(destination, packet["dest_port"] * has_ports)
    return ends + np.uint64(proto)


@inlined
def _is_admitted(packet: np.void, port: int, operation: int, buckets: np.ndarray) -> bool:
    (source, destination), time = _addresses(packet), packet["time"]
    key = mix(source + destination * np.uint64(0x9E3779B97F4A7C15), port << 24 | operation << 16 | packet["proto"])
    channel, tag = buckets[0, key % np.uint64(_BUCKETS)], np.uint32(key >> np.uint64(32))
    if channel["tag"] != tag:
        # Each operation counts apart, so that a write to a controller is kept while that is being flooded.
        sender = buckets[1, mix(source, operation) % np.uint64(_BUCKETS)]
        receiver = buckets[2, mix(destination, operation) % np.uint64(_BUCKETS)]
        pair = buckets[3, (mix(source, operation) + mix(destination, operation)) % np.uint64(_BUCKETS)]
        if _used(receiver, time, _HOST_RATE) > _HOST_BURST - 1 or _used(sender, time, _HOST_RATE) > _HOST_BURST - 1:
            return False
        if _used(pair, time, _PAIR_RATE) > _PAIR_BURST - 1:
            return False
        pair["used"] += 1
        sender["used"] += 1
        receiver["used"] += 1
        channel["tag"], channel["used"], channel["time"] = tag, 0, time
    if _used(channel, time, _CHANNEL_RATE) > _CHANNEL_BURST - 1:
        return False
    channel["used"] += 1
    return True


@inlined
def _used(bucket: np.void, time: float, rate: float) -> float:
    if abs(time - bucket["time"]) >= 0.25:  # smaller steps would be lost to rounding
        bucket["used"], bucket["time"] = max(bucket["used"] - abs(time - bucket["time"]) * rate, 0.0), time
    return bucket["used"]
