"""The known formats: each one's columns, and the step that brings its quirks to our flow record.

A column that no format lists is never read, so IP ids, row ids and a data set's own MAC addresses can't leak a label.
"""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from edge_agent.capture.conn import flags_of
from edge_agent.flows.community_id import ICMP_ANSWERS
from edge_agent.flows.record import ACK, FIN, ICMP, ICMPV6, PSH, RST, SYN, TCP, UDP
from train.tables.cells import BLANKS, convert, distinct, is_blank
from train.tables.rows import Rows
from train.tables.times import unswap_days

log = logging.getLogger(__name__)

SIDES = ("src", "dest")
ETHERNET_HEADER = 14
_FLAG_LETTERS = {"F": FIN, "S": SYN, "R": RST, "P": PSH, "A": ACK, "U": 32, "E": 64, "C": 128}


@dataclass(frozen=True)
class Format:
    name: str
    columns: dict[str, str]  # role -> the names that its column goes by, split by |
    required: tuple[str, ...] = ()  # roles; a|b is either
    finish: Callable[[Rows], None] = lambda rows: None
    conventions: dict[str, object] = field(default_factory=dict)
    day_first: bool = False


def ip_header(rows: Rows) -> np.ndarray:
    return np.where(rows.values["src_hi"] | rows.values["dest_hi"], 40, 20)


def transport_header(rows: Rows) -> np.ndarray:
    """Its smallest size, in bytes."""
    proto = rows.values["proto"]
    return np.select([proto == TCP, np.isin(proto, (UDP, ICMP, ICMPV6))], [20, 8], 0)


def _set_icmp_ports(rows: Rows, kind: np.ndarray, code: np.ndarray) -> None:
    """kind: the ICMP type, NaN where it is unknown."""
    for answers, proto in zip(ICMP_ANSWERS, (ICMP, ICMPV6), strict=True):
        icmp = (rows.values["proto"] == proto) & np.isfinite(kind)
        answer = answers[kind[icmp].astype(int)]
        rows.values["src_port"][icmp] = kind[icmp]
        rows.values["dest_port"][icmp] = np.where(answer < 0, code[icmp], answer)


def _set_tcp_flags(rows: Rows, flags: np.ndarray) -> None:
    """flags: (rows, 2), the source's and the destination's."""
    for side, sent in zip(SIDES, flags.T, strict=True):
        if f"{side}_flags" not in rows.cells:
            rows.values[f"{side}_flags"] = np.where(rows.values["proto"] == TCP, sent, 0)


def _finish_own(rows: Rows) -> None:
    kind, code = (rows.whole(role, rows.number(role, 0), 256, "a byte") for role in ("icmp_type", "icmp_code"))
    if "icmp_type" in rows.cells:
        _set_icmp_ports(rows, np.where(is_blank(rows.cells["icmp_type"]), np.nan, kind), code)
    rows.values["continued"] = rows.whole("continued", rows.number("continued", 0), 2, "0 or 1")


def _finish_zeek(rows: Rows) -> None:
    if "state" in rows.cells:
        history = rows.cells.get("history", "")
        both = pc.binary_join_element_wise(pc.ascii_upper(rows.cells["state"]), history, " ")
        _set_tcp_flags(rows, convert(both, lambda text: flags_of(*text.split(" ", 1)), int))
    # Zeek calls ICMPv6 "icmp" too.
    rows.values["proto"][(rows.values["proto"] == ICMP) & (ip_header(rows) == 40)] = ICMPV6


def _finish_iot23(rows: Rows) -> None:
    """Its files join `tunnel_parents`, `label` and `detailed-label` with spaces, each release at another place."""
    _finish_zeek(rows)
    parts = [rows.cells[role] for role in ("label", "attack_class") if role in rows.cells]
    if not parts and "joined_labels" in rows.cells:
        parts = [pc.replace_substring_regex(rows.cells["joined_labels"], r"^\S+\s*", "")]
    if "label" in rows.cells or "joined_labels" in rows.cells:
        texts, index = distinct(pc.binary_join_element_wise(*parts, "  "))
        words = [[word for word in map(str.strip, text.split("  ")) if word not in BLANKS] for text in texts]
        rows.cells["label"] = pa.array(["".join(found[:1]) for found in words]).take(index)
        rows.cells["attack_class"] = pa.array(["-".join(found[1:]) for found in words]).take(index)


