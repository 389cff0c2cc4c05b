"""Labelled traffic, and its split into K calibration windows and the windows that are judged."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import PositiveInt

from edge_agent.errors import UserError
from edge_agent.features.activity import Activity
from edge_agent.flows.record import joined
from edge_agent.habits.baseline import watched
from edge_agent.site.site import MIN_FLOWS
from train.evaluation.truth import IGNORE, labels_of, truth_of
from train.inputs import read_inputs, read_labelled
from train.studies.config import Settings, Share
from train.studies.results import fingerprint
from train.tables import ColumnMapping
from train.tables.labels import NORMAL, UNLABELLED

log = logging.getLogger(__name__)

_VALIDATION_PARTS = 5  # the middle one validates
_ADDRESSES = ("src_hi", "src_lo", "dest_hi", "dest_lo", "src_mac", "dest_mac")


class Protocol(Settings):
    window: PositiveInt = 128  # flows
    windows: PositiveInt = 100  # K
    take: Literal["spread", "first"] = "spread"
    judge_on: Literal["test", "validation"] = "test"
    quantile: Share = 0.95  # of held-out calibration scores: the threshold


@dataclass(frozen=True)
class Recording:
    flows: np.ndarray  # FLOW
    labels: np.ndarray  # each flow's attack, "" or IGNORE
    name: str = ""


@dataclass(frozen=True)
class Traffic:
    tests: list[Recording]
    normal: np.ndarray | None = None  # FLOWs recorded apart; without them, calibration takes rows out of the tests

    def fingerprint(self) -> str:
        flows = [test.flows for test in self.tests] + ([] if self.normal is None else [self.normal])
        return fingerprint(*columns_of(flows), *(test.labels for test in self.tests))


@dataclass(frozen=True)
class Split:
    calibration: np.ndarray  # FLOWs, all normal
    tests: list[np.ndarray]  # the OBSERVATIONs to judge, by recording
    labels: np.ndarray  # of the tests' flows, end to end
    window_of: np.ndarray  # rises with the flows
    window: int
    names: list[str]  # of the tests
    seconds: float  # of the tests' traffic


def columns_of(recordings: Sequence[np.ndarray]) -> list[np.ndarray]:
    """For a fingerprint: the padding between a record's fields may hold anything."""
    return [flows[name] for flows in recordings for name in flows.dtype.names or ()]


def read_traffic(path: Path, columns: ColumnMapping | None = None, blank_addresses: bool = False) -> Traffic:
    """A labelled table, a capture beside its truth file, or a folder with normal.* and test-* files."""
    if path.is_dir():
        normal = read_inputs(sorted(path.glob("normal.*")), columns)
        tests = [test for test in sorted(path.glob("test-*")) if test != truth_of(test)]
        if not normal or not tests:
            raise UserError(f"{path} lacks a normal.* file or test-* files; docs/evaluation.md describes the folder")
        in_order = sorted(normal.values(), key=lambda flows: flows["emitted"][0])
        traffic = Traffic([_read_test(test, columns, may_be_clean=True) for test in tests], joined(in_order))
    else:
        traffic = Traffic([_read_test(path, columns, may_be_clean=False)])
    if blank_addresses:
        for flows in [test.flows for test in traffic.tests] + ([] if traffic.normal is None else [traffic.normal]):
            for name in _ADDRESSES:
                flows[name] = 0
    return traffic


def _read_test(path: Path, columns: ColumnMapping | None, may_be_clean: bool) -> Recording:
    """A truth file comes before the file's own labels. Flows that those leave unlabelled aren't judged."""
    table = read_labelled(path, columns)
    flows, classes, name = table.flows, table.classes, path.name.split(".")[0]
    if not len(flows):
        raise UserError(f"{path} has no flows; leave it out")
    if truth_of(path).exists():
        return Recording(flows, labels_of(flows, truth_of(path)), name)
    if table.attack is not None:
        labels = np.where(classes == UNLABELLED, IGNORE, np.where(classes == NORMAL, "", classes))
        return Recording(flows, labels, name)
    if table.unknown_labels:
        raise UserError(f"no label of {path} is known; list the normal ones as normal_labels under [columns]")
    if not may_be_clean:
        raise UserError(f"{path} has no labels; add a label column, or the truth file {truth_of(path).name}")
    return Recording(flows, np.full(len(flows), ""), name)


