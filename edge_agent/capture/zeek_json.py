"""Zeek's JSON lines, bare or wrapped by a log shipper, as the delimited text that its other logs are."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from operator import itemgetter
from typing import Any, NamedTuple

import msgspec

from edge_agent.capture.conn import lacking, plain_name

MAX_WRAPPERS = 4
_LINE_KEYS = ("message", "_raw", "event", "original", "log")  # where shippers put a line that they didn't parse

_decode, _encode_lines = msgspec.json.Decoder().decode, msgspec.json.Encoder().encode_lines


class Converted(NamedTuple):
    rows: bytes  # the columns asked for, split by commas
    carried: list[bytes]  # lines of a log in text form that were wrapped one by one
    others: int  # lines that gave neither


def converted(lines: Sequence[bytes], columns: Sequence[str]) -> Converted:
    @cache
    def picker(keys: tuple[str, ...]) -> Callable[[dict[Any, Any]], Any] | None:
        spelled = {plain_name(key): key for key in reversed(keys)}
        return None if lacking(spelled) else itemgetter(*(spelled.get(plain_name(name)) for name in columns))

    def cells_in(value: Any, depth: int) -> Any:
        """A row's cells, or else a line of text, or else None."""
        if isinstance(value, str) and value.startswith("{"):
            value = _parsed(value)
        if not isinstance(value, dict) or depth > MAX_WRAPPERS:
            return None
        if isinstance(value.get("id"), dict):
            value |= {f"id.{key}": cell for key, cell in value.pop("id").items()}
        if pick := picker(tuple(value)):
            value[None] = None  # for the columns that it lacks
            return pick(value)
        inner = [cells_in(part, depth + 1) for part in value.values()]
        return next((found for found in inner if isinstance(found, tuple)), None) or _line_among(value, inner)

    found = [cells_in(_parsed(line), 0) for line in lines]
    rows = [cells for cells in found if isinstance(cells, tuple)]
    carried = [line.encode() for line in found if isinstance(line, str)] if len(rows) < len(found) else []
    text = _encode_lines(rows)[1:].replace(b"]\n[", b"\n").removesuffix(b"]\n") + b"\n"
    return Converted(text, carried, len(found) - len(rows) - len(carried))


def _parsed(text: bytes | str) -> Any:
    try:
        return _decode(text)
    except msgspec.DecodeError, RecursionError, UnicodeError:
        return None


def _line_among(wrapper: dict[str, Any], inner: Iterable[Any]) -> str | None:
    lines = (text for text in (*map(wrapper.get, _LINE_KEYS), *inner) if isinstance(text, str))
    return next((line for line in lines if line.startswith("#") or "\t" in line), None)
