"""Zeek's conn.log, as tab-separated text or JSON lines, to flow records in the order in which they ended."""

import io
import json
import logging
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from functools import cache
from itertools import chain

import numpy as np

from edge_agent.capture.refusals import NothingToRead
from edge_agent.errors import UserError
from edge_agent.flows import record
from edge_agent.flows.record import ACK, FIN, FLOW, PSH, RST, SYN, joined, pack_address

log = logging.getLogger(__name__)

MAX_LINE = 1 << 20
REORDER_SECONDS = 600.0  # Zeek writes a connection up to five minutes after its last packet
REORDER_ROWS = 200_000

ZEEK_STARTS = (b"#sep", b"#fields", b"{", b"ts\t", b"ts|")
_HEADER = re.compile(r"\n(?:#fields|(?=ts[\t|]))(.*)")  # zeek-cut -m and IoT-23's "|" files have bare names
_REQUIRED = frozenset(("ts", "id.orig_h", "id.orig_p", "id.resp_h", "id.resp_p", "proto"))
_OPTIONAL = frozenset((
    "duration", "orig_pkts", "resp_pkts", "orig_ip_bytes", "resp_ip_bytes", "conn_state", "history", "ip_proto",
    "orig_l2_addr", "resp_l2_addr",
))  # fmt: skip
_UNSET = ("-", "", "(empty)")
_ADDRESS = np.dtype([("hi", ">u8"), ("lo", ">u8"), ("is_valid", "?")])
_HISTORY_FLAGS = {"s": SYN, "h": SYN | ACK, "a": ACK, "d": PSH | ACK, "f": FIN | ACK, "r": RST}
_STATE_HISTORIES = {
    "S0": "S", "S1": "ShADd", "SF": "ShADdFf", "REJ": "Sr", "S2": "ShADdF", "S3": "ShADdf", "RSTO": "ShADdR",
    "RSTR": "ShADdr", "RSTOS0": "SR", "RSTRH": "hr", "SH": "SF", "SHR": "hf",
}  # fmt: skip

Columns = dict[str, Sequence[str]]


def flags_of(conn_state: str, history: str) -> tuple[int, int]:
    """The TCP flags of the originator and of the responder. The state stands in for a missing history."""
    sent = [0, 0]
    for letter in set(history.strip("-") or _STATE_HISTORIES.get(conn_state, "")):
        sent[letter.islower()] |= _HISTORY_FLAGS.get(letter.lower(), 0)
    return sent[0], sent[1]


class ZeekReader:
    def __init__(self, stream: io.BufferedIOBase, name: str, head: bytes = b"") -> None:
        """`head` is what has been read from the stream already."""
        self._stream, self._name, self._head = stream, name, head
        self._fields: list[str] = []
        self._separator = "\t"
        self._unusable = self._usable = 0
        self._is_cut = False

    def __iter__(self) -> Iterator[np.ndarray]:
        held, sorted_rows, rows = [np.zeros(0, FLOW)], 0, 0
        try:
            for flows in self._unsorted():
                held.append(flows)
                rows += len(flows)
                if len(flows) and rows >= 1.5 * sorted_rows:  # sorting at every chunk would cost more than parsing
                    ordered = _by_end(held)
                    horizon = np.median(flows["end"][-99:]) - REORDER_SECONDS
                    ready = max(int(np.searchsorted(ordered["end"], horizon)), len(ordered) - REORDER_ROWS)
                    yield ordered[:ready]
                    held = [ordered[ready:]]
                    sorted_rows = rows = len(held[0])
        except UserError:
            yield _by_end(held)
            raise
        yield _by_end(held)
        if self._is_cut:
            log.warning("%s is cut off; read it up to the cut", self._name)
        if self._unusable:
            facts = self._name, self._unusable, self._unusable + self._usable
            log.warning("%s: left out %d of %d rows that are damaged or not from a conn.log", *facts)

    def first_time(self) -> float:
        """A time before that of any record that comes in order. Uses the reader up."""
        return next((flows["end"].min() - REORDER_SECONDS for flows in self._unsorted() if len(flows)), np.inf)

    def _unsorted(self) -> Iterator[np.ndarray]:
        for lines in self._runs_of_lines():
            flows = _flows(self._text_columns(lines) if self._fields else _json_columns(lines))
            self._usable += len(flows)
            self._unusable += len(lines) - len(flows)
            yield flows
        if self._unusable and not self._usable:
            raise NothingToRead(f"{self._name} has no usable row; give a conn.log as Zeek wrote it")

    def _runs_of_lines(self) -> Iterator[list[str]]:
        """Data lines that share the current header."""
        for text in self._chunks():
            for index, part in enumerate(_HEADER.split("\n" + text.replace("\r", "\n"))):
                if index % 2:
                    self._take_header(part)
                elif lines := [line for line in part.split("\n") if line.strip() and line[0] != "#"]:
                    yield lines

    def _chunks(self) -> Iterator[str]:
        rest = self._head
        try:
            while chunk := self._stream.read1(MAX_LINE):
                whole, _, rest = (rest + chunk).rpartition(b"\n")
                yield whole.decode("utf-8-sig", "replace")
                if len(rest) > MAX_LINE:
                    raise UserError(f"{self._name} has a line of over {MAX_LINE >> 20} MiB; give a Zeek conn.log")
        except EOFError:
            self._is_cut = True
        yield rest.decode("utf-8-sig", "replace")

    def _take_header(self, names: str) -> None:
        self._separator = names.removeprefix("ts")[:1] or "\t"
        self._fields = names.removeprefix(self._separator).replace("id_", "id.").split(self._separator)
        if not _is_conn(self._fields):
            missing = ", ".join(sorted(_REQUIRED.difference(self._fields))) or "conn_state and the packet counts"
            raise NothingToRead(f"{self._name} lacks {missing}; give Zeek's conn.log, with its #fields line")

    def _text_columns(self, lines: list[str]) -> Columns:
        width, separator = len(self._fields), self._separator
        whole = [line for line in lines if line.count(separator) == width - 1]
        cells = separator.join(whole).split(separator) if whole else []
        return {name: cells[at::width] for at, name in enumerate(self._fields) if name in _REQUIRED | _OPTIONAL}


