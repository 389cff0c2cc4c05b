"""Labelled tables as features: any numeric table, and the five data sets of the supervised study."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa

from edge_agent.errors import UserError
from train.tables import cells as parse
from train.tables import read_table
from train.tables.files import TableFile, open_bytes, reading
from train.tables.mapping import NORMAL_LABELS

log = logging.getLogger(__name__)

Kind = Literal["nsl-kdd", "ton-iot", "unsw-nb15", "ds2os", "iot-23"]

# The label, the class, and the columns that tell when and where a row was recorded rather than what it did.
LAYOUTS: dict[Kind, tuple[str, str, str]] = {
    "nsl-kdd": ("class", "class", "difficulty"),
    "ton-iot": ("label", "type", "ts src_ip dst_ip src_port dns_query http_uri http_user_agent ssl_subject ssl_issuer"),
    "unsw-nb15": ("label", "attack_cat", "id stcpb dtcpb sttl dttl ct_state_ttl"),
    "ds2os": (
        "normality",
        "normality",
        "timestamp sourceID sourceAddress destinationServiceAddress accessedNodeAddress",
    ),
    "iot-23": ("class", "class", "start src_lo dest_lo src_port"),
}
_NSL_KDD = (
    "duration protocol_type service flag src_bytes dst_bytes land wrong_fragment urgent hot num_failed_logins "
    "logged_in num_compromised root_shell su_attempted num_root num_file_creations num_shells num_access_files "
    "num_outbound_cmds is_host_login is_guest_login count srv_count serror_rate srv_serror_rate rerror_rate "
    "srv_rerror_rate same_srv_rate diff_srv_rate srv_diff_host_rate dst_host_count dst_host_srv_count "
    "dst_host_same_srv_rate dst_host_diff_srv_rate dst_host_same_src_port_rate dst_host_srv_diff_host_rate "
    "dst_host_serror_rate dst_host_srv_serror_rate dst_host_rerror_rate dst_host_srv_rerror_rate class difficulty"
)


@dataclass(frozen=True)
class Dataset:
    features: pd.DataFrame  # numbers, and text for categories
    attack: np.ndarray
    classes: np.ndarray
    rows_read: int


def _read_columns(path: Path, texts: Sequence[str], decimal: str | None = None) -> pd.DataFrame:
    """Every column: as numbers, NaN where a cell is none, if most cells are numbers and it isn't among `texts`."""
    table = TableFile(path)
    if absent := [name for name in texts if table.find(name) is None]:
        raise UserError(f"{path} has no column {absent[0]!r}; check the config against the table's header")
    positions = {name: place for place, name in enumerate(table.names) if name}  # a nameless one numbers the rows
    renamed = {table.find(name): name for name in texts}
    cells = table.read({renamed.get(place, name): place for name, place in positions.items()})
    if table.malformed:
        log.warning("%s: left out %d rows with the wrong number of fields", path, table.malformed)
    decimal = decimal or parse.decimal_mark(cells.values(), table.delimiter)
    columns = {}
    for name, column in cells.items():
        numbers = parse.numbers(column, decimal)
        numeric = name not in texts and 2 * np.isfinite(numbers).sum() > len(numbers)
        columns[name] = numbers if numeric else parse.convert(column, str, object)
    return pd.DataFrame(columns)


def _usable(path: Path, numbers: np.ndarray, labels: pa.Array) -> np.ndarray:
    usable = np.isfinite(numbers).all(axis=1) & ~parse.is_blank(labels)
    if not usable.any():
        raise UserError(f"{path} has no row with a label and all its numbers; fill or drop the empty columns")
    if not usable.all():
        log.warning("%s: left out %d of %d rows that lack a number or a label", path, (~usable).sum(), len(usable))
    return usable


def read_numeric(
    path: Path,
    label: str = "label",
    drop: Sequence[str] = (),
    normal_labels: Sequence[str] = NORMAL_LABELS,
    decimal: str | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """(rows, columns) of numbers, and which rows are outliers. An .npz file holds them as `X` and `y`."""
    if path.suffix.lower() == ".npz":
        with reading(path), np.load(path) as arrays:
            if not {"X", "y"} <= set(arrays) or arrays["X"].ndim != 2 or arrays["y"].size != len(arrays["X"]):
                raise UserError(f"{path} lacks a matrix X with one y for each row; save those two arrays")
            matrix, labels = arrays["X"].astype(float), pa.array(arrays["y"].ravel().astype(str))
    else:
        frame = _read_columns(path, [label, *drop], decimal)
        labels, frame = pa.array(frame[label].tolist(), pa.string()), frame.drop(columns=[label, *drop])
        if len(frame) and (words := list(frame.select_dtypes(exclude="number"))):
            raise UserError(f"{path}: column {words[0]!r} is not numeric; list it under drop")
        matrix = frame.to_numpy(float)
    if not matrix.shape[1]:
        raise UserError(f"{path} has no column but its label; give a table of numbers")
    usable = _usable(path, matrix, labels)
    return matrix[usable], parse.is_attack(labels, normal_labels)[usable]


def _read_nsl_kdd(path: Path) -> pd.DataFrame:
    with reading(path), open_bytes(path) as file:
        frame, names = pd.read_csv(file, header=None), _NSL_KDD.split()
    if frame.shape[1] != len(names):
        raise UserError(f"{path} has {frame.shape[1]} columns, not NSL-KDD's {len(names)}; give its .txt file")
    return frame.set_axis(names, axis=1)


def _read_iot23(path: Path) -> pd.DataFrame:
    table = read_table(path)
    flows = table.flows
    amounts = ("dest_port", "src_packets", "dest_packets", "src_bytes", "dest_bytes", "start", "src_port")
    return pd.DataFrame(
        {name: flows[name].astype(float) for name in amounts}
        | {name: flows[name].astype(str) for name in ("proto", "src_flags", "dest_flags", "src_lo", "dest_lo")}
        | {"duration": (flows["end"] - flows["start"]).round(6), "class": table.classes}
    )


def read_dataset(kind: Kind, paths: Sequence[Path], keep_leaks: bool = False) -> Dataset:
    """Without `keep_leaks`, leaking columns go first, and then the rows that repeat an earlier one."""
    label, attack_class, leaks = LAYOUTS[kind]
    readers = {"nsl-kdd": _read_nsl_kdd, "iot-23": _read_iot23}
    read = readers.get(kind, lambda path: _read_columns(path, [label, attack_class]))
    frame = pd.concat([read(path) for path in paths], ignore_index=True)
    labels = pa.array(frame[label].fillna("").astype(str).tolist(), pa.string())
    usable = _usable(paths[0], frame.select_dtypes("number").to_numpy(float), labels)
    attack, classes = parse.is_attack(labels, NORMAL_LABELS), frame[attack_class].to_numpy(str)
    features = frame.drop(columns=[label, attack_class])
    if not keep_leaks:
        leaking = {name.casefold() for name in leaks.split()}
        features = features.drop(columns=[name for name in features if name.casefold() in leaking])
        usable &= ~features.assign(_attack=attack).duplicated().to_numpy()
    log.info("%s: %d of %d rows and %d features are used", kind, usable.sum(), len(frame), features.shape[1])
    return Dataset(features[usable].reset_index(drop=True), attack[usable], classes[usable], len(frame))
