"""A gateway's results, for a terminal or a spreadsheet. They come from the network, so each cell is made safe."""

import csv
import re
from collections.abc import Iterator, Sequence
from typing import Any, TextIO

from edge_agent.text import printable

Row = dict[str, Any]

DEVICES = ("address", "name", "vendor", "mac", "role", "state", "offers", "first_seen", "last_seen")
INCIDENTS = ("id", "standing", "severity", "start", "kind", "summary")
HABITS = ("standing", "direction", "peer", "service", "flows", "incident", "operation")
HISTORY = ("time", "src_ip", "dest_ip", "service", "flows", "packets", "bytes", "incident")
MUTES = ("number", "rule", "start", "end", "is_active", "operator", "reason")
AUDIT = ("number", "time", "operator", "action", "details")
_WIDEST = 48
_EVE_TIME = re.compile(r"(\d{4}-\d\d-\d\d)T(\d\d:\d\d:\d\d)\.\d{6}\+0000")


def incident_row(alert: Row) -> Row:
    incident = {key: alert["incident"].get(key) for key in ("id", "standing", "kind", "start", "end", "flows", "score")}
    return incident | {"severity": alert["alert"]["severity"], "summary": alert["alert"]["signature"]}


def incident_lines(alert: Row) -> Iterator[str]:
    incident = alert["incident"]
    yield from fact_lines(incident_row(alert) | {"subject": incident["subject"]["address"]})
    yield from fact_lines({"accepted": incident["accepted"]} if "accepted" in incident else {})
    reasons = [reason["text"] for reason in incident["reasons"]]
    for title, items in (("reasons", reasons), ("accepting allows", incident["behaviours"])):
        yield from (f"{'' if number else title:18} {printable(item)}" for number, item in enumerate(items))


def fact_lines(facts: Row) -> Iterator[str]:
    return (f"{printable(name).replace('_', ' '):18} {_shown(value)}" for name, value in facts.items() if _text(value))


def table_lines(rows: Sequence[Row], columns: Sequence[str]) -> Iterator[str]:
    """Without the columns that are empty. The last one is never cut."""
    columns = [name for name in columns if any(_text(row.get(name)) for row in rows)]
    cells = [[name.upper().replace("_", " ") for name in columns]]
    cells += [[_shown(row.get(name), 1000 if name == columns[-1] else _WIDEST) for name in columns] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ("  ".join(map(str.ljust, line, widths, strict=False)).rstrip() for line in cells if line)


def write_csv(rows: Sequence[Row], out: TextIO) -> None:
    columns = [*dict.fromkeys(name for row in rows for name in row)]
    writer = csv.writer(out, lineterminator="\n")
    for line in ([columns] if columns else []) + [[row.get(name) for name in columns] for row in rows]:
        cells = (printable(_text(value), 10_000) for value in line)
        # A spreadsheet runs what starts like a formula, and in some countries starts a cell at each semicolon.
        writer.writerow(re.sub(r"""(^|;)(?=[\s"]*[=+\-@])""", r"\1'", cell) for cell in cells)


def _shown(value: object, limit: int = 1000) -> str:
    return printable(_EVE_TIME.sub(r"\1 \2Z", _text(value)), limit)


def _text(value: object) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name} {each}" for name, each in value.items())
    if isinstance(value, bool):
        return "yes" if value else "no"
    return ", ".join(map(str, value)) if isinstance(value, list) else "" if value is None else str(value)
