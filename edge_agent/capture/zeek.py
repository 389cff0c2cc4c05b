"""Zeek's conn.log, as delimited text or JSON lines, to flow records in the order in which they ended."""

import codecs
import io
import logging
import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from edge_agent.capture import zeek_json
from edge_agent.capture.cells import Cells
from edge_agent.capture.conn import COLUMNS, ConnRows, lacking, plain_name
from edge_agent.capture.containers import read_head
from edge_agent.capture.refusals import NothingToRead, NotTraffic
from edge_agent.errors import UserError
from edge_agent.flows.record import FLOW

log = logging.getLogger(__name__)

MAX_LINE = 1 << 20
MAX_COLUMNS = 1000
REORDER_SECONDS = 600.0  # Zeek writes a connection up to five minutes after its last packet
REORDER_ROWS = 200_000
PATIENCE_ROWS = 10_000  # a file that begins with so many rows of no use is no conn.log

_ADDRESS_NAME = rb"(?i:\bid[._ -]?orig[._ -]?h\b)"
_DIGITS = re.compile(rb"\d[.:]\d|::")
_ROW = rb"(?:\d\.\d+|:[0-9a-f]+)\t\d+\t(?:tcp|udp|icmp)\b"  # an address, a port and a protocol
_START = rb"\A(?:\xef\xbb\xbf)?\s*(?:#sep|#fields|\{|\[\s*\{|.*" + _ROW + rb")"
ZEEK_SIGNS = re.compile(_START + rb"|" + _ADDRESS_NAME)
AS_ZEEK_WRITES = re.compile(_START + rb"|[\t|]" + _ADDRESS_NAME + rb"|" + _ADDRESS_NAME + rb"[\t|]")  # and not as CSV
_JSON_DOCUMENT = re.compile(rb"(?:\xef\xbb\xbf)?\s*(\[\s*\{|\{\s*\n)")
_FIRST_READ = 1 << 16  # enough for a first look, which every file of a folder gets
_FLOW_BYTES = np.dtype((np.void, FLOW.itemsize))
_TEXT, _JSON, _HEADER = range(3)


class Layout(NamedTuple):
    separator: int
    columns: dict[str, int]
    width: int


