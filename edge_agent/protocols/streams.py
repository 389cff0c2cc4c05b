"""Cuts TCP streams into messages, in a fixed amount of memory.

A message that lies within a segment is parsed where it is. Only one that is split gets a buffer, for its first HEAD
bytes; the rest is skipped. After a gap, or when joining a stream, a side is not sure where messages start: it tries
the start of each segment, and is sure again once a message ends where a segment does.
"""

import numpy as np

from edge_agent.compiled import inlined, mix, signed
from edge_agent.flows.record import FIN, RST, SYN
from edge_agent.flows.table import are_other_vlans, conversation_hash
from edge_agent.processor import AHEAD, prefetch
from edge_agent.protocols.octets import INVALID, routine, u8
from edge_agent.protocols.output import NO_TICKET
from edge_agent.protocols.parsers import measure

HEAD = 4096
STREAMS, BUFFERS = 1 << 15, 512
_WAYS = 8
_WINDOW = 1 << 20  # a sequence number further from the expected one starts the side anew

_SIDE = np.dtype(
    [
        ("next", "u4"),  # the sequence number
        ("first", "u4"),  # the one after its SYN
        ("hole_start", "u4"),  # the latest gap, which segments that were overtaken may yet fill
        ("hole_size", "i4"),
        ("skip", "i4"),  # bytes left of a message that has been parsed
        ("size", "i4"),  # of the message in the buffer, if known
        ("held", "i2"),
        ("buffer", "i2"),
        ("has_begun", "?"),
        ("is_sure", "?"),
    ],
    align=True,
)
STREAM = np.dtype(
    [
        ("rank", "f8"),  # the lowest in a set is replaced first
        ("key", "u8"),
        ("client_lo", "u8"),
        ("ticket", "i8"),  # of the latest request, as are the next five
        ("space", "u4"),
        ("address", "u4"),
        ("count", "u4"),
        ("code", "u2"),
        ("variant", "u1"),
        ("protocol", "u1"),
        ("client_port", "u2"),
        ("vlan", "u2"),
        ("mode", "u1"),  # the parser's own
        ("is_proven", "?"),  # has had a message of its protocol
        ("has_closed", "?"),
        ("from_client", "?"),  # these two are about the packet at hand
        ("is_sure", "?"),
        ("sides", _SIDE, 2),
    ],
    align=True,
)
TABLE = np.dtype(
    [
        ("keys", "u8", STREAMS),  # these two come first, to start on cache lines
        ("streams", STREAM, STREAMS),
        ("ahead", [("index", "u8"), ("key", "u8")], AHEAD),  # the next packets
        # The segment at hand: what is left of it in the batch's data, and the bytes missing before and after that.
        ("at", "i8"),
        ("end", "i8"),
        ("gap", "i8"),
        ("cut", "i8"),
        ("next_buffer", "i8"),  # buffers are taken in turn, so the oldest split message is the one to lose its own
        ("late", _SIDE),  # stands in for the side of a segment that was overtaken
        ("stateless", STREAM),  # stands in for a datagram's stream
        ("owners", "u8", BUFFERS),
        ("buffers", "u1", BUFFERS * HEAD),
    ],
    align=True,
)


@inlined
def _first_way(key: np.uint64) -> int:
    return signed(key >> np.uint64(32)) & (STREAMS - _WAYS)


@inlined
def _slot(table: np.void, key: np.uint64) -> int:
    for slot in range(_first_way(key), _first_way(key) + _WAYS):
        if table["keys"][slot] == key:
            return slot
    return -1


@inlined
def look_ahead(table: np.void, data: np.ndarray, packets: np.ndarray, first: int) -> int:
    """Counts and lists those of the next AHEAD that aren't bare acknowledgements, and fetches what they need."""
    count = 0
    for index in range(first, min(first + AHEAD, len(packets))):
        packet, table["ahead"][np.uint64(count)]["index"] = packets[np.uint64(index)], index
        count += packet["payload_wire_size"] | packet["flags"] & (SYN | FIN | RST) != 0
    for chosen in table["ahead"][:count]:
        packet = packets[chosen["index"]]
        chosen["key"] = conversation_hash(packet) + np.uint64(packet["proto"])
        prefetch(table["keys"], _first_way(chosen["key"]))
    for chosen in table["ahead"][:count]:
        prefetch(table["streams"], max(_slot(table, chosen["key"]), 0))
        prefetch(data, packets[chosen["index"]]["payload_at"])
    return count


@inlined
def find(table: np.void, packet: np.void, key: np.uint64) -> tuple[int, np.uint64]:
    """The slot of the packet's stream, or -1, and its key. VLANs keep streams apart as they do flows."""
    slot = _slot(table, key)
    if slot >= 0 and are_other_vlans(table["streams"][slot]["vlan"], packet["vlan"]):
        key = mix(key, packet["vlan"])
        slot = _slot(table, key)
    return slot, key


@routine
def claim(table: np.void, key: np.uint64) -> int:
    slot = first = _first_way(key)
    for way in range(first, first + _WAYS):
        if table["keys"][way] == 0:
            slot = way
            break
        if table["streams"][way]["rank"] < table["streams"][slot]["rank"]:
            slot = way
    table["keys"][slot] = table["streams"][slot]["key"] = key
    return slot


@routine
def _forget(side: np.void) -> None:
    side["skip"] = side["held"] = side["hole_size"] = 0
    side["has_begun"] = side["is_sure"] = False


