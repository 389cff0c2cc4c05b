"""Which format a header belongs to, and where each of its columns is."""

import logging
from collections.abc import Collection

from edge_agent.capture.refusals import NotTraffic
from edge_agent.errors import UserError
from train.tables.files import TableFile
from train.tables.formats import FORMATS, MAPPED, Format
from train.tables.mapping import ColumnMapping

log = logging.getLogger(__name__)


def _locate(table: TableFile, columns: dict[str, str]) -> dict[str, int]:
    found = {role: [table.find(name) for name in names.split("|")] for role, names in columns.items()}
    return {role: place for role, places in found.items() for place in reversed(places) if place is not None}


def _missing(form: Format, roles: Collection[str]) -> list[str]:
    return [need for need in form.required if not any(role in roles for role in need.split("|"))]


def _closest(table: TableFile) -> Format | None:
    """The format that lacks the fewest columns, if the header has most of them and one of its counts."""
    lacking = {}
    for number, form in enumerate(FORMATS):
        roles = _locate(table, form.columns)
        if roles.keys() & {"src_packets", "dest_packets", "total_packets"}:
            lacking[number] = len(_missing(form, roles)) / len(form.required)
    best = min(lacking, key=lacking.__getitem__, default=None)
    return FORMATS[best] if best is not None and lacking[best] < 0.5 else None


def _listing(table: TableFile) -> str:
    return ", ".join(repr(name[:30]) for name in table.names[:8]) + (", ..." if len(table.names) > 8 else "")


def recognise(table: TableFile, mapping: ColumnMapping) -> tuple[Format, dict[str, int]]:
    """The format, and the position of each role's column."""
    form, named = _closest(table), mapping.columns()
    mapped = {role: place for role, name in named.items() if (place := table.find(name)) is not None}
    absent = ", ".join(repr(name) for role, name in named.items() if role not in mapped)
    if not _missing(MAPPED, named):  # a mapping that describes a whole table
        if not absent:
            return MAPPED, mapped
        if form and not _missing(form, positions := _locate(table, form.columns)):
            log.warning("%s has no column %s, so it is read as %s, without the mapping", table.path, absent, form.name)
            return form, positions
    if absent:
        raise UserError(f"no column {absent}; correct [columns] to match the header: {_listing(table)}")
    if form is None:
        known = ", ".join(each.name for each in FORMATS)
        raise NotTraffic(
            f"the header ({_listing(table)}) is none of {known}; "
            "name its columns under [columns] in the config, at least src_packets and src_bytes"
        )
    positions = _locate(table, form.columns) | mapped
    if missing := _missing(form, positions):
        names = ", ".join(dict.fromkeys(repr(form.columns[need.split("|")[0]].split("|")[0]) for need in missing))
        raise UserError(f"this {form.name} table has no column {names}; export it too, or map it under [columns]")
    return form, positions
