"""Zeek's conn.log, as tab-separated text or JSON lines, to flow records in the order in which they ended."""

import io
import json
import logging
from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np

from edge_agent.errors import UserError
from edge_agent.flows import record
from edge_agent.flows.record import ACK, FIN, FLOW, PSH, RST, SYN, joined, pack_addresses

log = logging.getLogger(__name__)

MAX_LINE = 1 << 20
REORDER_SECONDS = 600.0  # Zeek writes a connection up to five minutes after its last packet
REORDER_ROWS = 200_000

_REQUIRED = ("ts", "id.orig_h", "id.orig_p", "id.resp_h", "id.resp_p", "proto")
_OPTIONAL = (
    "duration", "orig_pkts", "resp_pkts", "orig_ip_bytes", "resp_ip_bytes", "conn_state", "history", "ip_proto",
    "orig_l2_addr", "resp_l2_addr",
)  # fmt: skip
_HISTORY_FLAGS = {"s": SYN, "h": SYN | ACK, "a": ACK, "d": PSH | ACK, "f": FIN | ACK, "r": RST}
_STATE_HISTORIES = {
    "S0": "S", "S1": "ShADd", "SF": "ShADdFf", "REJ": "Sr", "S2": "ShADdF", "S3": "ShADdf", "RSTO": "ShADdR",
    "RSTR": "ShADdr", "RSTOS0": "SR", "RSTRH": "hr", "SH": "SF", "SHR": "hf",
}  # fmt: skip

Columns = dict[str, Sequence[str]]


@lru_cache(maxsize=4096)
def flags_of(conn_state: str, history: str) -> tuple[int, int]:
    """The TCP flags of the originator and of the responder. The state stands in for a missing history."""
    sent = [0, 0]
    for letter in history.strip("-") or _STATE_HISTORIES.get(conn_state, ""):
        sent[letter.islower()] |= _HISTORY_FLAGS.get(letter.lower(), 0)
    return sent[0], sent[1]


