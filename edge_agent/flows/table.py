"""A bidirectional flow table of fixed size.

It is an eight-way associative cache, so a packet costs the same however hostile the traffic. When a set is full, its
oldest conversation is written out early: a record may be split, but no packet goes uncounted. A written-out entry
lingers until its place is needed, so that a conversation that wakes up keeps its direction.

Conversations that differ only in their VLAN stay apart. An untagged packet matches any, as some mirrors tag only one
direction, and the two directions of a routed conversation may each have a VLAN of their own.

Time moves in whole seconds of traffic time, whatever the batching, so a file and a live link give the same records.
"""

from collections.abc import Iterator

import numpy as np

from edge_agent.compiled import inlined, kernel, mix, signed
from edge_agent.flows.community_id import is_one_way
from edge_agent.flows.direction import began_with_server, is_answer
from edge_agent.flows.record import ACK, ARP, ARP_REQUEST, FIN, FLOW, PACKET, RST, SYN, TCP, UDP, joined
from edge_agent.processor import AHEAD, aligned_zeros, copy_record, local_record, prefetch

CAPACITY = 1 << 18
IDLE_TIMEOUT = 2.0  # short, so that scans and floods show within seconds
OPEN_TCP_IDLE_TIMEOUT = 15.0
ACTIVE_TIMEOUT = 60.0
BUSY_PACKETS = 200  # a conversation this busy gets a record after IDLE_TIMEOUT already
UDP_MEMORY = 60.0  # a UDP conversation that is silent for longer starts anew
CLOCK_JUMP = 120.0  # packets further back in time than this restart the clock
MTU = 1500  # a longer TCP packet is taken to be several that the capturing host's network card merged

_LEAST_SEGMENT = 536
_WAYS = 8
_ACTIVE = 1 << 31
_WAY = np.dtype([("tag", "u4"), ("rank", "u4")])  # rank: _ACTIVE or not, then the sweep of its last use
_STATE = np.dtype(
    [("next_sweep", "f8")] + [(name, "i8") for name in ("sweeps", "active", "swept", "kept", "written", "evicted")]
)
_NO_PACKETS = np.zeros(0, PACKET)
_new_ahead = local_record(np.dtype([("places", [("digest", "u8"), ("slot", "u8")], AHEAD)]))


class FlowTable:
    def __init__(self, capacity: int = CAPACITY) -> None:
        """`capacity` is a power of two, 8 or more."""
        self._ways = aligned_zeros(capacity, _WAY)
        self._entries = np.zeros(capacity, FLOW)
        self._crossings = np.zeros(capacity, np.uint16)  # see _crosses_router
        self._active = np.zeros(capacity, np.int32)
        self._state = np.zeros(1, _STATE)
        self._out = np.zeros(8192, FLOW)

    @property
    def evicted(self) -> int:
        return int(self._state["evicted"][0])

    def add(self, packets: np.ndarray) -> Iterator[np.ndarray]:
        """Counts the packets, and yields the records that their times complete."""
        return self._run(packets, np.nan)

    def advance(self, now: float) -> Iterator[np.ndarray]:
        """Yields the records that time out by `now`, for a link that is silent."""
        return self._run(_NO_PACKETS, now)

    def flush(self) -> Iterator[np.ndarray]:
        """Yields all open records, and lets the next packet set the clock."""
        yield from self.advance(self._state["next_sweep"][0] + ACTIVE_TIMEOUT + 1)
        self._state["next_sweep"] = 0

    def _run(self, packets: np.ndarray, now: float) -> Iterator[np.ndarray]:
        done = 0
        while done >= 0:
            done = _count(
                packets, done, now, self._ways, self._entries, self._crossings, self._active, self._state, self._out
            )
            if written := self._state["written"][0]:
                yield joined([self._out[:written]])


