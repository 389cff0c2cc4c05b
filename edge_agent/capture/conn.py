"""What the columns of Zeek's conn.log mean: a batch of cells to flow records."""

import re
from collections.abc import Collection
from datetime import datetime
from functools import lru_cache

import msgspec
import numpy as np

from edge_agent.capture.cells import Cells
from edge_agent.flows import record
from edge_agent.flows.record import ACK, FIN, FLOW, PSH, RST, SYN, pack_address

REQUIRED = ("ts", "id.orig_h", "id.orig_p", "id.resp_h", "id.resp_p", "proto")
_TELLING = (
    "duration", "orig_pkts", "resp_pkts", "orig_ip_bytes", "resp_ip_bytes", "orig_bytes", "resp_bytes", "conn_state",
    "history", "ip_proto", "orig_l2_addr", "resp_l2_addr",
)  # fmt: skip
COLUMNS = (*REQUIRED, *_TELLING, "vlan", "inner_vlan")

_SIDES = (("src", "orig"), ("dest", "resp"))
_FULL_PAYLOAD = 1460
_ADDRESS = np.dtype([("hi", ">u8"), ("lo", ">u8"), ("is_valid", "?")])
_HISTORY_FLAGS = {"s": SYN, "h": SYN | ACK, "a": ACK, "d": PSH | ACK, "f": FIN | ACK, "r": RST}
_STATE_HISTORIES = {
    "S0": "S", "S1": "ShADd", "SF": "ShADdFf", "REJ": "Sr", "S2": "ShADdF", "S3": "ShADdf", "RSTO": "ShADdR",
    "RSTR": "ShADdr", "RSTOS0": "SR", "RSTRH": "hr", "SH": "SF", "SHR": "hf",
}  # fmt: skip


def plain_name(name: str) -> str:
    """A column name without the case, spaces and punctuation that exports disagree on."""
    return re.sub(r"[\W_]+", "", name.casefold())


def lacking(names: Collection[str]) -> str:
    """What keeps these plain names from being a conn.log's. dns.log and others have the required columns too."""
    if missing := [name for name in REQUIRED if plain_name(name) not in names]:
        return ", ".join(missing)
    is_bare = set(names) <= {*map(plain_name, REQUIRED), "uid", "service", "vlan", "innervlan", "label", ""}
    return "" if is_bare or any(plain_name(name) in names for name in _TELLING) else "conn_state and the packet counts"


def flags_of(conn_state: str, history: str) -> tuple[int, int]:
    """The TCP flags of the originator and of the responder. The state stands in for a missing history."""
    sent = [0, 0]
    for letter in set(history.strip("-") or _STATE_HISTORIES.get(conn_state.upper(), "")):
        sent[letter.islower()] |= _HISTORY_FLAGS.get(letter.lower(), 0)
    return sent[0], sent[1]


def header_bytes(proto: np.ndarray, is_ipv6: np.ndarray) -> np.ndarray:
    """The smallest IP and transport headers of a packet."""
    is_short = (proto == record.UDP) | (proto == record.ICMP) | (proto == record.ICMPV6)
    return np.where(is_ipv6, 40, 20) + 20 * (proto == record.TCP) + 8 * is_short