def split(traffic: Traffic, protocol: Protocol, seed: int) -> Split:
    """The same windows are for validation whatever the seed, so no choice made there has seen a test label."""
    size, random = protocol.window, np.random.default_rng(seed)
    counts = [-(-len(test.flows) // size) for test in traffic.tests]
    firsts = np.cumsum(counts) - counts
    windows = [first + np.arange(len(test.flows)) // size for first, test in zip(firsts, traffic.tests, strict=True)]
    window_of, labels = np.concatenate(windows), np.concatenate([test.labels for test in traffic.tests])
    if traffic.normal is None:
        is_normal, flows = labels == "", joined([test.flows for test in traffic.tests])
        normal_counts = np.bincount(window_of, is_normal)
        clean = np.flatnonzero(normal_counts == size)
        if len(clean) // 2 * size < 2 * MIN_FLOWS and not is_normal.all():
            log.info("too few windows hold only normal flows, so calibration takes the normal flows of mixed ones")
            onsets = window_of[~is_normal][np.unique(labels[~is_normal], return_index=True)[1]]
            clean = np.setdiff1d(np.flatnonzero(normal_counts), onsets)  # so that every attack is judged
        is_taken = np.isin(window_of, _taken(clean, min(protocol.windows, len(clean) // 2), protocol, random))
        is_validation = _middle_stretches(window_of, labels)[window_of]
        is_judged = ~is_taken & (is_validation == (protocol.judge_on == "validation"))
        calibration = _spliced(flows, is_taken).compress(is_normal[is_taken])
        tests = [Activity().observe(_spliced(flows, ~is_taken)).compress(is_judged[~is_taken])]
        seconds = _gaps(flows)[is_judged].sum()
        window_of, labels = window_of[is_judged], labels[is_judged]
    elif protocol.judge_on == "validation":
        raise UserError("a folder of captures has no validation windows; give one capture with its truth file")
    else:
        own = np.arange(len(traffic.normal)) // size
        taken = _taken(np.unique(own), min(protocol.windows, own[-1] + 1), protocol, random)
        calibration = _spliced(traffic.normal, np.isin(own, taken))
        tests = [Activity().observe(test.flows) for test in traffic.tests]
        seconds = sum(_gaps(test.flows).sum() for test in traffic.tests)
    if len(calibration) < 2 * MIN_FLOWS:
        raise UserError(
            f"calibration needs {2 * MIN_FLOWS} normal flows and its windows of {size} have {len(calibration)}; "
            "give more normal traffic, or change the number or size of the windows"
        )
    if (labels == IGNORE).all():
        raise UserError("no flow is left to judge; give more labelled traffic")
    names = [test.name for test in traffic.tests][: len(tests)]
    return Split(calibration, tests, labels, window_of, size, names, float(seconds))


def _middle_stretches(window_of: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Which windows are in the middle fifth of those without an attack, or in that of each attack that they hold."""
    is_middle, is_attack = np.ones(window_of[-1] + 1, bool), ~np.isin(labels, ["", IGNORE])
    groups = [np.unique(window_of[labels == name]) for name in np.unique(labels[is_attack])]
    for windows in [np.setdiff1d(window_of, window_of[is_attack]), *groups]:
        count = len(windows) // _VALIDATION_PARTS
        is_middle[np.delete(windows, np.arange(count) + (len(windows) - count) // 2)] = False
    return is_middle


def _gaps(flows: np.ndarray) -> np.ndarray:
    """The time before each flow, as the agent counts it."""
    return np.diff(watched(flows["emitted"]), prepend=0)


def _taken(windows: np.ndarray, count: int, protocol: Protocol, random: np.random.Generator) -> np.ndarray:
    if protocol.take == "first" or not count:
        return windows[:count]
    return np.array([random.choice(stretch) for stretch in np.array_split(windows, count)])


def _spliced(flows: np.ndarray, is_kept: np.ndarray) -> np.ndarray:
    """Cuts out the time of the other flows with them, so that rates stay as they were."""
    cut = np.cumsum(np.diff(flows["emitted"], prepend=flows["emitted"][0]) * ~is_kept)[is_kept]
    kept = flows.compress(is_kept)
    for name in ("start", "end", "emitted"):
        kept[name] -= cut
    return kept
