"""Community ID, version 1, seed 0.

SHA-1 is compiled here because one call into hashlib per flow costs more than all the rest of a flow's work. It hashes
many flows side by side, which the compiler turns into vector instructions.
"""

import numpy as np

from edge_agent.compiled import inlined, kernel, signed
from edge_agent.flows.record import ICMP, ICMPV6, IPV4_PREFIX, SCTP, TCP, UDP, UNKNOWN_PROTOCOL
from edge_agent.processor import local_record

SIZE = 30
LANES = 32  # flows that are hashed together
_ROUNDS = 80
_START = np.array([0x67452301, 0xEFCDAB89, 0x98BADCFE, 0x10325476, 0xC3D2E1F0], np.uint32)
_CONSTANTS = np.array([0x5A827999, 0x6ED9EBA1, 0x8F1BBCDC, 0xCA62C1D6], np.uint32)
# A round shifts its five registers along and makes one new value, so a list of those values holds them all.
_WORK = np.dtype([("words", "u4", (_ROUNDS, LANES)), ("made", "u4", (_ROUNDS + 5, LANES))])
new_work = local_record(_WORK)

# For ICMP and ICMPv6, the message type that answers or asks each type; -1 for one-way messages.
ICMP_ANSWERS = np.full((2, 256), -1, np.int16)
for _version, _pairs in enumerate(
    [
        [(8, 0), (13, 14), (15, 16), (10, 9), (17, 18)],
        [(128, 129), (130, 131), (133, 134), (135, 136), (139, 140), (144, 145)],
    ]
):
    for _question, _answer in _pairs:
        ICMP_ANSWERS[_version, [_question, _answer]] = _answer, _question

_BASE64 = np.frombuffer(b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/", np.uint8)


def community_id(flow: np.void) -> str:
    """Empty for what isn't IP."""
    text = np.zeros(SIZE, np.uint8)
    return text[: _put_first(text, np.array([flow]))].tobytes().decode()


@inlined
def is_ipv4(hi: int, lo: int) -> bool:
    return hi == 0 and signed(lo) >> 32 == IPV4_PREFIX >> 32


@inlined
def is_one_way(flow: np.void) -> bool:
    """Whether the flow is an ICMP message without an answer, whose `dest_port` is therefore its code."""
    is_icmp = flow["proto"] == ICMP or flow["proto"] == ICMPV6
    return is_icmp and ICMP_ANSWERS[1 if flow["proto"] == ICMPV6 else 0, flow["src_port"] & 255] < 0


@kernel
def _put_first(out: np.ndarray, flows: np.ndarray) -> int:
    work = new_work()
    hash_flows(flows, work)
    return put_community_id(out, 0, flows[0], work, 0)


@inlined
def hash_flows(flows: np.ndarray, work: np.void) -> None:
    """At most LANES, each in its lane."""
    for lane in range(len(flows)):
        _put_message(flows[lane], work["words"][:, lane])
    _sha1_of_one_block(work["words"], work["made"], len(flows))


@inlined
def put_community_id(out: np.ndarray, at: int, flow: np.void, work: np.void, lane: int) -> int:
    """Of a flow that has been hashed."""
    if flow["proto"] >= UNKNOWN_PROTOCOL:
        return at
    text, digest = out[np.uint64(at) :], work["words"][:, lane]
    text[0], text[1], text[SIZE - 1] = ord("1"), ord(":"), ord("=")
    for digit in range(27):
        pair = signed(digest[digit * 6 >> 5]) << 32 | digest[(digit * 6 >> 5) + 1]
        text[2 + digit] = _BASE64[pair >> (58 - (digit * 6 & 31)) & 63]
    return at + SIZE


@inlined
def _put_message(flow: np.void, words: np.ndarray) -> None:
    """One block, with its padding."""
    first = (flow["src_hi"], flow["src_lo"], flow["src_port"])
    second = (flow["dest_hi"], flow["dest_lo"], flow["dest_port"])
    if second < first and not is_one_way(flow):
        first, second = second, first
    for index in range(16):
        words[index] = 0
    count, proto = 0, signed(flow["proto"])
    for hi, lo, _ in (first, second):
        for shift in range(0 if is_ipv4(hi, lo) else 96, -1, -32):
            count = _append(words, count, signed(hi if shift >= 64 else lo) >> (shift & 63))
    if proto == TCP or proto == UDP or proto == ICMP or proto == ICMPV6 or proto == SCTP:
        count = _append(words, _append(words, count, proto << 24 | first[2]), signed(second[2]) << 16 | 0x8000)
    else:
        count = _append(words, count, proto << 24 | 0x8000)
    words[15] = count * 32


@inlined
def _append(words: np.ndarray, count: int, value: int) -> int:
    """Four bytes. They straddle two words, as the seed takes half of the first."""
    words[np.uint64(count)] |= value >> 16 & 0xFFFF
    words[np.uint64(count + 1)] = value << 16
    return count + 1


@inlined
def _rotate(value: int, bits: int) -> np.uint32:
    word = np.uint32(value)
    return np.uint32(np.uint32(word << np.uint32(bits)) | np.uint32(word >> np.uint32(32 - bits)))


@inlined
def _sha1_of_one_block(words: np.ndarray, made: np.ndarray, lanes: int) -> None:
    """Replaces each lane's padded message in words[:16] with its digest in words[:5], and a zero."""
    for t in range(16, _ROUNDS):
        for lane in range(lanes):
            mixed = words[t - 3, lane] ^ words[t - 8, lane] ^ words[t - 14, lane] ^ words[t - 16, lane]
            words[t, lane] = _rotate(mixed, 1)
    for register in range(5):
        for lane in range(LANES):
            made[4 - register, lane] = _rotate(_START[register], 2) if register >= 2 else _START[register]
    for t in range(_ROUNDS):
        for lane in range(lanes):
            b, c, d = made[t + 3, lane], _rotate(made[t + 2, lane], 30), _rotate(made[t + 1, lane], 30)
            mixed = d ^ b & (c ^ d) if t < 20 else b & c | d & (b | c) if 40 <= t < 60 else b ^ c ^ d
            added = _rotate(made[t + 4, lane], 5) + _rotate(made[t, lane], 30) + words[t, lane] + _CONSTANTS[t // 20]
            made[t + 5, lane] = added + mixed
    for lane in range(lanes):
        for register in range(5):
            last = made[_ROUNDS + 4 - register, lane]
            words[register, lane] = _START[register] + (_rotate(last, 30) if register >= 2 else last)
        words[5, lane] = 0
