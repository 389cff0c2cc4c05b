"""When a device is new, silent or back. Each is judged by its own rhythm."""

import numpy as np

from edge_agent.compiled import inlined
from edge_agent.inventory.records import BACK, GONE, NEW, PRESENT, SILENT, UNCONFIRMED
from edge_agent.rows import Table

_LONGEST_TICK = 30.0  # what a silence of the whole link counts for
_ROLL_CALL_SECONDS = 30.0
_OVERDUE = 3.0  # times its longest usual pause
_SHORTEST_SILENCE = 180.0
_SIGHTINGS = 3  # an address that nobody answers is a device once it has come back this often
_FEWEST_FOR_A_RHYTHM = 12


@inlined
def note(what: int, device: np.void, clock: np.void, changes: np.ndarray) -> None:
    if clock["changes"] < len(changes):
        change = changes[clock["changes"]]
        change["time"], change["what"] = clock["time"], what
        change["device"] = device
        clock["changes"] += 1


@inlined
def tick(now: float, clock: np.void, devices: Table, changes: np.ndarray) -> None:
    clock["link"] += min(abs(now - clock["time"]), _LONGEST_TICK)
    clock["time"] = now
    if clock["link"] >= clock["next_roll_call"]:
        clock["next_roll_call"] = clock["link"] + _ROLL_CALL_SECONDS
        for row in range(devices[1][0]):
            device = devices[0][row]
            if device["state"] == PRESENT and _is_overdue(device, clock):
                device["state"] = SILENT
                note(GONE, device, clock, changes)


@inlined
def _is_overdue(device: np.void, clock: np.void) -> bool:
    has_rhythm = device["sightings"] >= _FEWEST_FOR_A_RHYTHM
    has_rhythm &= device["last_seen"] - device["first_seen"] >= clock["settling"]
    return has_rhythm and clock["link"] - device["heard"] > max(_OVERDUE * device["pause"], _SHORTEST_SILENCE)


@inlined
def hear(device: np.void, is_proven: bool, clock: np.void, changes: np.ndarray) -> None:
    """`is_proven`: the packet can't have been forged blindly, as it was on the link or part of an exchange."""
    if device["sightings"] == 0:
        device["first_seen"], device["met"], device["heard"] = clock["time"], clock["link"], clock["link"]
    pause = clock["link"] - device["heard"]
    device["sightings"] += device["sightings"] == 0 or pause > 0
    device["last_seen"], device["heard"] = clock["time"], clock["link"]
    device["flows"] += np.uint64(1)
    if device["state"] == SILENT:
        device["pause"] = max(device["pause"], min(pause, device["odd_pause"]))
        device["state"], device["odd_pause"] = PRESENT, pause
        note(BACK, device, clock, changes)
        return
    device["pause"] = max(device["pause"], pause)
    is_regular = device["sightings"] >= _SIGHTINGS and clock["link"] - device["met"] >= _SHORTEST_SILENCE
    if device["state"] == UNCONFIRMED and ((is_proven and device["lo"] != 0) or is_regular):
        device["state"] = PRESENT
        note(NEW, device, clock, changes)
