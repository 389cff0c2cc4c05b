"""Compares a model with a gateway's present one, on that site's stored windows and on the demo's known attacks.

`python -m edge_agent.control.trial BUNDLE BACKEND [STATE]` prints the outcome as JSON. Without STATE it only checks
that the model runs.
"""

import json
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np

from calibration.score import SUSPECT
from edge_agent.capture.files import stream_traffic
from edge_agent.control.decide import stored
from edge_agent.engine import Engine, Policy
from edge_agent.errors import UserError
from edge_agent.files import DEMO, PACKAGED_MODEL
from edge_agent.incidents.alerts import Origin
from edge_agent.inference.backends import load_detector
from edge_agent.inference.scorer import Detector
from edge_agent.offline import analysed, calibrated
from edge_agent.site.examples import fitted_heads
from edge_agent.site.folder import StateFolder

ATTACKED = frozenset({"192.168.77.50", "192.168.77.10"})  # the demo's scanner, and its flood's victim
TOLERANCE = 0.1  # of the normal windows, of which there are few, may turn suspect; and one always may


class Record(NamedTuple):
    attacks_found: int
    false_incidents: int
    suspects: int  # among the site's normal windows


def record_of(detector: Detector, windows: np.ndarray) -> Record:
    engine = Engine(detector, Policy(Origin("trial")), calibrated(detector, stream_traffic(DEMO / "normal.pcap.gz")))
    events = (event for step in analysed(engine, stream_traffic(DEMO / "attacks.pcap.gz")) for event in step.events)
    subjects = {each["incident"]["id"]: each["incident"]["subject"]["address"] for each in events if "incident" in each}
    false_incidents = sum(subject not in ATTACKED for subject in subjects.values())
    return Record(len(ATTACKED.intersection(subjects.values())), false_incidents, _suspects(detector, windows))


def _suspects(detector: Detector, windows: np.ndarray) -> int:
    """Of every second window, with heads that were fitted on the others."""
    layout, held_out = detector.layout, windows[1::2]
    if not len(held_out):
        return 0
    padding = max(layout.steps - held_out.shape[1], 0)  # they may have been drawn for another model
    held_out = np.pad(held_out, ((0, 0), (padding, 0), (0, 0)))[:, -layout.steps :]
    place = np.arange(len(held_out)), np.full(len(held_out), layout.steps - 1)
    scores = detector.scores(held_out, place, fitted_heads(detector, windows[::2]))[1]
    return int(np.sum(~(scores <= SUSPECT)))  # which counts a score that is not a number


def compare(candidate: Detector, state: StateFolder, backend: str) -> list[str]:
    """The checks in words. Raises UserError if the candidate fails one."""
    try:
        present = load_detector(state.model_folder(), backend)
    except UserError:  # then the agent is using this one
        present = load_detector(PACKAGED_MODEL, backend)
    profile = stored(state).profile
    windows = profile.site.windows if profile else np.zeros((0, 1, 1), np.float32)
    old, new = record_of(present, windows), record_of(candidate, windows)
    checks = {
        f"finds {new.attacks_found} of {len(ATTACKED)} known attacks (now {old.attacks_found})": (
            new.attacks_found >= old.attacks_found
        ),
        f"opens {new.false_incidents} false incidents beside them (now {old.false_incidents})": (
            new.false_incidents <= old.false_incidents
        ),
        f"suspects {new.suspects} of {len(windows) // 2} normal windows (now {old.suspects})": (
            new.suspects <= old.suspects + max(TOLERANCE * len(windows) / 2, 1)
        ),
    }
    if faults := [words for words, is_passed in checks.items() if not is_passed]:
        raise UserError(f"the model is worse here, as it {' and '.join(faults)}; --force rolls it out all the same")
    return [*checks]


def main(bundle: str, backend: str, state: str = "") -> None:
    try:
        candidate = load_detector(Path(bundle), backend)
        print(json.dumps({"checks": compare(candidate, StateFolder(Path(state)), backend) if state else []}))
    except UserError as error:
        print(json.dumps({"error": str(error)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
