"""Any flow table to flow records and labels."""

import logging
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edge_agent.errors import UserError
from edge_agent.flows.record import ARP, FLOW, UNKNOWN_PROTOCOL
from train.tables import cells as parse
from train.tables.files import TableFile
from train.tables.formats import ETHERNET_HEADER, MAPPED, SIDES, Format, ip_header, transport_header
from train.tables.mapping import PER_SECOND, ColumnMapping, Conventions
from train.tables.recognise import recognise
from train.tables.rows import Rows

log = logging.getLogger(__name__)

NORMAL = "normal"
_CLASS_LENGTH = 60
_LONGEST_FLOW = 10 * 365 * 86_400


@dataclass(frozen=True)
class LabelledFlows:
    flows: np.ndarray  # FLOW, sorted by `emitted`
    attack: np.ndarray | None  # None if the table has no labels
    classes: np.ndarray  # "normal", or the attack's name in lower case; "" if the table has no labels
    rejected: dict[str, int]  # rows left out, by cause
    timed: bool  # False if the table has no times, and rows are numbered a second apart in file order


def read_table(path: Path, mapping: ColumnMapping | None = None) -> LabelledFlows:
    table = TableFile(Path(path))
    try:
        return _read(table, mapping or ColumnMapping())
    except UserError as error:
        raise error if str(path) in str(error) else UserError(f"{path}: {error}") from None


def _read(table: TableFile, mapping: ColumnMapping) -> LabelledFlows:
    form, positions = recognise(table, mapping)
    describes_another = form is not MAPPED and mapping.src_packets and mapping.src_bytes
    conventions = Conventions.model_validate(form.conventions | ({} if describes_another else mapping.conventions()))
    names = {role: table.names[position] for role, position in positions.items()}
    rows = Rows(table.read(positions), names, conventions, table.delimiter)
    if table.malformed:
        rows.rejected["the number of fields is not the header's"] = table.malformed
    if not rows.size:
        _report(table.path, rows)

    _read_ends(rows)
    _read_counts(rows)
    timed = _read_times(rows, form)
    form.finish(rows)
    _count_at_ip_layer(rows)
    attack, classes = _read_labels(rows)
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
    return LabelledFlows(flows, None if attack is None else attack[order], classes[order], rows.rejected, timed)


def _read_ends(rows: Rows) -> None:
    cells, values = rows.cells, rows.values
    proto = parse.convert(cells["proto"], parse.protocol) if "proto" in cells else np.full(rows.size, UNKNOWN_PROTOCOL)
    values["proto"] = rows.whole("proto", proto, ARP + 1, "an IP protocol or ARP")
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
    duration = rows.number("duration", blank=0) if form.name == "Zeek" else rows.amount("duration")
    duration /= PER_SECOND[rows.conventions.duration_unit]
    if "start" in rows.cells:
        start = rows.time("start", form.day_first)
        end = rows.time("end", form.day_first) if role == "end" and role in rows.cells else start + duration
    else:
        end = rows.time("end", form.day_first) if "end" in rows.cells else duration
        start = end - duration
    rows.reject(~((end >= start) & (end - start < _LONGEST_FLOW)), role, "gives no duration from 0 to 10 years")
    rows.values["start"], rows.values["end"] = start, end
    return "start" in rows.cells or "end" in rows.cells


def _count_at_ip_layer(rows: Rows) -> None:
    if rows.conventions.byte_layer == "ip":
        return
    per_packet = (
        ip_header(rows) + transport_header(rows) if rows.conventions.byte_layer == "payload" else -ETHERNET_HEADER
    )
    for side in SIDES:
        rows.values[f"{side}_bytes"] = (
            rows.values[f"{side}_bytes"] + per_packet * rows.values[f"{side}_packets"]
        ).clip(0)


def _read_labels(rows: Rows) -> tuple[np.ndarray | None, np.ndarray]:
    roles = [r for r in ("label", "attack_class") if r in rows.cells and not parse.is_blank(rows.cells[r]).all()]
    if not roles:
        return None, np.full(rows.size, "")
    normal = {label.casefold() for label in rows.conventions.normal_labels}
    labels = rows.cells[roles[0]]
    rows.reject(parse.is_blank(labels), roles[0], "is empty")
    attack = parse.is_attack(labels, normal)
    if attack[rows.usable].all() and rows.usable.any():
        log.warning("no row is labelled %s, so all count as attacks; normal_labels changes that", sorted(normal))

    def name(text: str) -> str:
        unnamed = text in parse.BLANKS or parse.without_fraction(text).casefold() in ("1", "true", "yes", *normal)
        return "attack" if unnamed else text.lower()[:_CLASS_LENGTH]

    return attack, np.where(attack, parse.convert(rows.cells[roles[-1]], name, str), NORMAL)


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