def _argus_flags(state: str) -> tuple[int, int]:
    """`ra -Zb` writes each side's flags, as in FSPA_FSA. Its other states, such as CON, tell none."""
    source, separator, destination = state.upper().partition("_")
    if not separator:
        return 0, 0
    return sum(_FLAG_LETTERS.get(c, 0) for c in set(source)), sum(_FLAG_LETTERS.get(c, 0) for c in set(destination))


def _finish_argus(rows: Rows) -> None:
    values = rows.values
    if "src_packets" not in rows.cells:
        # SrcLoad is the bit rate of all the source's packets but one, so it gives their number away.
        total = values["dest_packets"]
        with np.errstate(all="ignore"):
            sent = 1 / (1 - rows.number("src_load") * (values["end"] - values["start"]) / 8 / values["src_bytes"])
        rows.reject(np.isnan(rows.number("src_load")), "src_load", "is not a number")
        sent = np.clip(np.nan_to_num(sent).round(), 0, total - (values["dest_bytes"] > 0))
        values["src_packets"] = np.where(values["dest_bytes"] > 0, sent.clip(0), total)
        values["dest_packets"] = total - values["src_packets"]
    if "state" in rows.cells:
        _set_tcp_flags(rows, convert(rows.cells["state"], _argus_flags, int))
    _set_icmp_ports(rows, values["src_port"] % 256, values["src_port"] // 256)
    if "byte_layer" not in rows.conventions.model_fields_set:
        # Argus counts whole frames. On a tunnel they have no link header, which packets too small for one betray.
        smallest = ETHERNET_HEADER + 20 + transport_header(rows)
        too_small = np.any([values[f"{s}_bytes"] < values[f"{s}_packets"] * smallest for s in SIDES], axis=0)
        bare = (too_small & rows.usable).sum() > rows.usable.sum() / 1000
        log.info("Argus byte counts taken as %s; byte_layer overrides it", "IP packets" if bare else "Ethernet frames")
        rows.conventions = rows.conventions.model_copy(update={"byte_layer": "ip" if bare else "ethernet"})


def _finish_cicflowmeter(rows: Rows) -> None:
    values = rows.values
    syn, fin, rst = (rows.number(role, 0) for role in ("syn", "fin", "rst"))
    if "syn" in rows.cells:
        # The flags are counted over both directions, so they are dealt out as an ordinary conversation has them.
        answered, asked, told = values["dest_packets"] > 0, values["src_bytes"] > 0, values["dest_bytes"] > 0
        accepted = answered & ((syn > 1) | asked | told | (rst == 0))
        acknowledged = (syn == 0) | asked | accepted & (values["src_packets"] > 1)
        source = SYN * (syn > 0) | ACK * acknowledged | PSH * asked | FIN * (fin > 0) | RST * ((rst > 0) & ~answered)
        reply = SYN * ((syn > 0) & accepted) | ACK | PSH * told | FIN * (fin > 1) | RST * (rst > 0)
        _set_tcp_flags(rows, np.stack([source, reply * answered], axis=1))
    if rows.conventions.byte_layer == "payload":
        for side in SIDES:
            # Adds the TCP options; the fixed headers follow, as for any payload count. Some versions overflow here.
            packets = values[f"{side}_packets"]
            options = np.nan_to_num(rows.number(f"{side}_headers")) - 20 * packets
            values[f"{side}_bytes"] += np.where(values["proto"] == TCP, options.clip(0, 40 * packets), 0)
    if "start" in rows.cells:
        idle = rows.number("idle_max") / 1e6  # in ACI-IoT-2023, an epoch time
        shift = unswap_days(values["start"], np.where(idle > 1e9, idle, np.nan)) - values["start"]
        values["start"] += shift
        values["end"] += shift


_COUNTS = ("src_packets", "dest_packets", "src_bytes", "dest_bytes")
_ENDS = ("proto", "src_ip", "src_port", "dest_ip", "dest_port")
_OWN_EXTRAS = ("icmp_type", "icmp_code", "src_flags", "dest_flags", "src_mac", "dest_mac", "continued")

MAPPED = Format("mapped", {}, ("src_packets", "src_bytes"))
FORMATS = [
    Format(
        "edge-agent flows",
        {role: role for role in ("start", "end", *_ENDS, *_COUNTS, *_OWN_EXTRAS, "label", "attack_class")},
        ("start", "end", *_ENDS, *_COUNTS),
        _finish_own,
    ),
    Format(
        "Argus",
        {
            "start": "StartTime", "end": "LastTime", "duration": "Dur|RunTime", "proto": "Proto", "state": "State",
            "src_ip": "SrcAddr", "src_port": "Sport", "dest_ip": "DstAddr", "dest_port": "Dport",
            "src_packets": "SrcPkts", "dest_packets": "DstPkts", "total_packets": "TotPkts", "src_load": "SrcLoad",
            "src_bytes": "SrcBytes", "dest_bytes": "DstBytes", "total_bytes": "TotBytes",
            "label": "Target|Label", "attack_class": "Traffic|Attack Category",
        },
        ("duration|end", "src_port", "dest_port", "src_packets|src_load", "src_packets|total_packets",
         "dest_packets|total_packets", "src_bytes", "dest_bytes|total_bytes"),
        _finish_argus,
    ),
    Format(
        "CICFlowMeter",
        {
            "start": "Timestamp", "duration": "Flow Duration", "proto": "Protocol",
            "src_ip": "Src IP|Source IP", "src_port": "Src Port|Source Port",
            "dest_ip": "Dst IP|Destination IP", "dest_port": "Dst Port|Destination Port",
            "src_packets": "Total Fwd Packet|Total Fwd Packets|Tot Fwd Pkts",
            "dest_packets": "Total Bwd packets|Total Backward Packets|Tot Bwd Pkts",
            "src_bytes": "Total Length of Fwd Packet|Total Length of Fwd Packets|TotLen Fwd Pkts",
            "dest_bytes": "Total Length of Bwd Packet|Total Length of Bwd Packets|TotLen Bwd Pkts",
            "src_headers": "Fwd Header Length|Fwd Header Len", "dest_headers": "Bwd Header Length|Bwd Header Len",
            "syn": "SYN Flag Count|SYN Flag Cnt", "fin": "FIN Flag Count|FIN Flag Cnt",
            "rst": "RST Flag Count|RST Flag Cnt", "idle_max": "Idle Max",
            "label": "Label|Stage", "attack_class": "Activity",
        },
        ("duration", "dest_port", *_COUNTS),
        _finish_cicflowmeter,
        {"duration_unit": "us", "byte_layer": "payload"},
        day_first=True,
    ),
    Format(
        "ToN_IoT",
        {
            "start": "ts", "duration": "duration", "proto": "proto", "state": "conn_state",
            "src_ip": "src_ip", "src_port": "src_port", "dest_ip": "dst_ip", "dest_port": "dst_port",
            "src_packets": "src_pkts", "dest_packets": "dst_pkts",
            "src_bytes": "src_ip_bytes", "dest_bytes": "dst_ip_bytes", "label": "label", "attack_class": "type",
        },
        ("duration", *_ENDS, *_COUNTS),
        _finish_zeek,
    ),
    Format(
        "Zeek",
        {
            "start": "ts", "duration": "duration", "proto": "proto", "state": "conn_state", "history": "history",
            "src_ip": "id.orig_h", "src_port": "id.orig_p", "dest_ip": "id.resp_h", "dest_port": "id.resp_p",
            "src_packets": "orig_pkts", "dest_packets": "resp_pkts",
            "src_bytes": "orig_ip_bytes", "dest_bytes": "resp_ip_bytes",
            "label": "label", "attack_class": "detailed-label|det_label",
            "joined_labels": "tunnel_parents label detailed-label",
        },
        ("start", "duration", *_ENDS, *_COUNTS),
        _finish_iot23,
    ),
]  # fmt: skip
