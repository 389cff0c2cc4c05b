"""Columns of text from a delimited or Parquet file. Knows nothing of flows."""

import csv
import io
import logging
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import clevercsv
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from edge_agent.capture.conn import plain_name
from edge_agent.capture.containers import unzipped
from edge_agent.capture.refusals import NothingToRead, NotTraffic
from edge_agent.errors import UserError

log = logging.getLogger(__name__)

HEADER_LINES = 50  # the header must be among these
HEADER_BYTES = 1 << 20
_SNIFFED = 1 << 14  # characters


class _Rewound(io.RawIOBase):
    def __init__(self, stream: io.BufferedIOBase, head: bytes) -> None:
        self._stream, self._head = stream, io.BytesIO(head)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._head.read(len(buffer)) or self._stream.read1(len(buffer))
        buffer[: len(data)] = data
        return len(data)


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    """The one file in whatever holds it, unpacked."""
    files = unzipped([path])
    if any(file.name.endswith(("/xl/workbook.xml", "/mimetype")) for file in files):
        raise UserError(f"{path} is a workbook; save its sheet as CSV")
    if len(files) != 1:
        raise UserError(f"{path} holds {len(files)} files; unpack it and name one table")
    with files[0].open() as (stream, head):
        yield io.BufferedReader(_Rewound(stream, head))


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turns whatever a missing or damaged file raises into one line."""
    try:
        yield
    except (OSError, EOFError, ValueError, csv.Error, zlib.error, zipfile.BadZipFile, NotImplementedError) as error:
        cause = getattr(error, "strerror", None) or str(error).partition("\n")[0][:200] or "it is cut off"
        raise UserError(f"can't read {path}: {cause!r}; check that it is a whole CSV or Parquet table") from error


def _split(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line.removeprefix("#fields" + delimiter)], delimiter=delimiter, skipinitialspace=True), [])


def _count_names(cells: list[str]) -> int:
    return len({cell for cell in cells if cell.strip()[:1].isalpha()})


class TableFile:
    """A table whose header has been found. `read` takes only the columns asked for, which keeps big files cheap."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.parquet = path.suffix.lower() in (".parquet", ".pq")
        self.delimiter = ","
        self.malformed = 0  # lines with the wrong number of fields, known after `read`
        with reading(path):
            self.names: list[str] = pa.parquet.read_schema(path).names if self.parquet else self._find_header()
        self._plain_names = [plain_name(name) for name in self.names]

    def find(self, name: str) -> int | None:
        """A column's position: by its exact name, or else regardless of case and punctuation."""
        if name in self.names:
            return self.names.index(name)
        return self._plain_names.index(plain_name(name)) if plain_name(name) in self._plain_names else None

    def read(self, positions: Mapping[str, int]) -> dict[str, pa.Array]:
        """The cells at each position, as trimmed text. Rows in which all of them are empty are left out."""
        wanted = sorted(set(positions.values()))
        for position in wanted:
            if self.names.count(self.names[position]) > 1:
                log.warning("%s has several columns named %r; using the first", self.path, self.names[position])
        with reading(self.path):
            table = self._read_parquet(wanted) if self.parquet else self._read_text(wanted)
            cells = [pc.ascii_trim_whitespace(c.cast(pa.string()).fill_null("")).combine_chunks() for c in table]
        filled = np.any([pc.binary_length(column).to_numpy() > 0 for column in cells], axis=0)
        if not filled.all():
            log.info("%s: skipped %d empty rows", self.path, (~filled).sum())
            cells = [column.filter(filled) for column in cells]
        return {key: cells[wanted.index(position)] for key, position in positions.items()}

    def _find_header(self) -> list[str]:
        """The line with the most names, which passes over titles and Zeek's preamble."""
        with open_bytes(self.path) as file:
            head = file.read(HEADER_BYTES).splitlines(keepends=True)[:HEADER_LINES]
        lines = [line.decode("utf-8-sig", "replace").rstrip("\r\n") for line in head]
        if not any(line.strip() for line in lines):
            raise NothingToRead(f"{self.path} is empty; give a table with a header and rows")
        if "\0" in lines[0]:
            raise NotTraffic(f"{self.path} is not UTF-8 text; save it as CSV in UTF-8, or as .parquet")
        dialect = clevercsv.Sniffer().sniff("\n".join(lines).replace("\0", "")[:_SNIFFED], list(",;\t|"))
        self.delimiter = (dialect and dialect.delimiter) or ","  # a single column has none
        number = max(range(len(lines)), key=lambda number: _count_names(_split(lines[number], self.delimiter)))
        names = [name.strip() for name in _split(lines[number], self.delimiter)]
        while names and not names[-1]:
            names.pop()
        self._offset = sum(map(len, head[: number + 1]))
        # Some programs end every row with a delimiter, and not always the header too.
        rows = [_split(line, self.delimiter) for line in lines[number + 1 :]]
        widths = [len(row) for row in rows if len(row) >= len(names) and not any(row[len(names) :])]
        self._width = max(widths, key=widths.count, default=len(names))
        return names

    def _read_parquet(self, wanted: list[int]) -> pa.Table:
        return pa.parquet.read_table(self.path, columns=[self.names[position] for position in wanted])

    def _read_text(self, wanted: list[int]) -> pa.Table:
        def skip(row: pa.csv.InvalidRow) -> str:
            if row.text.strip(self.delimiter + " \t") and not row.text.startswith("#"):
                self.malformed += len(row.text.splitlines())  # a stray quote joins many lines into one row
            return "skip"

        self.malformed = 0
        last = str(self._width - 1)  # a quote left open there takes in the rest of the file without an error
        types = {str(position): pa.string() for position in wanted} | {last: pa.string()}
        unclosed = UserError(f"{self.path} has a quote that is never closed, or a row of over 1 MB; correct that row")
        with open_bytes(self.path) as file:
            file.read(self._offset)
            try:
                table = pa.csv.read_csv(
                    file,
                    pa.csv.ReadOptions(column_names=[str(n) for n in range(self._width)], use_threads=False),
                    pa.csv.ParseOptions(delimiter=self.delimiter, newlines_in_values=True, invalid_row_handler=skip),
                    pa.csv.ConvertOptions(column_types=types, include_columns=list(types), check_utf8=False),
                )
            except pa.ArrowInvalid as error:
                if "straddling" in str(error):
                    raise unclosed from error
                if "Empty CSV" not in str(error):
                    raise
                table = pa.schema(types).empty_table()
        if pc.any(pc.match_substring_regex(table[last][-1:], r"\n$")).as_py():
            raise unclosed
        return table.select([str(position) for position in wanted])
