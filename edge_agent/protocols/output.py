"""What parsers write with: a text that they build up, and the records that take a copy of it."""

import numpy as np

from edge_agent.compiled import mix, signed
from edge_agent.flows.record import PACKET
from edge_agent.protocols import record as r
from edge_agent.protocols.octets import le32, routine, u8

MAX_OPERATIONS = 1 << 16  # in a batch
_MAX_HARMLESS = MAX_OPERATIONS * 3 // 4  # so that a flood of reads can't crowd out a write
MAX_TEXT = 512
_TOKEN_SIZE, _PATH_ENDS = 20, tuple(b"?;#&=")
NO_TICKET = -1

# Remembers a number or a text under a hash. A new note takes the place of the least recently used in its set.
_NOTE = np.dtype([("key", "u8"), ("used", "f8"), ("number", "i8"), ("text", "u1", MAX_TEXT)])
_NOTES, _WAYS = 4096, 8

OUTPUT = np.dtype(
    [
        ("count", "i8"),
        ("dropped", "i8"),
        ("packet", PACKET),  # the one being parsed
        ("item", "i8"),  # requests made of this message so far
        ("ticket", "i8"),  # set by the parser: what pairs a reply with its request
        ("trailing", "i8"),  # set by the parser: bytes after this message that are no message
        ("from_server", "?"),  # as the ports say, unless the parser knows better
        ("text_size", "i8"),
        ("text", "u1", MAX_TEXT + 8),
        ("scratch", "u1", 256),
        ("effects", "u1", (len(r.PROTOCOLS), r.VARIANTS, r.CODES)),
        ("notes", _NOTE, _NOTES),
        # OPERATIONs whose text is copied eight bytes at a time. The last takes what is dropped.
        ("operations", np.dtype([*r.FIELDS, ("text", "u8", r.TEXT_SIZE // 8)], align=True), MAX_OPERATIONS + 1),
    ],
    align=True,
)


@routine
def add_letter(out: np.void, letter: int) -> None:
    if out["text_size"] < MAX_TEXT:
        out["text"][out["text_size"]] = letter
        out["text_size"] += 1


@routine
def add_text(out: np.void, message: np.ndarray, start: int, end: int) -> None:
    """Up to a question mark, which starts a query in a topic as in a path."""
    size = out["text_size"]
    for at in range(start, min(end, start + MAX_TEXT - size)):
        if u8(message, at) == ord("?"):
            break
        out["text"][np.uint64(size)] = u8(message, at)
        size += 1
    out["text_size"] = size


@routine
def set_text(out: np.void, message: np.ndarray, start: int, end: int) -> None:
    """Leaves no text if the message ends before it does, as half a name would pass for a new one."""
    out["text_size"] = 0
    if end <= len(message):
        add_text(out, message, start, end)


@routine
def add_host(out: np.void, message: np.ndarray, start: int, end: int) -> None:
    for at in range(start, end):
        add_letter(out, u8(message, at) + (32 if ord("A") <= u8(message, at) <= ord("Z") else 0))


@routine
def add_path(out: np.void, message: np.ndarray, start: int, end: int) -> None:
    """Up to its query, parameters or fragment. A long word with a digit in it may be a token, and becomes "*"."""
    word_at, has_digit = out["text_size"], False
    for at in range(start, end + 1):
        letter = u8(message, at) if at < end else ord("?")
        is_last = letter in _PATH_ENDS
        if is_last or letter == ord("/") or letter == ord("."):
            if has_digit and out["text_size"] - word_at >= _TOKEN_SIZE:
                out["text_size"] = word_at
                add_letter(out, ord("*"))
            if is_last:
                return
            word_at, has_digit = out["text_size"] + 1, False
        has_digit |= ord("0") <= letter <= ord("9")
        add_letter(out, letter)


@routine
def note(out: np.void, key: np.uint64) -> np.void:
    """The place for a key's note. It holds that note only if its "key" says so."""
    slot = first = signed(key) & (_NOTES - _WAYS)
    for way in range(first, first + _WAYS):
        if out["notes"][way]["key"] == key:
            slot = way
            break
        if out["notes"][way]["used"] < out["notes"][slot]["used"]:
            slot = way
    out["notes"][slot]["used"] = out["packet"]["time"]
    return out["notes"][slot]


@routine
def _word(out: np.void, at: int) -> int:
    return le32(out["text"], at) | le32(out["text"], at + 4) << 32


@routine
def text_hash(out: np.void) -> np.uint64:
    size = out["text_size"]
    for at in range(8):
        out["text"][np.uint64(size + at)] = 0
    digest = np.uint64(size)
    for at in range(0, size, 8):
        digest = mix(digest, _word(out, at))
    return digest


@routine
def emit(out: np.void, stream: np.void, kind: int, code: int, variant: int) -> np.void:
    """A new record from the packet's sender to its receiver, with the text and without a numeric object."""
    protocol, packet, size = stream["protocol"], out["packet"], out["text_size"]
    effect = out["effects"][protocol, variant, code] if code < r.CODES and kind <= r.REFUSAL else r.OTHER
    if out["count"] < (MAX_OPERATIONS if effect >= r.WRITE else _MAX_HARMLESS):
        made = out["operations"][out["count"]]
        out["count"] += 1
    else:
        made = out["operations"][MAX_OPERATIONS]
        out["dropped"] += 1
    made["time"], made["proto"], made["vlan"] = packet["time"], packet["proto"], packet["vlan"]
    made["src_hi"], made["src_lo"], made["src_mac"] = packet["src_hi"], packet["src_lo"], packet["src_mac"]
    made["dest_hi"], made["dest_lo"], made["dest_mac"] = packet["dest_hi"], packet["dest_lo"], packet["dest_mac"]
    made["src_port"], made["dest_port"] = packet["src_port"], packet["dest_port"]
    made["protocol"], made["kind"], made["effect"] = protocol, kind, effect
    made["code"], made["variant"] = code, variant
    made["space"] = made["address"] = made["count"] = made["status"] = made["item"] = made["from_server"] = 0
    made["text_size"], made["text_hash"] = size, text_hash(out) if size else np.uint64(0)
    is_host = protocol == r.DNS or protocol == r.MDNS or protocol == r.TLS
    start = max(size - r.TEXT_SIZE, 0) if is_host else 0
    for index in range(r.TEXT_SIZE // 8):
        made["text"][index] = 0
    for at in range(start, min(size, start + r.TEXT_SIZE), 8):
        made["text"][np.uint64(at - start >> 3)] = _word(out, at)
    return made


@routine
def request(out: np.void, stream: np.void, code: int, variant: int, space: int, address: int, count: int) -> None:
    made = emit(out, stream, r.REQUEST, code, variant)
    made["space"], made["address"], made["count"] = space, address, count
    made["item"], made["from_server"] = min(out["item"], 255), out["from_server"]
    # A reply doesn't say which of several objects it refuses.
    stream["space"], stream["address"], stream["count"] = (0, 0, 0) if out["item"] else (space, address, count)
    stream["ticket"], stream["code"], stream["variant"] = out["ticket"], code, variant
    out["item"] += 1


@routine
def turn_around(made: np.void) -> None:
    made["src_hi"], made["dest_hi"] = made["dest_hi"], made["src_hi"]
    made["src_lo"], made["dest_lo"] = made["dest_lo"], made["src_lo"]
    made["src_mac"], made["dest_mac"] = made["dest_mac"], made["src_mac"]
    made["src_port"], made["dest_port"] = made["dest_port"], made["src_port"]


@routine
def refusal(out: np.void, stream: np.void, code: int, status: int) -> np.void:
    """Of the stream's latest request if the reply's ticket and code, where it has one, are that request's."""
    is_latest = out["ticket"] == stream["ticket"] != NO_TICKET and (code == stream["code"] or code == r.UNKNOWN_CODE)
    made = emit(out, stream, r.REFUSAL, stream["code"] if is_latest else code, stream["variant"] if is_latest else 0)
    turn_around(made)
    made["status"] = status
    if is_latest:
        made["space"], made["address"], made["count"] = stream["space"], stream["address"], stream["count"]
    return made


@routine
def own_name(out: np.void, stream: np.void) -> None:
    if out["text_size"]:
        emit(out, stream, r.OWN_NAME, 0, 0)
