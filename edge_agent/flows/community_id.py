"""Community ID, version 1, seed 0.

SHA-1 is compiled here because one call into hashlib per flow costs more than all the rest of a flow's work.
"""

import numpy as np

from edge_agent.compiled import inlined, kernel, signed
from edge_agent.flows.record import ICMP, ICMPV6, IPV4_PREFIX, SCTP, TCP, UDP, UNKNOWN_PROTOCOL

SIZE = 30
SCRATCH_WORDS = 80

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
    return text[: put_community_id(text, 0, flow, np.zeros(SCRATCH_WORDS, np.uint32))].tobytes().decode()


@inlined
def is_ipv4(hi: int, lo: int) -> bool:
    return hi == 0 and signed(lo) >> 32 == IPV4_PREFIX >> 32


@inlined
def is_one_way(flow: np.void) -> bool:
    """Whether the flow is an ICMP message without an answer, whose `dest_port` is therefore its code."""
    is_icmp = flow["proto"] == ICMP or flow["proto"] == ICMPV6
    return is_icmp and ICMP_ANSWERS[1 if flow["proto"] == ICMPV6 else 0, flow["src_port"] & 255] < 0


@kernel
def put_community_id(out: np.ndarray, at: int, flow: np.void, words: np.ndarray) -> int:
    proto = flow["proto"]
    if proto >= UNKNOWN_PROTOCOL:
        return at
    first = (flow["src_hi"], flow["src_lo"], flow["src_port"])
    second = (flow["dest_hi"], flow["dest_lo"], flow["dest_port"])
    if second < first and not is_one_way(flow):
        first, second = second, first
    for index in range(16):
        words[index] = 0
    halves = 1  # after the seed
    for hi, lo, _ in (first, second):
        for shift in range(16 if is_ipv4(hi, lo) else 112, -1, -16):
            halves = _append(words, halves, signed(hi if shift >= 64 else lo) >> (shift & 63))
    halves = _append(words, halves, signed(proto) << 8)
    if proto == TCP or proto == UDP or proto == ICMP or proto == ICMPV6 or proto == SCTP:
        halves = _append(words, _append(words, halves, signed(first[2])), signed(second[2]))
    _append(words, halves, signed(0x8000))
    words[15] = halves * 16
    _sha1_of_one_block(words)
    out[at], out[at + 1], out[at + SIZE - 1] = ord("1"), ord(":"), ord("=")
    for digit in range(27):
        pair = signed(words[digit * 6 >> 5]) << 32 | words[(digit * 6 >> 5) + 1]
        out[at + 2 + digit] = _BASE64[pair >> (58 - (digit * 6 & 31)) & 63]
    return at + SIZE


@inlined
def _append(words: np.ndarray, halves: int, value: int) -> int:
    words[halves >> 1] |= (value & 0xFFFF) << (0 if halves & 1 else 16)
    return halves + 1


@inlined
def _rotate(value: np.uint32, bits: int) -> np.uint32:
    return np.uint32(np.uint32(value << np.uint32(bits)) | np.uint32(value >> np.uint32(32 - bits)))


@inlined
def _round(state: tuple, mixed: int, addend: int) -> tuple:
    a, b, c, d, e = state
    return np.uint32(_rotate(a, 5) + np.uint32(mixed) + e + np.uint32(addend)), a, _rotate(b, 30), c, d


@inlined
def _sha1_of_one_block(words: np.ndarray) -> None:
    """Replaces the padded message in words[:16] with its digest in words[:5], and a zero."""
    for t in range(16, 80):
        words[t] = _rotate(np.uint32(words[t - 3] ^ words[t - 8] ^ words[t - 14] ^ words[t - 16]), 1)
    u32 = np.uint32
    s = start = (u32(0x67452301), u32(0xEFCDAB89), u32(0x98BADCFE), u32(0x10325476), u32(0xC3D2E1F0))
    for t in range(20):
        s = _round(s, s[3] ^ s[1] & (s[2] ^ s[3]), words[t] + u32(0x5A827999))
    for t in range(20, 40):
        s = _round(s, s[1] ^ s[2] ^ s[3], words[t] + u32(0x6ED9EBA1))
    for t in range(40, 60):
        s = _round(s, s[1] & s[2] | s[3] & (s[1] | s[2]), words[t] + u32(0x8F1BBCDC))
    for t in range(60, 80):
        s = _round(s, s[1] ^ s[2] ^ s[3], words[t] + u32(0xCA62C1D6))
    for index in range(5):
        words[index] = start[index] + s[index]
    words[5] = 0