@kernel
def _count(
    packets: np.ndarray,
    first: int,
    now: float,
    ways: np.ndarray,
    entries: np.ndarray,
    crossings: np.ndarray,
    active: np.ndarray,
    states: np.ndarray,
    out: np.ndarray,
) -> int:
    """Returns the packet to resume from once `out` has been emptied, or -1 when all is done."""
    state, ahead = states[0], _new_ahead()["places"]
    state["written"] = 0
    for index in range(first, len(packets) + 1):
        time = packets[np.uint64(index)]["time"] if index < len(packets) else now
        while time >= state["next_sweep"] or time < state["next_sweep"] - CLOCK_JUMP:
            if state["active"] == 0:
                state["next_sweep"] = np.floor(time) + 1
            elif not _sweep(ways, entries, active, state, out):
                return index
        if index < len(packets):
            if state["written"] == len(out):
                return index
            place = (index - first) % AHEAD
            if place == 0:
                _look_ahead(packets[index : index + AHEAD], ahead, ways, entries)
            _add(packets[np.uint64(index)], ahead[place], ways, entries, crossings, active, state, out)
    return -1


@inlined
def _look_ahead(packets: np.ndarray, ahead: np.ndarray, ways: np.ndarray, entries: np.ndarray) -> None:
    """Notes each packet's digest, and the slot that its conversation is likely to be in."""
    for index in range(len(packets)):
        digest = ahead[index]["digest"] = conversation_hash(packets[index])
        prefetch(ways, _set_of(digest, ways)[0])
    for index in range(len(packets)):
        first, tag = _set_of(ahead[index]["digest"], ways)
        slot = -1
        for way in range(_WAYS - 1, -1, -1):
            slot = first + way if ways[np.uint64(first + way)]["tag"] == tag else slot
        if slot < 0:
            slot = _to_replace(first, ways)
        ahead[index]["slot"] = slot
        prefetch(entries, slot)


