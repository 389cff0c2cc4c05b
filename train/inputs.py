"""The files and folders that a user names, as normal flows."""

import logging
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from edge_agent.capture.files import read_flows
from edge_agent.capture.pcap import MAGIC_NUMBERS
from edge_agent.errors import UserError
from edge_agent.flows.record import joined
from train.tables import ColumnMapping, read_table
from train.tables.files import open_bytes, reading

log = logging.getLogger(__name__)


def read_inputs(paths: Iterable[Path], columns: ColumnMapping | None = None) -> dict[Path, np.ndarray]:
    """Each file's normal flows. Folders are searched to any depth."""
    recordings = {}
    for path in dict.fromkeys(file for given in paths for file in _files(Path(given))):
        if len(flows := _normal_flows(path, columns)):
            recordings[path] = flows
        else:
            log.warning("%s has no normal flows", path)
    return recordings


def by_folder(recordings: dict[Path, np.ndarray]) -> list[list[np.ndarray]]:
    """Files in one folder count as one network."""
    folders = dict.fromkeys(path.parent for path in recordings)
    return [[flows for path, flows in recordings.items() if path.parent == folder] for folder in folders]


def _files(path: Path) -> list[Path]:
    if not path.exists():
        raise UserError(f"{path} doesn't exist; give a capture, a Zeek log, a flow table or a folder of them")
    if not path.is_dir():
        return [path]
    visible = (file for file in path.rglob("*") if not any(part[0] == "." for part in file.relative_to(path).parts))
    if files := sorted(file for file in visible if file.is_file() and file.suffix != ".md"):
        return files
    raise UserError(f"the folder {path} has no files; give one with captures, Zeek logs or flow tables")


def _normal_flows(path: Path, columns: ColumnMapping | None) -> np.ndarray:
    with reading(path), open_bytes(path) as file:
        head = file.read(4096)
    is_zeek = head.startswith((b"#sep", b"#fields"))
    is_labelled = any(line.startswith(b"#fields") and b"label" in line.lower() for line in head.splitlines())
    if head.startswith((*MAGIC_NUMBERS, b"{")) or (is_zeek and not is_labelled):
        return read_flows(path)
    table = read_table(path, columns)
    if table.attack is None or not table.attack.any():
        return read_flows(path) if is_zeek else table.flows  # the device's own reader, where labels don't matter
    log.info("%s: left out %d rows labelled as attacks", path, table.attack.sum())
    return joined([table.flows.compress(~table.attack)])