class ZeekReader:
    def __init__(self, stream: io.BufferedIOBase, name: str) -> None:
        self._stream, self._name = stream, name
        self._fields: list[str] = []
        self.unusable = 0

    def __iter__(self) -> Iterator[np.ndarray]:
        held, sorted_rows, rows = [np.zeros(0, FLOW)], 0, 0
        for lines in self._runs_of_lines():
            flows = self._parse(lines)
            held.append(flows)
            rows += len(flows)
            if len(flows) and rows >= 1.5 * sorted_rows:  # sorting at every chunk would cost more than parsing
                ordered = _by_end(held)
                horizon = np.median(flows["end"][-99:]) - REORDER_SECONDS
                ready = max(int(np.searchsorted(ordered["end"], horizon)), len(ordered) - REORDER_ROWS)
                yield ordered[:ready]
                held = [ordered[ready:]]
                sorted_rows = rows = len(held[0])
        yield _by_end(held)

    def _runs_of_lines(self) -> Iterator[list[str]]:
        """Data lines that share the current `#fields` line."""
        for text in self._chunks():
            lines: list[str] = []
            for line in text.replace("\r", "").split("\n"):
                if line.startswith("#fields"):
                    if lines:
                        yield lines
                    lines, self._fields = [], line.split("\t")[1:]
                    self._check_fields(self._fields)
                elif line.strip() and line[0] != "#":
                    lines.append(line)
            if lines:
                yield lines

    def _chunks(self) -> Iterator[str]:
        rest = b""
        try:
            while chunk := self._stream.read1(MAX_LINE):
                whole, _, rest = (rest + chunk).rpartition(b"\n")
                if len(rest) > MAX_LINE:
                    raise UserError(f"{self._name} has a line of over {MAX_LINE >> 20} MiB; give a Zeek conn.log")
                yield whole.decode("utf-8-sig", "replace")
        except EOFError:
            log.warning("%s is cut off; read it up to the cut", self._name)
        yield rest.decode("utf-8-sig", "replace")

    def _check_fields(self, fields: Sequence[str]) -> None:
        if missing := [name for name in _REQUIRED if name not in fields]:
            raise UserError(f"{self._name} lacks {', '.join(missing)}; give Zeek's conn.log, with its #fields line")

    def _parse(self, lines: list[str]) -> np.ndarray:
        try:
            return _flows(self._tab_columns(lines) if self._fields else self._json_columns(lines))
        except (ValueError, OSError, OverflowError, AttributeError, RecursionError):
            if len(lines) > 1:  # halving finds the few bad rows and keeps the rest on the column-wise path
                return joined([self._parse(lines[: len(lines) // 2]), self._parse(lines[len(lines) // 2 :])])
            self.unusable += 1
            return np.zeros(0, FLOW)

    def _tab_columns(self, lines: list[str]) -> Columns:
        width = len(self._fields)
        if any(line.count("\t") != width - 1 for line in lines):
            raise ValueError("a row doesn't match the header")
        cells = "\t".join(lines).split("\t")
        return {name: cells[at::width] for at, name in enumerate(self._fields) if name in _REQUIRED + _OPTIONAL}

    def _json_columns(self, lines: list[str]) -> Columns:
        if len(lines) > 1 and not any(line.startswith("{") for line in lines):
            self._check_fields([])
        rows = [json.loads(line) for line in lines]
        present = set().union(*(row.keys() for row in rows))
        if len(rows) > 1:
            self._check_fields(list(present))
        return {
            name: [str(row.get(name, "-")) for row in rows] for name in {*_REQUIRED, *present.intersection(_OPTIONAL)}
        }


def _by_end(parts: list[np.ndarray]) -> np.ndarray:
    flows = joined(parts)
    return flows.take(np.argsort(flows["end"], kind="stable"))


def _numbers(cells: Sequence[str], limit: float) -> np.ndarray:
    values = np.array(["0" if cell == "-" else cell for cell in cells], np.float64)
    if not ((values >= 0) & (values <= limit)).all():
        raise ValueError("a number is out of range")
    return values


def _times(cells: Sequence[str]) -> np.ndarray:
    if cells[0].endswith("Z"):  # JSON::TS_ISO8601
        cells = [str(micros / 1e6) for micros in np.array([cell[:-1] for cell in cells], "M8[us]").astype(np.int64)]
    if "-" in cells:
        raise ValueError("a row has no time")
    return _numbers(cells, record.LAST_TIME)


def _flows(columns: Columns) -> np.ndarray:
    flows = np.zeros(len(columns["ts"]), FLOW)
    unset = ["-"] * len(flows)
    flows["start"] = _times(columns["ts"])
    flows["end"] = np.minimum(flows["start"] + _numbers(columns.get("duration", unset), np.inf), record.LAST_TIME)
    flows["emitted"] = np.floor(flows["end"]) + 1
    for side, zeek in (("src", "orig"), ("dest", "resp")):
        flows[f"{side}_hi"], flows[f"{side}_lo"] = pack_addresses(columns[f"id.{zeek}_h"]).T
        flows[f"{side}_port"] = _numbers(columns[f"id.{zeek}_p"], 2**16 - 1)
        flows[f"{side}_packets"] = _numbers(columns.get(f"{zeek}_pkts", unset), 2**32 - 1)
        flows[f"{side}_bytes"] = _numbers(columns.get(f"{zeek}_ip_bytes", unset), 2**63)
        if macs := columns.get(f"{zeek}_l2_addr"):
            flows[f"{side}_mac"] = [int(mac.replace(":", "").strip("-") or "0", 16) for mac in macs]
    numbers = {name: record.PROTOCOL_NUMBERS.get(name.upper(), record.UNKNOWN_PROTOCOL) for name in {*columns["proto"]}}
    proto = np.array([numbers[name] for name in columns["proto"]])
    if "ip_proto" in columns:
        number = _numbers(columns["ip_proto"], 2**16 - 1)
        proto = np.where((proto == record.UNKNOWN_PROTOCOL) & (number > 0) & (number < 256), number, proto)
    is_ipv6 = (flows["src_hi"] != 0) | (flows["dest_hi"] != 0)
    flows["proto"] = np.where((proto == record.ICMP) & is_ipv6, record.ICMPV6, proto)
    flags = np.array(list(map(flags_of, columns.get("conn_state", unset), columns.get("history", unset))))
    flows["src_flags"], flows["dest_flags"] = flags.T * (proto == record.TCP)
    return flows
