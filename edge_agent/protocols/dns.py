"""DNS and mDNS. The code is the opcode, the space is the question's type and the text is its name."""

import numpy as np

from edge_agent.flows.record import IPV4_PREFIX, TCP
from edge_agent.protocols.octets import INVALID, MORE, be16, be32, be64, peek, routine, u8
from edge_agent.protocols.output import add_host, add_letter, emit, refusal, request, turn_around
from edge_agent.protocols.record import ADDRESS_NAME, MDNS

_A, _AAAA = 1, 28
_MAX_QUESTIONS, _MAX_RECORDS, _MAX_NAME, _MAX_LABELS = 32, 64, 255, 160


@routine
def _is_header(message: np.ndarray) -> bool:
    return len(message) >= 12 and u8(message, 2) >> 3 & 15 <= 5 and be16(message, 4) < 256 and be16(message, 6) < 4096


@routine
def measure(start: np.ndarray, stream: np.void) -> int:
    if len(start) < 14:
        return MORE
    return 2 + be16(start, 0) if be16(start, 0) >= 12 and _is_header(start[2:]) else INVALID


@routine
def _name_end(message: np.ndarray, at: int) -> int:
    while 0 < peek(message, at) < 64:
        at += 1 + u8(message, at)
    return at + (2 if peek(message, at) >= 64 else 1)


@routine
def _read_name(message: np.ndarray, at: int, out: np.void) -> None:
    """Leaves no text if the name is cut short, too long or a loop."""
    out["text_size"] = 0
    for _ in range(_MAX_LABELS):
        size = peek(message, at)
        if size == 0:
            return
        if size >= 0xC0 and at + 2 <= len(message):
            at = be16(message, at) & 0x3FFF
        elif 0 < size < 64 and at + size < len(message) and out["text_size"] + size < _MAX_NAME:
            if out["text_size"]:
                add_letter(out, ord("."))
            add_host(out, message, at + 1, at + 1 + size)
            at += 1 + size
        else:
            break
    out["text_size"] = 0


@routine
def parse(whole: np.ndarray, stream: np.void, out: np.void) -> None:
    message = whole[2 if out["packet"]["proto"] == TCP else 0 :]
    if not _is_header(message):
        return
    is_answer, opcode, error = u8(message, 2) >> 7, u8(message, 2) >> 3 & 15, u8(message, 3) & 15
    out["ticket"], questions, at = be16(message, 0), be16(message, 4), 12
    for index in range(min(questions, _MAX_QUESTIONS)):
        _read_name(message, at, out)
        at = _name_end(message, at) + 4
        if not is_answer and (at <= len(message) or index == 0):
            out["from_server"] = False
            request(out, stream, opcode, 0, be16(message, at - 4) if at <= len(message) else 0, 0, 0)
    if is_answer and error:
        refusal(out, stream, opcode, error)
    elif is_answer and opcode == 0 and (questions == 1 or stream["protocol"] == MDNS):
        _addresses(message, at, stream, out)


@routine
def _addresses(message: np.ndarray, at: int, stream: np.void, out: np.void) -> None:
    """DNS answers go by the name that was asked for, whatever aliases lead to them; mDNS records by their own."""
    is_multicast = stream["protocol"] == MDNS
    records = be16(message, 6) + (be16(message, 8) + be16(message, 10) if is_multicast else 0)
    for _ in range(min(records, _MAX_RECORDS)):
        name_at, body = at, _name_end(message, at) + 10
        if body > len(message):
            return
        kind, size = be16(message, body - 10), be16(message, body - 2)
        at = body + size
        if at > len(message) or not ((kind == _A and size == 4) or (kind == _AAAA and size == 16)):
            continue
        if is_multicast:
            _read_name(message, name_at, out)
        if out["text_size"]:
            made = emit(out, stream, ADDRESS_NAME, 0, 0)
            if not is_multicast:
                turn_around(made)
            made["dest_mac"], made["dest_hi"] = 0, be64(message, body) if kind == _AAAA else 0
            made["dest_lo"] = be64(message, body + 8) if kind == _AAAA else IPV4_PREFIX | be32(message, body)
