"""Recorded traffic through the engine: to a calibrated site, or to events and scores."""

import tempfile
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from typing import BinaryIO

import numpy as np

from edge_agent.capture.files import Traffic
from edge_agent.engine import Engine, Policy, Step
from edge_agent.errors import UserError
from edge_agent.features.activity import flows_of
from edge_agent.flows.csv import SCORES_HEADER, score_rows
from edge_agent.flows.record import FLOW, joined
from edge_agent.incidents.alerts import Origin
from edge_agent.inference.scorer import Detector
from edge_agent.inventory.networks import Network
from edge_agent.pieces import pieces_of
from edge_agent.site.site import MIN_FLOWS, WINDOWS, Schedule, Site

Batches = Iterable[Traffic | np.ndarray]  # an array is flow records alone


def _steps(engine: Engine, batches: Batches) -> Iterator[tuple[Step, float]]:
    now = 0.0
    for batch in batches:
        flows, operations = batch if isinstance(batch, Traffic) else Traffic(batch)
        now = float(flows["emitted"][-1]) if len(flows) else now
        for piece in pieces_of(flows, now, operations):
            yield engine.step(*piece), piece.now


def analysed(engine: Engine, batches: Batches) -> Generator[Step]:
    now, damage = 0.0, None
    try:
        for step, now in _steps(engine, batches):  # noqa: B007 - the last `now` ends the incidents
            yield step
    except UserError as error:  # report what came before the damage first
        damage = error
    if not damage or engine.is_watching or engine.site.flows >= MIN_FLOWS:
        yield engine.finish(now)
    if damage:
        raise damage


def calibrated(
    detector: Detector,
    batches: Batches,
    windows: int = WINDOWS,
    is_vetted: bool = False,
    home: Sequence[Network] = (),
) -> Site:
    """A site whose habits are these flows. Unless they are vetted, blatant attacks that came and went are left out."""
    engine = Engine(detector, calibration_policy(Schedule(windows), is_vetted, home), Site())
    deque(_steps(engine, batches), 0)
    return engine.calibrate()


def attack_free(detector: Detector, batches: Batches) -> np.ndarray:
    """The OBSERVATIONs that a calibration would learn from."""
    engine = Engine(detector, calibration_policy(Schedule(), is_vetted=False), Site())
    steps = list(analysed(engine, batches))
    seen, cases = (joined([getattr(step, name) for step in steps]) for name in ("seen", "cases"))
    is_kept = ~np.isin(cases, np.array([incident.id for incident in engine.passing_attacks], np.uint64))
    return seen.compress(is_kept) if is_kept.sum() >= MIN_FLOWS else seen


def calibration_policy(schedule: Schedule, is_vetted: bool, home: Sequence[Network] = ()) -> Policy:
    return Policy(Origin("calibration"), schedule=schedule, home=home, trust="all" if is_vetted else "most")


def write_scores(steps: Iterable[Step], out: BinaryIO) -> Generator[Step]:
    """Passes the steps on, and writes a row for each flow at the end, when it's known which cases became incidents."""
    incidents, sizes = set(), []
    with tempfile.TemporaryFile() as spool:
        try:
            for step in steps:
                for column in (flows_of(step.seen), step.scores, step.cases):
                    spool.write(column.view(np.uint8).data)
                sizes.append(len(step.seen))
                incidents |= {int(alert["incident"]["id"], 16) for alert in step.events if "incident" in alert}
                yield step
        finally:
            spool.seek(0)
            out.write(SCORES_HEADER)
            reported = np.array([*incidents], np.uint64)
            for size in sizes:
                flows, scores, cases = (np.fromfile(spool, kind, size) for kind in (FLOW, np.float32, np.uint64))
                out.write(score_rows(flows, scores, cases * np.isin(cases, reported)))
