"""Zeek's logs, read by the device's own reader, with the label columns that data sets add to them."""

from collections.abc import Sequence

import numpy as np

from edge_agent.capture.containers import File
from edge_agent.capture.refusals import NothingToRead
from edge_agent.capture.zeek import ZeekReader
from edge_agent.errors import UserError
from edge_agent.flows.record import FLOW, joined
from train.tables import labels
from train.tables.mapping import ColumnMapping

_LABEL_KEYS = {"label", "attack_class", "normal_labels", "attack_labels"}


def suits_a_log(mapping: ColumnMapping) -> bool:
    """False if it amends more than labels. One that describes a whole table is meant for another file."""
    return mapping.describes_a_table() or mapping.model_dump(exclude_defaults=True).keys() <= _LABEL_KEYS


def read_logs(
    files: Sequence[File], mapping: ColumnMapping
) -> tuple[np.ndarray, dict[str, labels.Texts], dict[str, int]]:
    """The flows in the files' order, their label columns by role, and the rows left out by cause."""
    names = {role: spellings.split("|") for role, spellings in (labels.COLUMNS | mapping.columns()).items()}
    parts, lost, refusals = [np.zeros(0, FLOW)], 0, []
    numbers: dict[str, dict[str, int]] = {role: {} for role in names}  # of each different text
    indexes = {role: [np.zeros(0, int)] for role in names}
    for file in files:
        try:
            with file.open() as (stream, head):
                reader = ZeekReader(stream, file.name, head)
                for rows in reader.rows([name for spellings in names.values() for name in spellings]):
                    parts.append(rows.flows.compress(rows.is_whole))
                    for role, spellings in names.items():
                        texts, index = max(map(rows.cells.distinct, spellings), key=lambda found: any(found[0]))
                        known = [numbers[role].setdefault(text, len(numbers[role])) for text in texts]
                        indexes[role].append(np.array(known)[index[rows.is_whole]])
            lost += reader.damaged + reader.foreign
        except NothingToRead as refusal:
            refusals.append(refusal)
    if len(refusals) == len(files):
        raise refusals[0]
    columns = {role: ([*numbers[role]], np.concatenate(indexes[role])) for role in names if any(numbers[role])}
    if absent := [name for role, name in mapping.columns().items() if role not in columns]:
        raise UserError(f"no column {absent[0]!r} with labels in it; correct [columns] to match the log")
    return joined(parts), columns, {"damaged or not from a conn.log": lost} if lost else {}
