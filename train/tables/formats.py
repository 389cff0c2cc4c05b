"""The known formats: each one's columns, and the step that brings its quirks to our flow record.

A column that no format lists is never read, so IP ids, row ids and a data set's own MAC addresses can't leak a label.
"""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pyarrow.compute as pc

from edge_agent.capture.conn import flags_of, header_bytes
from edge_agent.flows.community_id import ICMP_ANSWERS
from edge_agent.flows.record import ACK, FIN, ICMP, ICMPV6, PSH, RST, SYN, TCP
from train.tables import labels
from train.tables.cells import convert, is_blank
from train.tables.mapping import PER_SECOND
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
    is_12_hour: bool = False  # some of its versions write that clock without AM and PM
    prepare: Callable[[Rows], None] = lambda rows: None  # once the ends and counts are read, but not the times


def is_ipv6(rows: Rows) -> np.ndarray:
    return (rows.values["src_hi"] | rows.values["dest_hi"]) != 0


def smallest_headers(rows: Rows) -> np.ndarray:
    return header_bytes(rows.values["proto"], is_ipv6(rows))


def _is_rarely_under(rows: Rows, packet_bytes: np.ndarray) -> bool:
    values = rows.values
    too_small = np.any([values[f"{s}_bytes"] < values[f"{s}_packets"] * packet_bytes for s in SIDES], axis=0)
    return bool((too_small & rows.usable).sum() <= rows.usable.sum() / 1000)


def _take_as_frames(rows: Rows) -> None:
    """On a tunnel, frames have no link header, which packets too small for one betray."""
    framed = _is_rarely_under(rows, ETHERNET_HEADER + header_bytes(rows.values["proto"], np.zeros(1, bool)))
    log.info("byte counts taken as %s; byte_layer overrides it", "Ethernet frames" if framed else "IP packets")
    rows.conventions = rows.conventions.model_copy(update={"byte_layer": "ethernet" if framed else "ip"})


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
    rows.values["vlan"] = rows.whole("vlan", rows.number("vlan", 0), 4096, "a VLAN id")


def _finish_ton_iot(rows: Rows) -> None:
    if "state" in rows.cells:
        both = pc.binary_join_element_wise(rows.cells["state"], rows.cells.get("history", ""), " ")
        _set_tcp_flags(rows, convert(both, lambda text: flags_of(*text.split(" ", 1)), int))
    rows.values["proto"][(rows.values["proto"] == ICMP) & is_ipv6(rows)] = ICMPV6  # Zeek calls both "icmp"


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
    if "byte_layer" not in rows.set_by_user:
        _take_as_frames(rows)


def _prepare_cicflowmeter(rows: Rows) -> None:
    """Its Python ports keep the columns, in lower case, but count whole frames, and the newer ones seconds."""
    with np.errstate(all="ignore"):
        packets = rows.values["src_packets"] + rows.values["dest_packets"]
        per_second = rows.number("duration") * rows.number("packet_rate") / packets
    per_second = per_second[np.isfinite(per_second) & (per_second > 0)]
    is_spelled_as_port = rows.names["src_bytes"] == "totlen_fwd_pkts"
    if len(per_second):
        unit = min(PER_SECOND, key=lambda unit: abs(np.log(np.median(per_second) / PER_SECOND[unit])))
    else:  # microseconds are whole numbers
        unit = "s" if is_spelled_as_port and (rows.number("duration") % 1 > 0).any() else "us"
    if unit != "us" and "duration_unit" not in rows.set_by_user:
        log.info("durations taken as %s; duration_unit overrides it", unit)
        rows.conventions = rows.conventions.model_copy(update={"duration_unit": unit})
    is_port = (is_spelled_as_port or unit == "s") and _is_rarely_under(rows, smallest_headers(rows))
    if is_port and "byte_layer" not in rows.set_by_user:
        _take_as_frames(rows)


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
_OWN_EXTRAS = ("icmp_type", "icmp_code", "src_flags", "dest_flags", "src_mac", "dest_mac", "continued", "vlan")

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
            "rst": "RST Flag Count|RST Flag Cnt", "idle_max": "Idle Max", "packet_rate": "Flow Packets/s|Flow Pkts/s",
            "label": "Label|Stage", "attack_class": "Activity",
        },
        ("duration", "dest_port", *_COUNTS),
        _finish_cicflowmeter,
        {"duration_unit": "us", "byte_layer": "payload"},
        day_first=True,
        is_12_hour=True,
        prepare=_prepare_cicflowmeter,
    ),
    Format(
        "ToN_IoT",  # Zeek's columns under other names; their own serve for a log that was saved as CSV or Parquet
        {
            "start": "ts", "duration": "duration", "proto": "proto", "state": "conn_state", "history": "history",
            "src_ip": "src_ip|id.orig_h", "src_port": "src_port|id.orig_p",
            "dest_ip": "dst_ip|id.resp_h", "dest_port": "dst_port|id.resp_p",
            "src_packets": "src_pkts|orig_pkts", "dest_packets": "dst_pkts|resp_pkts",
            "src_bytes": "src_ip_bytes|orig_ip_bytes", "dest_bytes": "dst_ip_bytes|resp_ip_bytes",
            **labels.COLUMNS, "attack_class": "type|" + labels.COLUMNS["attack_class"],
        },
        ("duration", *_ENDS, *_COUNTS),
        _finish_ton_iot,
    ),
]  # fmt: skip
