"""Truth files: CSV rules that say which flows of a capture are attacks. docs/evaluation.md has the format."""

import logging
from ipaddress import ip_network
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from edge_agent.errors import UserError
from edge_agent.flows.record import is_in_network
from train.tables import cells
from train.tables.files import TableFile
from train.tables.times import parse_times

log = logging.getLogger(__name__)

IGNORE = "ignore"  # neither attack nor normal
COLUMNS = ["attack", "start", "end", "proto", "addr_a", "port_a", "addr_b", "port_b"]
_FIRST_WEEK = 7 * 86_400
_SPECIAL_NAMES = {IGNORE: IGNORE, "normal": "", "benign": ""}

Rule = dict[str, Any]


def truth_of(capture: Path) -> Path:
    """Where a capture's truth file is, if it has one."""
    return capture.with_name(capture.name.split(".")[0] + ".truth.csv")


def labels_of(flows: np.ndarray, truth_path: Path) -> np.ndarray:
    """Each FLOW's attack name, which may be IGNORE, or "" if it's normal. The first rule that matches counts."""
    names, chosen = [""], np.zeros(len(flows), np.intp)
    try:
        for rule in _rules(TableFile(truth_path)):
            _check_reach(rule, flows, truth_path)
            chosen[(chosen == 0) & _matches(flows, rule)] = len(names)
            name: str = rule["attack"]
            names.append(_SPECIAL_NAMES.get(name.casefold(), name))
    except ValueError as error:
        raise UserError(f"can't use {truth_path}: {error}; docs/evaluation.md describes truth files") from error
    for name in sorted(set(names) - {names[number] for number in np.unique(chosen)} - {"", IGNORE}):
        log.warning("%s: no flow is %r; check its addresses, and that its times are UTC", truth_path, name)
    return np.array(names)[chosen]


def _rules(file: TableFile) -> list[Rule]:
    positions = {name: position for name in COLUMNS if (position := file.find(name)) is not None}
    if missing := [name for name in COLUMNS if name not in positions]:
        raise ValueError(f"its header lacks {', '.join(missing)}")
    table = file.read(positions)
    if file.malformed:  # leaving a rule out would turn its attack into normal traffic
        raise ValueError(f"{file.malformed} of its rows don't have {len(file.names)} fields")
    columns: dict[str, Any] = {name: column.to_pylist() for name, column in table.items()}
    if "" in columns["attack"]:
        raise ValueError(f"rule {columns['attack'].index('') + 1} has no name under attack")
    columns["start"], columns["end"] = np.split(_times(pa.concat_arrays([table["start"], table["end"]]), file), 2)
    if (is_backward := columns["start"] > columns["end"]).any():
        raise ValueError(f"rule {is_backward.argmax() + 1} ends before it starts")
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _times(texts: pa.Array, file: TableFile) -> np.ndarray:
    """Epoch seconds, or NaN for an empty cell."""
    advice = "write times as epoch seconds, or like 2027-01-31 09:30:00"
    is_given = ~cells.is_blank(texts)
    if (is_rounded := cells.is_rounded(texts)).any():
        raise ValueError(f"{texts[is_rounded.argmax()].as_py()!r} has lost digits in a spreadsheet, so {advice}")
    try:
        times = cells.numbers(texts, cells.decimal_mark([texts], file.delimiter))
        if (is_date := is_given & np.isnan(times)).any():
            times[is_date] = parse_times(texts.filter(is_date))
    except UserError as error:
        raise ValueError(f"{str(error).partition('; ')[0]}, so {advice}") from error
    if (is_unread := is_given & np.isnan(times)).any():
        raise ValueError(f"{texts[is_unread.argmax()].as_py()!r} is no time, so {advice}")
    return times


def _check_reach(rule: Rule, flows: np.ndarray, truth_path: Path) -> None:
    times = [rule[name] for name in ("start", "end") if not np.isnan(rule[name])]
    if times and 0 < max(times) < _FIRST_WEEK and flows["start"].min(initial=np.inf) > 100 * _FIRST_WEEK:
        raise ValueError(f"{max(times):g} is a spreadsheet's day or a time since the start, so write epoch seconds")
    if not times and not any(rule[name] for name in COLUMNS[3:]) and rule["attack"].casefold() not in _SPECIAL_NAMES:
        log.warning(
            "%s: %r has no condition, so it takes all flows that no earlier row did", truth_path, rule["attack"]
        )


def _matches(flows: np.ndarray, rule: Rule) -> np.ndarray:
    matches = ~(flows["end"] < rule["start"]) & ~(flows["start"] > rule["end"])  # NaN rules nothing out
    if rule["proto"]:
        if np.isnan(proto := cells.protocol(rule["proto"])):
            raise ValueError(f"{rule['proto']!r} is no protocol")
        matches &= flows["proto"] == proto
    a, b = ((rule[f"addr_{side}"], rule[f"port_{side}"]) for side in "ab")
    forward = _is_at(flows, "src", *a) & _is_at(flows, "dest", *b)
    return matches & (forward | (_is_at(flows, "src", *b) & _is_at(flows, "dest", *a)))


def _is_at(flows: np.ndarray, end: str, address: str, port: str) -> np.ndarray:
    if port and not ((port := cells.without_fraction(port)).isdecimal() and int(port) < 2**16):
        raise ValueError(f"{port!r} is no port, so write it in digits alone, up to 65535")
    matches = flows[f"{end}_port"] == int(port) if port else np.ones(len(flows), bool)
    return matches & is_in_network(flows, end, ip_network(address)) if address else matches
