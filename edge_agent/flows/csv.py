"""Flow records and their scores as CSV text. Every cell is a number, an address or one of our own words."""

import numpy as np

from edge_agent.compiled import inlined, kernel, signed
from edge_agent.flows.community_id import LANES, hash_flows, is_ipv4, is_one_way, new_work, put_community_id
from edge_agent.flows.record import ARP, ICMP, ICMPV6, PROTOCOL_NAMES

_CONVERSATION = b"start,end,proto,src_ip,src_port,dest_ip,dest_port,"
FLOWS_HEADER = _CONVERSATION + (
    b"src_packets,dest_packets,src_bytes,dest_bytes,community_id,"
    b"icmp_type,icmp_code,src_flags,dest_flags,src_mac,dest_mac,continued\n"
)
SCORES_HEADER = _CONVERSATION + b"score,incident\n"

_MAX_ROW = 320
_NAMES = np.array(PROTOCOL_NAMES, "S10").view(np.uint8).reshape(-1, 10)
_DIGITS = np.frombuffer(b"0123456789abcdef", np.uint8)
# Texts as numbers, with the first letter lowest. After a triple's digits comes the count of its leading zeros.
_TRIPLES = np.frombuffer(b"".join(b"%03d%c" % (n, (n < 10) + (n < 100)) for n in range(1000)), "<u4")
_OCTETS = np.frombuffer(b"".join(b"%02x:\0" % n for n in range(256)), "<u4")


def flow_rows(flows: np.ndarray) -> memoryview:
    out = np.empty(len(flows) * _MAX_ROW, np.uint8)
    return out[: _put_flows(out, flows)].data


def score_rows(flows: np.ndarray, scores: np.ndarray, incidents: np.ndarray) -> memoryview:
    out = np.empty(len(flows) * _MAX_ROW, np.uint8)
    return out[: _put_scores(out, flows, scores, incidents)].data


@kernel
def _put_flows(out: np.ndarray, flows: np.ndarray) -> int:
    at, work = signed(0), new_work()
    for index, flow in enumerate(flows):
        if index % LANES == 0:
            hash_flows(flows[index : index + LANES], work)
        at = _conversation(out, at, flow)
        for count in (flow["src_packets"], flow["dest_packets"]):
            at = _cell(out, at, np.uint64(count))
        for count in (flow["src_bytes"], flow["dest_bytes"]):
            at = _cell(out, at, count)
        at = _letter(out, put_community_id(out, at, flow, work, index % LANES), ord(","))
        if flow["proto"] == ICMP or flow["proto"] == ICMPV6:
            at = _cell(out, at, np.uint64(flow["src_port"]))
            at = _cell(out, at, np.uint64(flow["dest_port"] if is_one_way(flow) else 0))
        else:
            at = _letter(out, _letter(out, at, ord(",")), ord(","))
        for flags in (flow["src_flags"], flow["dest_flags"]):
            at = _cell(out, at, np.uint64(flags))
        for mac in (flow["src_mac"], flow["dest_mac"]):
            at = _letter(out, _mac(out, at, signed(mac)), ord(","))
        at = _letter(out, _letter(out, at, ord("0") + flow["continued"]), ord("\n"))
    return at


@kernel
def _put_scores(out: np.ndarray, flows: np.ndarray, scores: np.ndarray, incidents: np.ndarray) -> int:
    at = signed(0)
    for index in range(len(flows)):
        at = _fraction_cell(out, _conversation(out, at, flows[index]), np.float64(scores[index]))
        if incidents[index]:
            at = _hex(out, at, signed(incidents[index]), signed(16))
        at = _letter(out, at, ord("\n"))
    return at