@routine
def reset(stream: np.void, packet: np.void, protocol: int, from_client: bool) -> None:
    stream["protocol"], stream["vlan"], stream["from_client"] = protocol, packet["vlan"], from_client
    stream["client_lo"] = packet["src_lo"] if from_client else packet["dest_lo"]
    stream["client_port"] = packet["src_port"] if from_client else packet["dest_port"]
    stream["ticket"], stream["mode"], stream["is_proven"], stream["has_closed"] = NO_TICKET, 0, False, False
    _forget(stream["sides"][0])
    _forget(stream["sides"][1])


@routine
def _distance(later: int, earlier: int) -> int:
    return ((later - earlier + (1 << 31)) & 0xFFFFFFFF) - (1 << 31)


@routine
def repeats_syn(side: np.void, packet: np.void) -> bool:
    return side["has_begun"] and _distance(signed(side["first"]), signed(packet["sequence"])) == 1


@inlined
def take_segment(table: np.void, stream: np.void, packet: np.void) -> np.void:
    """Makes the new part of a segment the one at hand, and returns the side to read it with."""
    side = stream["sides"][0 if stream["from_client"] else 1]
    is_syn = packet["flags"] & SYN != 0
    sequence, size = signed(packet["sequence"]) + is_syn, signed(packet["payload_wire_size"])
    ahead = _distance(sequence, signed(side["next"]))
    if not side["has_begun"] or abs(ahead) > _WINDOW or (is_syn and not repeats_syn(side, packet)):
        _forget(side)
        side["has_begun"], side["is_sure"], side["first"], ahead = True, is_syn, sequence, 0
    table["gap"], known = max(ahead, 0), min(max(-ahead, 0), size)
    if ahead + size >= 0:
        rest = side["skip"] + (max(side["size"] - side["held"], 0) if side["held"] else 0)
        if ahead > rest:
            side["hole_start"], side["hole_size"] = signed(side["next"]) + rest, ahead - rest
        side["next"] = sequence + size
    captured = signed(packet["payload_size"])
    if ahead + size <= 0:
        hole = _distance(signed(side["hole_start"]), sequence)
        first, end, hole_end = max(hole, 0), min(hole + side["hole_size"], size), hole + side["hole_size"]
        if first < end:
            side["hole_start"] = sequence + (end if end < hole_end else hole)
            side["hole_size"] = hole_end - end if end < hole_end else first - hole
            # It is read by itself, as if cut short, since what follows it has gone by.
            side, known, captured, size = table["late"], first, min(captured, end), end + 1
            _forget(side)
    table["at"], table["end"] = packet["payload_at"] + min(known, captured), packet["payload_at"] + captured
    table["cut"] = size - max(known, captured)
    return side


@routine
def _skip_rest(side: np.void, size: int, parsed: int) -> bool:
    """False if it isn't known where the message ends. A guess that is wrong must not blind the stream for long."""
    is_known = size > 0 and (side["is_sure"] or size <= HEAD)
    side["held"], side["skip"] = 0, size - parsed if is_known else 0
    side["is_sure"] &= is_known
    return is_known


@inlined
def next_message(data: np.ndarray, table: np.void, stream: np.void, side: np.void) -> tuple[bool, int, int]:
    """Whether it lies in the buffers or the data, and from where to where. It may be cut short. Empty at the end."""
    owner = stream["key"] + np.uint64(stream["from_client"])
    while True:
        if side["held"] and table["owners"][side["buffer"]] != owner:
            _skip_rest(side, signed(side["size"]), signed(side["held"]))
        held, base = signed(side["held"]), side["buffer"] * HEAD
        if table["gap"]:
            if held:
                _skip_rest(side, signed(side["size"]), held)
                return True, base, base + held
            side["is_sure"] &= side["skip"] >= table["gap"]
            side["skip"], table["gap"] = max(side["skip"] - table["gap"], 0), 0
        skipped = min(side["skip"], table["end"] - table["at"])
        side["skip"] -= skipped
        at = table["at"] = table["at"] + skipped
        if at == table["end"]:
            if not table["cut"]:
                return False, 0, 0
            table["gap"], table["cut"] = table["cut"], 0
            continue

        fresh = min(table["end"] - at, HEAD - held)
        if held:
            _copy(data, at, fresh, table, base + held)
        start = table["buffers"][base : base + held + fresh] if held else data[at : at + fresh]
        stream["is_sure"] = side["is_sure"]
        size = measure(start, stream)
        if size == INVALID or 0 < size < held:
            # If what was held misled, the segment's own start gets its turn.
            side["held"], side["is_sure"], table["at"] = 0, False, at if held else table["end"]
        elif 0 < size <= len(start) or len(start) == HEAD:
            parsed = min(size, HEAD) if size else HEAD
            table["at"] = at + parsed - held if _skip_rest(side, size, parsed) else table["end"]
            side["is_sure"] |= size == held + table["end"] - at and not table["cut"]
            return (True, base, base + parsed) if held else (False, at, at + parsed)
        else:
            if not held:
                side["buffer"] = table["next_buffer"] = (table["next_buffer"] + 1) % BUFFERS
                table["owners"][side["buffer"]] = owner
                _copy(data, at, fresh, table, side["buffer"] * HEAD)
            side["held"], side["size"], table["at"] = len(start), size, table["end"]


@routine
def _copy(data: np.ndarray, at: int, size: int, table: np.void, to: int) -> None:
    for index in range(size):
        table["buffers"][np.uint64(to + index)] = u8(data, at + index)