class ConnRows:
    """`flows` has a record for each row, which counts only where `is_whole`."""

    def __init__(self, cells: Cells) -> None:
        self.cells = cells
        self.flows, self.is_whole = np.zeros(cells.count, FLOW), np.ones(cells.count, bool)
        self.is_estimated = np.zeros(cells.count, bool)  # the log gave no IP bytes
        self.fault = ""  # of one damaged row
        self._read_times()
        self._read_ends()
        self._read_flags()
        self._read_sizes()

    def _reject(self, is_bad: np.ndarray, name: str) -> None:
        if is_bad.any():
            self.is_whole &= ~is_bad
            self.fault = self.fault or f"{name} is {self.cells.cell(name, int(is_bad.argmax()))[:40]!r}"

    def _within(self, name: str, values: np.ndarray, least: float, most: float) -> np.ndarray:
        """The values, with 0 for those that are unset, and for those that are out of range and so rejected."""
        self._reject((values < least) | (values > most), name)
        return np.where((values >= least) & (values <= most), values, 0)

    def _count(self, name: str, most: int) -> np.ndarray:
        return self._within(name, self.cells.numbers(name, is_whole=True), 0, most)

    def _read_times(self) -> None:
        flows, start = self.flows, self.cells.numbers("ts", is_whole=False)
        start = np.where(start > 1e11, start / 1000, start)  # JSON::TS_MILLIS
        if not np.isfinite(start).all():
            start = np.where(np.isfinite(start), start, self.cells.converted("ts", _date, float))
        flows["start"] = start = self._within("ts", start, 0, record.LAST_TIME)
        duration = self.cells.numbers("duration", is_whole=False)
        duration = self._within("duration", duration, -record.LAST_TIME, record.LAST_TIME)  # the clock may step back
        flows["end"] = end = np.clip(start + duration, start, record.LAST_TIME)
        flows["emitted"] = np.floor(end) + 1

    def _read_ends(self) -> None:
        flows, cells = self.flows, self.cells
        for side, zeek in _SIDES:
            texts, index = cells.distinct(f"id.{zeek}_h")
            addresses = np.frombuffer(b"".join(map(_address, texts)), _ADDRESS)
            self._reject(~addresses["is_valid"][index], f"id.{zeek}_h")
            flows[f"{side}_hi"], flows[f"{side}_lo"] = addresses["hi"][index], addresses["lo"][index]
            flows[f"{side}_port"] = self._count(f"id.{zeek}_p", 2**16 - 1)
            if (name := f"{zeek}_l2_addr") in cells:
                flows[f"{side}_mac"] = self._within(name, cells.converted(name, _mac, float), 0, 2**48 - 1)
        proto = self._within("proto", cells.converted("proto", _protocol, float), 0, record.ARP)
        if "ip_proto" in cells:
            number = self._count("ip_proto", 2**16 - 1)
            proto = np.where((proto == record.UNKNOWN_PROTOCOL) & (number > 0) & (number < 256), number, proto)
        self._is_ipv6 = (flows["src_hi"] != 0) | (flows["src_lo"] >> 32 != record.IPV4_PREFIX >> 32)
        flows["proto"] = np.where((proto == record.ICMP) & self._is_ipv6, record.ICMPV6, proto)
        if "vlan" in cells:
            inner = self._count("inner_vlan", 4095)
            flows["vlan"] = np.where(inner, inner, self._count("vlan", 4095))

    def _read_flags(self) -> None:
        (histories, history), (states, state) = self.cells.distinct("history"), self.cells.distinct("conn_state")
        pairs = [flags_of("", text) for text in histories] + [flags_of(text, "") for text in states]
        chosen = np.where(np.array([*map(bool, histories)])[history], history, len(histories) + state)
        is_tcp = self.flows["proto"] == record.TCP
        for (side, _), flags in zip(_SIDES, np.array(pairs, np.uint8).T, strict=True):
            self.flows[f"{side}_flags"] = flags[chosen] * is_tcp

    def _read_sizes(self) -> None:
        for side, zeek in _SIDES:
            packets, size = (self.cells.numbers(f"{zeek}_{unit}", is_whole=True) for unit in ("pkts", "ip_bytes"))
            lacks_packets, lacks_size = np.isnan(packets), np.isnan(size)
            packets = self._within(f"{zeek}_pkts", packets, 0, 2**32 - 1)
            size = self._within(f"{zeek}_ip_bytes", size, 0, 2**63)
            if lacks_size.any() or lacks_packets.any():
                payload = self._count(f"{zeek}_bytes", 2**63)
                flags = self.flows[f"{side}_flags"]
                fewest = np.ceil(np.where(lacks_size, payload, size) / _FULL_PAYLOAD)
                fewest += lacks_size * sum(flags & flag != 0 for flag in (SYN, FIN, RST))
                packets = np.where(lacks_packets, fewest.clip(0, 2**32 - 1), packets)
                # Zeek takes TCP's payload from sequence numbers, which a stray packet throws far off.
                payload = np.minimum(payload, packets * 2**16)
                size = np.where(lacks_size, payload + packets * header_bytes(self.flows["proto"], self._is_ipv6), size)
                self.is_estimated |= lacks_size | lacks_packets
            self.flows[f"{side}_packets"], self.flows[f"{side}_bytes"] = packets, size


def _date(cell: str) -> float:
    try:
        moment = msgspec.convert(cell, datetime)
    except msgspec.ValidationError:
        return np.inf
    return moment.timestamp() if moment.tzinfo else np.inf


def _mac(cell: str) -> float:
    try:
        return float(int(cell.replace(":", "").replace("-", "") or "0", 16))
    except ValueError, OverflowError:
        return np.inf


@lru_cache(maxsize=1 << 14)
def _address(cell: str) -> bytes:
    try:
        return pack_address(cell) + b"\1"
    except OSError, ValueError:
        return bytes(_ADDRESS.itemsize)


def _protocol(cell: str) -> float:
    name = cell.strip().upper()
    if re.fullmatch(r"[0-9]{1,3}", name):
        return min(int(name), record.UNKNOWN_PROTOCOL)
    return record.UNKNOWN_PROTOCOL if name in ("", "UNKNOWN_TRANSPORT") else record.PROTOCOL_NUMBERS.get(name, np.inf)
