"""Any flow table to flow records and labels."""

import logging
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from edge_agent.capture.containers import File, read_head, unzipped
from edge_agent.capture.zeek import AS_ZEEK_WRITES
from edge_agent.errors import UserError
from edge_agent.flows.record import FLOW, PROTOCOL_NAMES, UNKNOWN_PROTOCOL
from train.tables import cells as parse
from train.tables import labels
from train.tables.files import TableFile
from train.tables.formats import ETHERNET_HEADER, MAPPED, SIDES, Format, smallest_headers
from train.tables.labels import NORMAL, UNLABELLED, Labels, read_labels
from train.tables.mapping import PER_SECOND, ColumnMapping
from train.tables.recognise import recognise
from train.tables.rows import Rows
from train.tables.zeek import read_logs, suits_a_log

log = logging.getLogger(__name__)

_LONGEST_FLOW = 10 * 365 * 86_400


@dataclass(frozen=True)
class LabelledFlows:
    flows: np.ndarray  # FLOW, sorted by `emitted`
    attack: np.ndarray | None  # None if no flow is labelled
    classes: np.ndarray  # "normal", the attack's name in lower case, or "" for an unlabelled flow
    rejected: dict[str, int]  # rows left out, by cause
    timed: bool  # False if the table has no times, and rows are numbered a second apart in file order
    unknown_labels: dict[str, int] = field(default_factory=dict)  # the rows that each left unlabelled


def labelled_flows(flows: np.ndarray, found: Labels, rejected: dict[str, int], timed: bool = True) -> LabelledFlows:
    is_labelled = found.classes != UNLABELLED
    attack = is_labelled & (found.classes != NORMAL) if is_labelled.any() else None
    return LabelledFlows(flows, attack, found.classes, rejected, timed, found.unknown)


def head_of(file: File) -> bytes:
    with file.open() as (stream, head):
        return read_head(stream, head, 4096)


def read_table(path: Path, mapping: ColumnMapping | None = None) -> LabelledFlows:
    path, mapping = Path(path), mapping or ColumnMapping()
    logs = [file for file in unzipped([path]) if AS_ZEEK_WRITES.search(head_of(file))] if suits_a_log(mapping) else []
    try:
        return _read_logs(path, logs, mapping) if logs else _read(TableFile(path), mapping)
    except UserError as error:
        raise error if str(path) in str(error) else type(error)(f"{path}: {error}") from None


def _read_logs(path: Path, logs: list[File], mapping: ColumnMapping) -> LabelledFlows:
    if mapping.describes_a_table():
        log.warning("%s is a Zeek log, so it is read without the mapping", path)
        mapping = ColumnMapping()
    flows, columns, rejected = read_logs(logs, mapping)
    order = np.argsort(flows["end"], kind="stable")
    columns = {role: (texts, index[order]) for role, (texts, index) in columns.items()}
    return labelled_flows(flows.take(order), read_labels(columns, len(flows), mapping, path), rejected)


def _read(table: TableFile, mapping: ColumnMapping) -> LabelledFlows:
    form, positions = recognise(table, mapping)
    chosen = {} if form is not MAPPED and mapping.describes_a_table() else mapping.conventions()
    names = {role: table.names[position] for role, position in positions.items()}
    rows = Rows(table.read(positions), names, form.conventions, chosen, table.delimiter)
    if table.malformed:
        rows.rejected["the number of fields is not the header's"] = table.malformed
    if not rows.size:
        _report(table.path, rows)

    _read_ends(rows)
    _read_counts(rows)
    form.prepare(rows)
    timed = _read_times(rows, form)
    form.finish(rows)
    _count_at_ip_layer(rows)
    _report(table.path, rows)

    order = np.flatnonzero(rows.usable)
    values = rows.values
    if timed:
        order = order[np.argsort(values["end"][order], kind="stable")]
    flows = np.zeros(len(order), FLOW)
    for name in list(values):
        flows[name] = values.pop(name)[order]
    if not timed:
        # It is the ends that are numbered: that keeps both the file's order and each flow's duration.
        durations = flows["end"] - flows["start"]
        flows["end"] = np.ceil(durations.max()) + np.arange(len(flows))
        flows["start"] = flows["end"] - durations
        log.warning("%s has no times; its rows are numbered a second apart, so rates mean nothing", table.path)
    flows["emitted"] = flows["end"]
    log.info("%s: %d flows (%s table)", table.path, len(flows), form.name)
    columns = {role: parse.distinct(rows.cells[role].take(order)) for role in labels.COLUMNS if role in rows.cells}
    return labelled_flows(flows, read_labels(columns, len(flows), rows.conventions, table.path), rows.rejected, timed)