def _is_conn(names: Iterable[str]) -> bool:
    """dns.log and others have the required columns too, then only columns of their own."""
    names = set(names)
    return names >= _REQUIRED and (not names.isdisjoint(_OPTIONAL) or names <= _REQUIRED | {"uid"})


def _json_columns(lines: list[str]) -> Columns:
    rows, is_conn = [], cache(_is_conn)
    for line in lines:
        try:
            row = json.loads(line.replace('"id_', '"id.'))  # Log::default_scope_sep = "_"
        except (ValueError, RecursionError):
            continue
        if isinstance(row, dict) and is_conn(tuple(row)):
            rows.append(row)
    names = _REQUIRED | _OPTIONAL.intersection(set().union(*rows))
    return {name: ["-" if (cell := row.get(name)) is None else str(cell) for row in rows] for name in names}


def _by_end(parts: list[np.ndarray]) -> np.ndarray:
    flows = joined(parts)
    return flows.take(np.argsort(flows["end"], kind="stable"))


def _number(cell: str) -> float:
    try:
        return 0.0 if cell in _UNSET else float(cell)
    except ValueError:
        return np.nan


def _mac(cell: str) -> float:
    try:
        return 0.0 if cell in _UNSET else float(int(cell.replace(":", ""), 16))
    except (ValueError, OverflowError):
        return np.nan


def _time(cell: str) -> float:
    try:
        if "T" in cell:  # JSON::TS_ISO8601
            return datetime.strptime(cell, "%Y-%m-%dT%H:%M:%S" + (".%f%z" if "." in cell else "%z")).timestamp()
        value = float(cell)
    except ValueError:
        return np.nan
    return value / 1000 if value > 1e11 else value  # JSON::TS_MILLIS


def _address(cell: str) -> bytes:
    try:
        return pack_address(cell) + b"\1"
    except (OSError, ValueError):
        return bytes(_ADDRESS.itemsize)


def _protocol(cell: str) -> int:
    return record.PROTOCOL_NUMBERS.get(cell.upper(), record.UNKNOWN_PROTOCOL)


def _flows(columns: Columns) -> np.ndarray:
    """The rows that are whole. Cells repeat, so most columns convert each value once."""
    count = len(columns["ts"])
    flows, is_whole, unset = np.zeros(count, FLOW), np.ones(count, bool), ["-"] * count

    def numbers(name: str, most: float, convert: Callable[[str], float] | None = None, least: float = 0) -> np.ndarray:
        if name not in columns:
            return np.zeros(count)
        values = np.fromiter(map(convert or cache(_number), columns[name]), np.float64, count)
        in_range = (values >= least) & (values <= most)
        is_whole[~in_range] = False
        return np.where(in_range, values, 0)

    flows["start"] = numbers("ts", record.LAST_TIME, _time)
    duration = numbers("duration", record.LAST_TIME, _number, -record.LAST_TIME)  # negative if the clock stepped back
    flows["end"] = np.clip(flows["start"] + duration, flows["start"], record.LAST_TIME)
    flows["emitted"] = np.floor(flows["end"]) + 1
    for side, zeek in (("src", "orig"), ("dest", "resp")):
        addresses = np.frombuffer(b"".join(map(cache(_address), columns[f"id.{zeek}_h"])), _ADDRESS)
        is_whole &= addresses["is_valid"]
        flows[f"{side}_hi"], flows[f"{side}_lo"] = addresses["hi"], addresses["lo"]
        flows[f"{side}_port"] = numbers(f"id.{zeek}_p", 2**16 - 1)
        flows[f"{side}_packets"] = numbers(f"{zeek}_pkts", 2**32 - 1)
        flows[f"{side}_bytes"] = numbers(f"{zeek}_ip_bytes", 2**63)
        flows[f"{side}_mac"] = numbers(f"{zeek}_l2_addr", 2**48 - 1, cache(_mac))
    proto, number = numbers("proto", record.ARP, cache(_protocol)), numbers("ip_proto", 2**16 - 1)
    proto = np.where((proto == record.UNKNOWN_PROTOCOL) & (number > 0) & (number < 256), number, proto)
    is_ipv6 = (flows["src_hi"] != 0) | (flows["src_lo"] >> 32 != record.IPV4_PREFIX >> 32)
    flows["proto"] = np.where((proto == record.ICMP) & is_ipv6, record.ICMPV6, proto)
    pairs = map(cache(flags_of), columns.get("conn_state", unset), columns.get("history", unset))
    flags = np.frombuffer(bytes(chain.from_iterable(pairs)), np.uint8).reshape(count, 2)
    flows["src_flags"], flows["dest_flags"] = flags.T * (proto == record.TCP)
    return flows if is_whole.all() else flows.compress(is_whole)