class ZeekReader:
    def __init__(self, stream: io.BufferedIOBase, name: str, head: bytes = b"") -> None:
        """`head` is what has been read from the stream already."""
        self._stream, self._name, self._head = stream, name, head
        self._columns: Sequence[str] = COLUMNS
        self._layout: Layout | None = None
        self._lacking = ""  # what the last header lacked, if it was another log's
        self._fault = ""
        self._usable = self._estimated = self.damaged = self.foreign = 0
        self._is_cut = self._is_headless = False

    def __iter__(self) -> Iterator[np.ndarray]:
        held, sorted_rows, count = [np.zeros(0, FLOW)], 0, 0
        try:
            for rows in self.rows():
                flows = rows.flows if rows.is_whole.all() else rows.flows.compress(rows.is_whole)
                held.append(flows)
                count += len(flows)
                if len(flows) and count >= 2 * sorted_rows:  # sorting at every batch would cost more than parsing
                    ordered = _by_end(held)
                    horizon = np.median(flows["end"][-99:]) - REORDER_SECONDS
                    ready = max(int(np.searchsorted(ordered["end"], horizon)), len(ordered) - REORDER_ROWS)
                    yield ordered[:ready]
                    held = [ordered[ready:]]
                    sorted_rows = count = len(held[0])
        except Exception:
            yield _by_end(held)
            raise
        yield _by_end(held)

    def first_time(self) -> float:
        """A time before that of any record that comes in order. Uses the reader up."""
        for rows in self._rows():
            if rows and rows.is_whole.any():
                return float(rows.flows["end"][rows.is_whole].min()) - REORDER_SECONDS
            if self.damaged + self.foreign >= PATIENCE_ROWS:
                break
        self._refuse_if_useless()
        return np.inf

    def rows(self, more_columns: Sequence[str] = ()) -> Iterator[ConnRows]:
        """Batches in the file's order. Their cells include `more_columns`, where the log has them."""
        self._columns = (*COLUMNS, *more_columns)
        yield from filter(None, self._rows())
        self._refuse_if_useless()
        if self._is_cut:
            log.warning("%s is cut off; read it up to the cut", self._name)
        if lost := self.damaged + self.foreign:
            facts = self._name, lost, lost + self._usable, self._fault and f"; in one, {self._fault}"
            log.warning("%s: left out %d of %d rows that are damaged or not from a conn.log%s", *facts)
        if self._estimated:
            log.warning(
                "%s: %d of %d rows lack packet or IP byte counts, which are estimated from orig_bytes and resp_bytes, "
                "or from the flags alone",
                *(self._name, self._estimated, self._usable),
            )

    def _refuse_if_useless(self) -> None:
        if self._usable or not (self.damaged or self.foreign or self._lacking):
            return
        if self._fault:
            hint = "write times as epoch seconds or ISO 8601 with a zone, as zeek-cut does without -d and -u"
            remedy = hint if self._fault.startswith("ts ") else "give a conn.log as Zeek wrote it"
            raise UserError(f"{self._name} has no usable row: in the first, {self._fault}; {remedy}")
        if self._lacking:
            raise NothingToRead(f"{self._name} lacks {self._lacking}; give Zeek's conn.log, with those columns")
        if self._is_headless:
            raise UserError(f"{self._name} has no header to name its columns; keep #fields, as zeek-cut -c or -m does")
        raise NothingToRead(f"{self._name} has no row with ts, proto and the id fields of a conn.log; give Zeek's own")

    def _rows(self) -> Iterator[ConnRows | None]:
        """None marks the end of a chunk, which may have had no rows."""
        for chunk in self._chunks():
            if self._layout and b"{" not in chunk and not _may_hold_header(chunk):
                yield from self._delimited(chunk, self._layout)
            else:
                yield from self._lines(chunk.replace(codecs.BOM_UTF8, b"").split(b"\n"))
            yield None

    def _chunks(self) -> Iterator[bytes]:
        """Whole lines."""
        rest = self._head.replace(b"\r", b"\n")
        if _JSON_DOCUMENT.match(rest):
            kind = UserError if b"orig_h" in read_head(self._stream, rest, 4096) else NotTraffic
            remedy = "write a record to a line, as jq -c '.[]' does for an array and jq -c . for the rest"
            raise kind(f"{self._name} is a JSON array or indented JSON; {remedy}")
        try:
            while more := self._stream.read1(MAX_LINE if self._usable else _FIRST_READ):
                text = rest + more.replace(b"\r", b"\n")
                end = text.rfind(b"\n") + 1
                yield text[:end]
                if len(rest := text[end:]) > MAX_LINE:
                    raise UserError(f"{self._name} has a line of over {MAX_LINE >> 20} MiB; give a Zeek conn.log")
        except EOFError:
            self._is_cut = True
        yield rest + b"\n"

    def _lines(self, lines: list[bytes]) -> Iterator[ConnRows]:
        for kind, group in groupby(filter(bytes.strip, lines), _kind_of):
            run = list(group)
            if kind == _HEADER:
                self._take_header(run[-1])
            elif kind == _JSON:
                text, carried, others = zeek_json.converted(run, self._columns)
                self.foreign += others
                columns = {name: place for place, name in enumerate(self._columns)}
                yield from self._delimited(text, Layout(ord(","), columns, len(columns)))
                if carried:
                    yield from self._lines([line for line in b"\n".join(carried).splitlines() if b"{" not in line])
            elif self._layout:
                yield from self._delimited(b"\n".join([*run, b""]), self._layout)
            else:
                self.foreign += sum(not line.startswith((b"#", b'"#')) for line in run)
                self._is_headless |= not self._lacking and any(re.search(_ROW, line) for line in run[:9])

    def _take_header(self, line: bytes) -> None:
        text = line.decode(errors="replace").strip(" ")
        # A bare header, as zeek-cut -m writes it, doesn't declare its separator.
        separator = text[7:8] if text.startswith("#fields") else max("\t|,;", key=text.count)
        separator = separator if separator.isascii() and separator else "\t"
        names = [plain_name(name) for name in text.rstrip(separator).split(separator)[:MAX_COLUMNS]]
        names = names[names[0] == "fields" :]
        self._lacking, self._layout = lacking(names), None
        if not self._lacking:
            columns = {name: names.index(plain_name(name)) for name in self._columns if plain_name(name) in names}
            self._layout = Layout(ord(separator), columns, len(names))

    def _delimited(self, text: bytes, layout: Layout) -> Iterator[ConnRows]:
        at = 0
        while at < len(text):
            cells = Cells(text, at, *layout)
            at = cells.end
            self.damaged += cells.misshapen
            if cells.count:
                rows = ConnRows(cells)
                usable = int(rows.is_whole.sum())
                self._usable += usable
                self.damaged += cells.count - usable
                self._estimated += int((rows.is_estimated & rows.is_whole).sum())
                self._fault = self._fault or rows.fault
                yield rows
            if cells.misshapen:
                self._fault = self._fault or f"the number of fields is not the header's {layout.width}"


def _may_hold_header(text: bytes) -> bool:
    return b"#" in text or (b"_" in text and b"_h" in text.lower())


def _kind_of(line: bytes) -> int:
    if line.lstrip().startswith(b"{"):
        return _JSON
    if line.startswith(b"#fields"):
        return _HEADER
    # A row always has an address, so no text from the network can make it pass for a bare header.
    return _HEADER if not _DIGITS.search(line) and re.search(_ADDRESS_NAME, line) else _TEXT


def _by_end(parts: list[np.ndarray]) -> np.ndarray:
    """Each record is copied once, as plain bytes, to its place."""
    order = np.argsort(np.concatenate([part["end"] for part in parts]), kind="stable")
    places, flows, done = np.empty_like(order), np.empty(len(order), FLOW), 0
    places[order] = np.arange(len(order))
    for part in parts:
        flows.view(_FLOW_BYTES).put(places[done : done + len(part)], part.view(_FLOW_BYTES))
        done += len(part)
    return flows
