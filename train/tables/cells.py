"""Columns of text to numbers. A cell that can't be read becomes NaN, for the caller to count."""

import logging
import re
import socket
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from edge_agent.errors import UserError
from edge_agent.flows.record import ARP, ICMPV6, PROTOCOL_NUMBERS, UNKNOWN_PROTOCOL, pack_addresses

log = logging.getLogger(__name__)

BLANKS = ["", "-", "(empty)", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "null", "NULL", "None"]
_GAPS = "' \u00a0\u202f"  # between thousands
_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
_PROTOCOLS = PROTOCOL_NUMBERS | {
    "ICMP6": ICMPV6, "ICMPV6": ICMPV6, "UNKNOWN_TRANSPORT": UNKNOWN_PROTOCOL, "2054": ARP,  # its EtherType
    "RTP": PROTOCOL_NUMBERS["UDP"], "RTCP": PROTOCOL_NUMBERS["UDP"], "UDT": PROTOCOL_NUMBERS["UDP"],  # Argus's guesses
}  # fmt: skip


def is_blank(cells: pa.Array) -> np.ndarray:
    return pc.is_in(cells, pa.array(BLANKS)).to_numpy(zero_copy_only=False)


def distinct(cells: pa.Array) -> tuple[list[str], np.ndarray]:
    """The different texts, and each row's index among them."""
    encoded = cells.cast(pa.binary()).dictionary_encode()
    return [text.decode(errors="replace") for text in encoded.dictionary.to_pylist()], encoded.indices.to_numpy()


def convert(cells: pa.Array, parse: Callable[[str], Any], dtype: Any = float) -> np.ndarray:
    """`parse` of every cell, called once for each different text."""
    texts, index = distinct(cells)
    return np.array([parse(text) for text in texts], dtype)[index]


def decimal_mark(columns: Iterable[pa.Array], delimiter: str) -> str:
    """The mark that the numbers prove: 0,5 and 1,2345 do, while 1,234 could be either."""
    cells = pa.chunked_array([column[:: len(column) // 5000 + 1] for column in columns], pa.string())
    proofs = {
        mark: len(cells.filter(pc.match_substring_regex(cells, pattern)))
        for mark, other in (".,", ",.")
        for pattern in [
            rf"^[-+]?([\d{other}{_GAPS}]*[{mark}](\d\d?|\d{{4,}})|(0|\d[\d{other}]{{3,}})[{mark}]\d+)([eE].*)?$"
        ]
    }
    if any(proofs.values()):
        return max(proofs, key=proofs.__getitem__)
    marks = "," if delimiter == "," else ".,"
    unclear = cells.filter(pc.match_substring_regex(cells, rf"^\d{{1,3}}[{marks}]\d{{3}}$"))
    if len(unclear):
        raise UserError(f"{unclear[0].as_py()!r} could be a fraction or thousands; set decimal to '.' or ','")
    return "."


def numbers(cells: pa.Array, decimal: str = ".") -> np.ndarray:
    if decimal == ".":
        try:
            return cells.cast(pa.float64()).to_numpy(zero_copy_only=False, writable=True)
        except pa.ArrowInvalid:
            pass
    separator = f"[,{_GAPS}]" if decimal == "." else f"[.{_GAPS}]"
    grouped = pc.match_substring_regex(cells, rf"^[-+]?[1-9]\d{{0,2}}({separator}\d{{3}})+([{decimal}]\d*)?$")
    if pc.any(grouped).as_py():
        cells = pc.if_else(grouped, pc.replace_substring_regex(cells, separator, ""), cells)
    cells = pc.replace_substring(cells, decimal, ".")
    readable = pc.if_else(pc.match_substring_regex(cells, _NUMBER), cells, None)
    return readable.cast(pa.float64()).to_numpy(zero_copy_only=False, writable=True)


def is_rounded(cells: pa.Array) -> np.ndarray:
    """Epoch times as a spreadsheet shows them in a narrow column, such as 1.75E+09."""
    return pc.match_substring_regex(cells, r"^\d([.,]\d{1,5})?E\+(09|1\d)$").to_numpy(zero_copy_only=False)


def without_fraction(text: str) -> str:
    """A program that holds every number as a float writes 6 as 6.0. But 40.000 may be thousands, so it stays."""
    return re.sub(r"^(\d+)[.,](?:00?|0{4,})$|^([01])[.,]000$", r"\1\2", text)


def is_attack(labels: pa.Array, normal_labels: Iterable[str]) -> np.ndarray:
    """For the studies' tables of features, in which every class but the normal one is an outlier."""
    normal, (texts, index) = {label.casefold() for label in normal_labels}, distinct(labels)
    others = [text for text in texts if without_fraction(text).casefold() not in normal]
    log.info("these labels count as attacks: %s", ", ".join(repr(text[:30]) for text in sorted(others)[:50]))
    return np.isin(texts, others)[index]


def named_port(text: str) -> float:
    """A port in hexadecimal or as a service name, as Argus writes some."""
    try:
        return int(text, 16) if text.lower().startswith("0x") else socket.getservbyname(text.lower())
    except ValueError, OSError:
        return np.nan


def protocol(text: str) -> float:
    name = f"{float(text):g}" if re.fullmatch(_NUMBER, text) else without_fraction(text).upper()
    if text in BLANKS or name == "0":  # CICFlowMeter's 0 is anything but TCP and UDP
        return UNKNOWN_PROTOCOL
    if name in _PROTOCOLS:
        return _PROTOCOLS[name]
    return int(name) if re.fullmatch(r"[0-9]{1,3}", name) and int(name) < ARP else np.nan


def address(text: str) -> tuple[int, int, bool]:
    """The high half, the low half, and whether the text was an address or blank."""
    try:
        high, low = (0, 0) if text in BLANKS else pack_addresses([text])[0]
    except OSError, ValueError:
        return 0, 0, False
    return high, low, True


def mac(text: str) -> float:
    digits = re.sub(r"[:.-]", "", text)
    return int(digits, 16) if re.fullmatch(r"[0-9a-fA-F]{12}", digits) else 0 if text in BLANKS else np.nan
