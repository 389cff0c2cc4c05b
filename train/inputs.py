"""The files and folders that a user names, as flows with their labels, or as normal flows."""

import logging
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from edge_agent.capture.containers import files_in, unzipped
from edge_agent.capture.files import read_flows
from edge_agent.capture.inputs import is_capture
from edge_agent.capture.refusals import NothingToRead, NotTraffic
from edge_agent.errors import UserError
from edge_agent.flows.record import joined
from train.tables import ColumnMapping, LabelledFlows, read_table
from train.tables.labels import NORMAL, UNLABELLED, Labels, listing
from train.tables.reader import head_of, labelled_flows

log = logging.getLogger(__name__)


def read_inputs(paths: Iterable[Path], columns: ColumnMapping | None = None) -> dict[Path, np.ndarray]:
    """Each file's normal flows. Folders are searched to any depth."""
    named, recordings = [Path(path) for path in paths], {}
    files = dict.fromkeys(file for given in named for file in _files(given))
    passed_over = []
    for path in files:
        try:
            flows = _normal_flows(path, columns)
        except NotTraffic as error:
            if path in named and not isinstance(error, NothingToRead):
                raise
            passed_over.append(error)
            continue
        if len(flows):
            recordings[path] = flows
        else:
            log.warning("%s has no normal flows", path)
    if passed_over and len(passed_over) == len(files):
        raise passed_over[0]
    for refusal in passed_over:
        log.log(logging.INFO if isinstance(refusal, NothingToRead) else logging.WARNING, "passed over: %s", refusal)
    return recordings


def read_labelled(path: Path, columns: ColumnMapping | None = None) -> LabelledFlows:
    """A capture, a Zeek log or a flow table, with whatever labels it holds."""
    if not any(is_capture(head_of(file)) for file in unzipped([path])):
        return read_table(path, columns)
    flows = read_flows(path)
    return labelled_flows(flows, Labels(np.full(len(flows), UNLABELLED), {}), {})


def by_folder(recordings: dict[Path, np.ndarray]) -> list[list[np.ndarray]]:
    """Files in one folder count as one network."""
    folders = dict.fromkeys(path.parent for path in recordings)
    return [[flows for path, flows in recordings.items() if path.parent == folder] for folder in folders]


def _files(path: Path) -> list[Path]:
    if not path.exists():
        raise UserError(f"{path} doesn't exist; give a capture, a Zeek log, a flow table or a folder of them")
    if files := [file for file in files_in(path) if file == path or file.suffix != ".md"]:
        return files
    raise UserError(f"the folder {path} has no files; give one with captures, Zeek logs or flow tables")


def _normal_flows(path: Path, columns: ColumnMapping | None) -> np.ndarray:
    """Unlabelled flows serve only where no flow is labelled: beside labelled ones, they are those in doubt."""
    table = read_labelled(path, columns)
    if table.attack is None:
        if len(table.unknown_labels) > 1:
            labels = listing(table.unknown_labels)
            raise UserError(f"{path} has the labels {labels}; say which are normal with normal_labels under [columns]")
        return table.flows
    is_normal = table.classes == NORMAL
    if not is_normal.all():
        log.info("%s: left out %d rows that aren't labelled normal", path, (~is_normal).sum())
    return joined([table.flows.compress(is_normal)])
