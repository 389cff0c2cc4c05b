"""Lines of delimited text as columns, with no Python object for a cell.

Kernels find the cells and read the numbers. Any other column is reduced to its distinct texts, which Python converts.
"""

import secrets
from collections.abc import Callable
from typing import Any

import numpy as np

from edge_agent.capture.octets import le64, u8
from edge_agent.compiled import inlined, kernel, mix, signed

UNSET = (b"", b"-", b"(empty)", b"null")
MAX_ROWS = 1 << 14
MAX_TEXT = 256  # bytes of a cell that count, so that what is remembered of cells stays small

_NEWLINE, _SPACE, _QUOTE, _HASH, _PLUS, _MINUS, _POINT, _ZERO, _E, _A, _Z = b'\n "#+-.0eAZ'
_UNSET_WORDS = tuple(int.from_bytes(text, "big") for text in UNSET)
_POWERS = 10.0 ** np.arange(23)  # the exact ones
_SEED = secrets.randbits(63)  # nobody can choose texts that collide


class Cells:
    """Up to MAX_ROWS rows from `at` on. The text ends in a newline. Comments and empty lines are no rows."""

    def __init__(self, text: bytes, at: int, separator: int, columns: dict[str, int], width: int) -> None:
        self._text, self._data = text, np.frombuffer(text, np.uint8)
        self._slots = {name: slot for slot, name in enumerate(columns)}
        slot_at = np.full(width, -1, np.int64)
        slot_at[list(columns.values())] = range(len(columns))
        self._spans = np.empty((len(columns), min(MAX_ROWS, len(text) // width + 1), 2), np.int32)
        self.end, self.count, self.misshapen = _split(self._data, at, separator, slot_at, self._spans)

    def __contains__(self, name: str) -> bool:
        return name in self._slots

    def cell(self, name: str, row: int) -> str:
        start, end = self._spans[self._slots[name], row]
        return self._text[start:end].decode(errors="replace")

    def numbers(self, name: str, is_whole: bool) -> np.ndarray:
        """NaN where a cell is unset or the column is absent, and infinity where a cell is no such number."""
        values = np.full(self.count, np.nan)
        if name in self:
            _numbers(self._data, self._spans[self._slots[name]], is_whole, values)
        return values

    def converted(self, name: str, convert: Callable[[str], Any], dtype: Any) -> np.ndarray:
        """`convert` is called once for each different text. It gets "" for an unset cell."""
        texts, index = self.distinct(name)
        return np.array([*map(convert, texts)], dtype).take(index, axis=0)

    def distinct(self, name: str) -> tuple[list[str], np.ndarray]:
        """The different texts, and each row's index among them."""
        index = np.zeros(self.count, np.intp)
        if name not in self:
            return [""], index
        firsts, table = np.empty((self.count, 2), np.int32), np.zeros(2 * MAX_ROWS, np.int32)
        count = _distinct(self._data, self._spans[self._slots[name]], _SEED, table, firsts, index)
        cells = [self._text[start:end] for start, end in firsts[:count].tolist()]
        return ["" if cell in UNSET else cell.decode(errors="replace") for cell in cells], index


@kernel
def _split(data: np.ndarray, at: int, separator: int, slot_at: np.ndarray, spans: np.ndarray) -> tuple[int, int, int]:
    """Returns where it stopped, the rows found, and the lines with the wrong number of cells."""
    rows = misshapen = 0
    while at < len(data) and rows < spans.shape[1]:
        is_comment = u8(data, at) == _HASH and not _A <= u8(data, at + 1) <= _Z  # a spreadsheet's #REF! is a cell
        column, filled, ends_line = 0, 0, False
        while not ends_line:
            start, end, at = _cell(data, at, separator)
            if column < len(slot_at) and slot_at[column] >= 0:
                spans[slot_at[column], rows, 0], spans[slot_at[column], rows, 1] = start, end
            column += 1
            filled = column if end > start else filled
            ends_line = u8(data, at) == _NEWLINE
            at += 1
        if filled and not is_comment:
            is_row = filled <= len(slot_at) <= column  # some programs end each row with a separator
            rows += is_row
            misshapen += not is_row
    return at, rows, misshapen


@inlined
def _cell(data: np.ndarray, at: int, separator: int) -> tuple[int, int, int]:
    """Its start and end without spaces and quotes, and the place of the separator or newline after it."""
    while u8(data, at) == _SPACE and separator != _SPACE:
        at += 1
    start, is_quoted = at, u8(data, at) == _QUOTE
    while u8(data, at) == _QUOTE:  # a quote within quotes is doubled
        at += 1
        while u8(data, at) != _QUOTE and u8(data, at) != _NEWLINE:
            at += 1
        at += u8(data, at) == _QUOTE
    while u8(data, at) != separator and u8(data, at) != _NEWLINE:
        at += 1
    end = at
    while end > start and u8(data, end - 1) == _SPACE:
        end -= 1
    if is_quoted and end - start >= 2 and u8(data, end - 1) == _QUOTE:
        return start + 1, end - 1, at
    return start, end, at


@kernel
def _numbers(data: np.ndarray, spans: np.ndarray, is_whole: bool, values: np.ndarray) -> None:
    for row in range(len(values)):
        start, end = signed(spans[row, 0]), signed(spans[row, 1])
        value = _number(data, start, end, is_whole)
        values[row] = np.nan if value == np.inf and _is_unset(data, start, end) else value


@inlined
def _number(data: np.ndarray, start: int, end: int, is_whole: bool) -> float:
    is_negative = start < end and u8(data, start) == _MINUS
    value, at = _digits(data, start + is_negative, end, 0.0)
    if at == start + is_negative:
        return np.inf
    places = 0
    if at < end and u8(data, at) == _POINT:
        point = at
        value, at = _digits(data, at + 1, end, value)
        places = at - point - 1
    if is_whole and (at < end or places == 3 or (places and value % 10.0**places)):  # 40.000 may be thousands
        return np.inf
    if at + 1 < end and u8(data, at) | 32 == _E:
        sign = u8(data, at + 1)
        exponent, at = _digits(data, at + 1 + (sign == _MINUS or sign == _PLUS), end, 0.0)
        places += signed(min(exponent, 999.0)) * (1 if sign == _MINUS else -1)
        if places < 0:  # a spreadsheet has rounded digits away, as in 1.75E+09
            return np.inf
    if at < end:
        return np.inf
    if places:
        value /= _POWERS[places] if places < len(_POWERS) else 10.0**places
    return -value if is_negative else value


@inlined
def _digits(data: np.ndarray, at: int, end: int, value: float) -> tuple[float, int]:
    """Appends the digits from `at` on to the value. Exact up to 2**53, which an epoch time in microseconds is under."""
    while at < end and 0 <= u8(data, at) - _ZERO <= 9:
        value = value * 10 + (u8(data, at) - _ZERO)
        at += 1
    return value, at


@inlined
def _is_unset(data: np.ndarray, start: int, end: int) -> bool:
    word = 0
    for at in range(start, min(end, start + 8)):
        word = word << 8 | u8(data, at)
    for unset in _UNSET_WORDS:  # noqa: SIM110  # Numba compiles no generators
        if word == unset:
            return True
    return False


@kernel
def _distinct(
    data: np.ndarray, spans: np.ndarray, seed: int, table: np.ndarray, firsts: np.ndarray, index: np.ndarray
) -> int:
    """`table` is open-addressed and at most half full. It holds 1 + a text's place in `firsts`."""
    count, mask = 0, len(table) - 1
    for row in range(len(index)):
        start = signed(spans[row, 0])
        end = min(signed(spans[row, 1]), start + MAX_TEXT)
        slot = _hash(data, start, end, seed) & mask
        while table[slot] and not _equals(data, start, end, firsts[table[slot] - 1]):
            slot = (slot + 1) & mask
        if not table[slot]:
            firsts[count, 0], firsts[count, 1] = start, end
            count += 1
            table[slot] = count
        index[row] = table[slot] - 1
    return count


@inlined
def _word(data: np.ndarray, at: int, end: int) -> int:
    """The next eight bytes, with zeros for those from `end` on."""
    if at + 8 <= len(data):
        return le64(data, at) & ((1 << 8 * (end - at)) - 1 if end - at < 8 else -1)
    word = 0
    for place in range(at, end):
        word |= u8(data, place) << 8 * (place - at)
    return word


@inlined
def _hash(data: np.ndarray, start: int, end: int, seed: int) -> int:
    seed += end - start
    for at in range(start, end, 8):
        seed = signed(mix(seed, _word(data, at, end)))
    return seed


@inlined
def _equals(data: np.ndarray, start: int, end: int, other: np.ndarray) -> bool:
    if end - start != other[1] - other[0]:
        return False
    for at in range(0, end - start, 8):  # Numba compiles no generators
        if _word(data, start + at, end) != _word(data, other[0] + at, signed(other[1])):
            return False
    return True