@inlined
def _conversation(out: np.ndarray, at: int, flow: np.void) -> int:
    for time in (flow["start"], flow["end"]):
        at = _fraction_cell(out, at, time)
    for letter in _NAMES[flow["proto"]]:
        if letter == 0:
            break
        at = _letter(out, at, signed(letter))
    at = _letter(out, at, ord(","))
    has_ports = flow["proto"] != ICMP and flow["proto"] != ICMPV6
    source = (flow["src_hi"], flow["src_lo"], flow["src_port"])
    for hi, lo, port in (source, (flow["dest_hi"], flow["dest_lo"], flow["dest_port"])):
        if flow["proto"] <= ARP:
            at = _ipv4(out, at, signed(lo)) if is_ipv4(hi, lo) else _ipv6(out, at, signed(hi), signed(lo))
        at = _cell(out, _letter(out, at, ord(",")), np.uint64(port if has_ports else 0))
    return at


@inlined
def _letter(out: np.ndarray, at: int, letter: int) -> int:
    out[np.uint64(at)] = letter
    return at + 1


@inlined
def _put(out: np.ndarray, at: int, letters: int, count: int) -> None:
    """Four letters are one store, so it pays to write some that will be overwritten."""
    for place in range(count):
        out[np.uint64(at + place)] = signed(letters) >> 8 * place


@inlined
def _triples(out: np.ndarray, at: int, value: np.uint64, count: int) -> int:
    """The value's last digits, in so many threes."""
    for place in range(count - 1, -1, -1):
        _put(out, at + 3 * place, _TRIPLES[value % np.uint64(1000)], 3)
        value //= np.uint64(1000)
    return at + 3 * count


@inlined
def _number(out: np.ndarray, at: int, value: np.uint64) -> int:
    lead, count = value, 0
    while lead >= np.uint64(1000):
        lead, count = lead // np.uint64(1000), count + 1
    zeros = signed(_TRIPLES[lead]) >> 24
    _put(out, at, signed(_TRIPLES[lead]) >> 8 * zeros, 4)
    return _triples(out, at + 3 - zeros, value, count)


@inlined
def _cell(out: np.ndarray, at: int, value: np.uint64) -> int:
    return _letter(out, _number(out, at, value), ord(","))


@inlined
def _fraction_cell(out: np.ndarray, at: int, value: float) -> int:
    million = np.uint64(10**6)
    micros = np.uint64(signed(value)) * million + np.uint64((value - np.floor(value)) * 1e6 + 0.5)
    at = _letter(out, _number(out, at, micros // million), ord("."))
    return _letter(out, _triples(out, at, micros % million, 2), ord(","))


@inlined
def _hex(out: np.ndarray, at: int, value: int, width: int) -> int:
    for place in range(width):
        out[np.uint64(at + place)] = _DIGITS[value >> 4 * (width - 1 - place) & 15]
    return at + width


@inlined
def _mac(out: np.ndarray, at: int, mac: int) -> int:
    if mac == 0:
        return at
    for octet in range(6):
        _put(out, at + 3 * octet, _OCTETS[mac >> 40 - 8 * octet & 255], 4)
    return at + 17


@inlined
def _ipv4(out: np.ndarray, at: int, address: int) -> int:
    for octet in range(4):
        at = _letter(out, _number(out, at, np.uint64(address >> 24 - 8 * octet & 255)), ord("."))
    return at - 1


@inlined
def _group(hi: int, lo: int, index: int) -> int:
    return (hi if index < 4 else lo) >> 48 - 16 * (index & 3) & 0xFFFF


@inlined
def _ipv6(out: np.ndarray, at: int, hi: int, lo: int) -> int:
    """RFC 5952: the first of the longest runs of zero groups becomes "::"."""
    gap_start, gap_size, run = 8, 1, 0
    for index in range(8):
        run = 0 if _group(hi, lo, index) else run + 1
        if run > gap_size:
            gap_start, gap_size = index + 1 - run, run
    for index in range(8):
        group = _group(hi, lo, index)
        if index == gap_start:
            at = _letter(out, _letter(out, at, ord(":")), ord(":"))
        elif not gap_start < index < gap_start + gap_size:
            if index and index != gap_start + gap_size:
                at = _letter(out, at, ord(":"))
            at = _hex(out, at, group, 1 + (group > 0xF) + (group > 0xFF) + (group > 0xFFF))
    return at