def _read_ends(rows: Rows) -> None:
    cells, values = rows.cells, rows.values
    proto = parse.convert(cells["proto"], parse.protocol) if "proto" in cells else np.full(rows.size, UNKNOWN_PROTOCOL)
    values["proto"] = rows.whole("proto", proto, len(PROTOCOL_NAMES), "an IP protocol or ARP")
    for side in SIDES:
        found = np.zeros(rows.size, [("hi", "u8"), ("lo", "u8"), ("valid", "?")])
        if f"{side}_ip" in cells:
            found = parse.convert(cells[f"{side}_ip"], parse.address, found.dtype)
            rows.reject(~found["valid"], f"{side}_ip", "is not an IP address")
        values[f"{side}_hi"], values[f"{side}_lo"] = found["hi"], found["lo"]
        values[f"{side}_port"] = rows.port(f"{side}_port")
        if (role := f"{side}_mac") in cells:
            values[role] = rows.whole(role, parse.convert(cells[role], parse.mac), 2**48, "a MAC address")
        if (role := f"{side}_flags") in cells:
            values[role] = rows.whole(role, rows.number(role, blank=0), 256, "a byte")


def _read_counts(rows: Rows) -> None:
    def count(role: str, limit: int) -> np.ndarray:
        return rows.whole(role, rows.amount(role), limit, "a count")

    for unit, limit in (("packets", 2**32), ("bytes", 2**53)):
        source, destination, total = f"src_{unit}", f"dest_{unit}", f"total_{unit}"
        rows.values[source] = count(source, limit)
        if total in rows.cells and not (source in rows.cells and destination in rows.cells):
            rest = count(total, limit) - rows.values[source]
            rows.values[destination] = rows.whole(total, rest, limit, "at least the source's share")
        else:
            rows.values[destination] = count(destination, limit)


def _read_times(rows: Rows, form: Format) -> bool:
    """Whether the table has times. A duration is preferred to an end, which is often rounded to the second."""
    role = "duration" if "duration" in rows.cells else "end"
    # Zeek gives a one-packet flow no duration, and exports write that gap in many ways.
    is_zeeks = "orig" in rows.names.get("src_ip", "").lower() and form is not MAPPED
    duration = rows.number("duration", blank=0) if is_zeeks else rows.amount("duration")
    duration /= PER_SECOND[rows.conventions.duration_unit]
    clock = form.day_first, form.is_12_hour
    if "start" in rows.cells:
        start = rows.time("start", *clock)
        end = rows.time("end", *clock) if role == "end" and role in rows.cells else start + duration
    else:
        end = rows.time("end", *clock) if "end" in rows.cells else duration
        start = end - duration
    rows.reject(~((end >= start) & (end - start < _LONGEST_FLOW)), role, "gives no duration from 0 to 10 years")
    rows.values["start"], rows.values["end"] = start, end
    return "start" in rows.cells or "end" in rows.cells


def _count_at_ip_layer(rows: Rows) -> None:
    if rows.conventions.byte_layer == "ip":
        return
    per_packet = smallest_headers(rows) if rows.conventions.byte_layer == "payload" else -ETHERNET_HEADER
    for side in SIDES:
        rows.values[f"{side}_bytes"] = (
            rows.values[f"{side}_bytes"] + per_packet * rows.values[f"{side}_packets"]
        ).clip(0)


def _report(path: Path, rows: Rows) -> None:
    """Logs the rejected rows. If they are most of the table, it is being misread, and that is an error."""
    described = {
        cause: f"{cause!r}" + (f", such as {rows.examples[cause]!r}" if cause in rows.examples else "")
        for cause in rows.rejected
    }
    lost, kept = sum(rows.rejected.values()), int(rows.usable.sum())
    if lost > kept:
        commonest = described[max(described, key=rows.rejected.__getitem__)]
        raise UserError(
            f"{lost} of {lost + kept} rows can't be used, mostly as {commonest}; correct the table or [columns]"
        )
    if not kept:
        raise UserError("a header but no rows; give a table with flows in it")
    for cause, count in rows.rejected.items():
        log.warning("%s: left out %d of %d rows: %s", path, count, lost + kept, described[cause])