@inlined
def _sweep(ways: np.ndarray, entries: np.ndarray, active: np.ndarray, state: np.void, out: np.ndarray) -> bool:
    while state["swept"] < state["active"]:
        if state["written"] == len(out):
            return False
        slot = active[state["swept"]]
        prefetch(entries, active[min(state["swept"] + AHEAD // 2, len(active) - 1)])
        state["swept"] += 1
        if _is_due(entries[slot], state["next_sweep"]):
            _write(entries[slot], state, out)
            ways[slot]["rank"] = state["sweeps"] % _ACTIVE
        else:
            active[state["kept"]] = slot
            state["kept"] += 1
    state["active"] = state["kept"]
    state["swept"] = state["kept"] = 0
    state["sweeps"] += 1
    state["next_sweep"] += 1
    return True


@inlined
def _is_closed(flow: np.void) -> bool:
    return ((flow["src_flags"] | flow["dest_flags"]) & RST | flow["src_flags"] & flow["dest_flags"] & FIN) != 0


@inlined
def _is_due(flow: np.void, now: float) -> bool:
    is_open = flow["proto"] == TCP and (flow["continued"] or flow["src_flags"] & flow["dest_flags"] & ACK != 0)
    idle_timeout = OPEN_TCP_IDLE_TIMEOUT if is_open and not _is_closed(flow) else IDLE_TIMEOUT
    is_busy = flow["src_packets"] + flow["dest_packets"] >= BUSY_PACKETS
    return now - flow["end"] >= idle_timeout or now - flow["start"] >= (IDLE_TIMEOUT if is_busy else ACTIVE_TIMEOUT)


@inlined
def _write(flow: np.void, state: np.void, out: np.ndarray) -> None:
    if flow["proto"] == TCP and not flow["continued"] and began_with_server(flow):
        _turn_around(flow)
    flow["emitted"] = state["next_sweep"]
    copy_record(out[state["written"]], flow)
    state["written"] += 1
    flow["continued"] = True
    _clear_counts(flow)


@inlined
def _clear_counts(flow: np.void) -> None:
    flow["src_packets"] = flow["dest_packets"] = flow["src_bytes"] = flow["dest_bytes"] = 0
    flow["src_flags"] = flow["dest_flags"] = 0


@inlined
def _turn_around(flow: np.void) -> None:
    flow["src_hi"], flow["dest_hi"] = flow["dest_hi"], flow["src_hi"]
    flow["src_lo"], flow["dest_lo"] = flow["dest_lo"], flow["src_lo"]
    flow["src_mac"], flow["dest_mac"] = flow["dest_mac"], flow["src_mac"]
    flow["src_port"], flow["dest_port"] = flow["dest_port"], flow["src_port"]
    flow["src_flags"], flow["dest_flags"] = flow["dest_flags"], flow["src_flags"]
    flow["src_bytes"], flow["dest_bytes"] = flow["dest_bytes"], flow["src_bytes"]
    flow["src_packets"], flow["dest_packets"] = flow["dest_packets"], flow["src_packets"]


@inlined
def _side(flow: np.void, packet: np.void) -> int:
    """1 if the packet comes from the flow's source, -1 if from its destination, 0 if it isn't of this flow."""
    sender = (packet["src_lo"], packet["src_hi"], packet["src_port"])
    receiver = (packet["dest_lo"], packet["dest_hi"], packet["dest_port"])
    source = (flow["src_lo"], flow["src_hi"], flow["src_port"])
    destination = (flow["dest_lo"], flow["dest_hi"], flow["dest_port"])
    if flow["proto"] != packet["proto"]:
        return 0
    if flow["proto"] > ARP:
        macs = (packet["src_mac"], packet["dest_mac"])
        if macs == (flow["src_mac"], flow["dest_mac"]):
            return 1
        return -1 if macs == (flow["dest_mac"], flow["src_mac"]) else 0
    if sender == source and receiver == destination:
        return 1
    return -1 if sender == destination and receiver == source and not is_one_way(flow) else 0


@inlined
def _starts_anew(flow: np.void, packet: np.void, side: int) -> bool:
    is_dormant = flow["src_packets"] + flow["dest_packets"] == 0
    if packet["proto"] == TCP:
        return packet["flags"] & (SYN | ACK) == SYN and (is_dormant or _is_closed(flow))
    if packet["proto"] == UDP:
        return is_dormant and abs(packet["time"] - flow["end"]) > UDP_MEMORY
    if packet["proto"] == ARP and not is_dormant:
        # Another machine that claims the same address must not hide in its owner's record.
        if side > 0:
            return packet["src_mac"] != flow["src_mac"]
        return packet["flags"] == ARP_REQUEST or (flow["dest_packets"] > 0 and packet["src_mac"] != flow["dest_mac"])
    return is_dormant and abs(packet["time"] - flow["end"]) >= IDLE_TIMEOUT


@inlined
def _open(flow: np.void, packet: np.void, has_just_joined: bool) -> int:
    flow["src_hi"], flow["src_lo"], flow["src_port"] = packet["src_hi"], packet["src_lo"], packet["src_port"]
    flow["dest_hi"], flow["dest_lo"], flow["dest_port"] = packet["dest_hi"], packet["dest_lo"], packet["dest_port"]
    flow["src_mac"], flow["dest_mac"] = packet["src_mac"], packet["dest_mac"]
    flow["proto"], flow["vlan"], flow["continued"] = packet["proto"], packet["vlan"], False
    _clear_counts(flow)
    if is_answer(packet, has_just_joined):
        _turn_around(flow)
        return -1
    return 1


@inlined
def conversation_hash(packet: np.void) -> np.uint64:
    """The same for both directions, and on every VLAN."""
    if packet["proto"] > ARP:
        return mix(packet["src_mac"], packet["proto"]) + mix(packet["dest_mac"], packet["proto"])
    sender = mix(packet["src_lo"], packet["src_hi"] + np.uint64(packet["src_port"]))
    return sender + mix(packet["dest_lo"], packet["dest_hi"] + np.uint64(packet["dest_port"]))


@inlined
def are_other_vlans(one: int, other: int) -> bool:
    return one != other and one != 0 and other != 0


@inlined
def _set_of(digest: np.uint64, ways: np.ndarray) -> tuple[int, np.uint32]:
    """A conversation's first way, and its tag."""
    return signed(digest & np.uint64(len(ways) - _WAYS)), np.uint32(np.uint32(digest >> np.uint64(32)) | np.uint32(1))


@inlined
def _find(
    packet: np.void, digest: np.uint64, ways: np.ndarray, entries: np.ndarray
) -> tuple[np.uint64, int, np.uint32]:
    """The slot of the packet's conversation or else the one to replace, the packet's side in it, and its tag."""
    first, tag = _set_of(digest, ways)
    for way in range(first, first + _WAYS):
        side = _side(entries[way], packet) if ways[way]["tag"] == tag else 0
        if side:
            return np.uint64(way), side, tag
    return np.uint64(_to_replace(first, ways)), 0, tag


@inlined
def _to_replace(first: int, ways: np.ndarray) -> int:
    """The set's first empty way, or else its first of the lowest rank. One number each spares all jumps."""
    lowest = 1 << 62
    for place in range(_WAYS):
        way = ways[np.uint64(first + place)]
        lowest = min(lowest, (signed(way["rank"]) + (way["tag"] != 0)) * _WAYS + place)
    return first + lowest % _WAYS


@inlined
def _crosses_router(flow: np.void, packet: np.void, side: int, crossing: np.ndarray) -> bool:
    """Whether a packet on another VLAN is the flow's missing direction. `crossing[0]` remembers its VLAN and sender."""
    sender = np.uint16(mix(packet["src_lo"] + np.uint64(packet["src_port"]), packet["vlan"])) | np.uint16(1)
    is_first_word = (flow["src_packets"] if side > 0 else flow["dest_packets"]) == 0 and not flow["continued"]
    if is_first_word and packet["proto"] < ARP:
        crossing[0] = sender
    return crossing[0] == sender


@inlined
def _add(
    packet: np.void,
    expected: np.void,
    ways: np.ndarray,
    entries: np.ndarray,
    crossings: np.ndarray,
    active: np.ndarray,
    state: np.void,
    out: np.ndarray,
) -> None:
    digest, slot = expected["digest"], expected["slot"]
    tag = _set_of(digest, ways)[1]
    side = _side(entries[slot], packet) if ways[slot]["tag"] == tag else 0
    if side == 0:
        slot, side, tag = _find(packet, digest, ways, entries)
    if side and are_other_vlans(entries[slot]["vlan"], packet["vlan"]):
        # Its twins go to sets of their own, or a few cloned machine cells would fill this one.
        twin = _find(packet, mix(digest, packet["vlan"]), ways, entries)
        if twin[1] or not _crosses_router(entries[slot], packet, side, crossings[slot:]):
            slot, side, tag = twin
    flow, is_active = entries[slot], ways[slot]["rank"] >= _ACTIVE
    if side == 0 or _starts_anew(flow, packet, side):
        if is_active:
            state["evicted"] += side == 0
            _write(entries[slot], state, out)
        side = _open(flow, packet, side == 0 and state["sweeps"] < IDLE_TIMEOUT)
    if not is_active:
        active[state["active"]] = slot
        state["active"] += 1
    ways[slot]["tag"], ways[slot]["rank"] = tag, _ACTIVE + state["sweeps"] % _ACTIVE
    _tally(flow, packet, side)


@inlined
def _as_on_the_wire(packet: np.void) -> tuple[int, int]:
    """The packets and bytes that this one stands for. How much offload merges changes with the host's load."""
    size, payload = signed(packet["bytes"]), signed(packet["payload_wire_size"])
    if size <= MTU or packet["proto"] != TCP:
        return 1, size
    headers = size - payload
    more = max(payload - 1, 0) // max(MTU - headers, _LEAST_SEGMENT)
    return 1 + more, size + more * headers


@inlined
def _tally(flow: np.void, packet: np.void, side: int) -> None:
    if flow["src_packets"] + flow["dest_packets"] == 0:
        flow["start"] = flow["end"] = packet["time"]
    flow["start"], flow["end"] = min(flow["start"], packet["time"]), max(flow["end"], packet["time"])
    if flow["vlan"] == 0:
        flow["vlan"] = packet["vlan"]
    count, size = _as_on_the_wire(packet)
    flags = 0 if packet["proto"] == UDP else packet["flags"]
    if side > 0:
        flow["src_mac"] = packet["src_mac"]
        flow["src_packets"] += count
        flow["src_bytes"] += size
        flow["src_flags"] |= flags
    else:
        flow["dest_mac"] = packet["src_mac"]
        flow["dest_packets"] += count
        flow["dest_bytes"] += size
        flow["dest_flags"] |= flags
