"""Which habits become normal at a refit."""

from collections.abc import Mapping, Set

import numpy as np

from edge_agent.features.activity import OBSERVATION
from edge_agent.features.keys import KeySet, firsts
from edge_agent.features.services import hashed
from edge_agent.flows.record import widened
from edge_agent.habits.baseline import is_sweep, watched
from edge_agent.habits.table import Habits, tally
from edge_agent.incidents.incident import Incident
from edge_agent.incidents.kinds import DISTRIBUTED_FLOOD
from edge_agent.incidents.tracker import EXCUSED
from edge_agent.inventory.records import SILENT
from edge_agent.pieces import FLOWS_AT_ONCE
from edge_agent.site.site import Site

_LONGEST_QUARANTINE = 86400.0


def quarantine(age: float) -> float:
    """How long a new habit is watched before it is learned. An attack's first steps often pass unnoticed."""
    return min(age / 8, _LONGEST_QUARANTINE)


def learn(
    habits: Habits, refused: Set[int], waiting: Set[int], newest: float, is_hostile: np.ndarray | bool = False
) -> None:
    """Merges what is neither in one of these cases nor new since the age `newest`.

    Accepted and muted traffic is never learned, as that would widen the ranges that other traffic is held to.
    """
    rows = habits.all
    is_refused = np.isin(rows["case"], np.array([EXCUSED, *refused], np.uint64)) | is_hostile
    is_waiting = np.isin(rows["case"], np.array([*waiting], np.uint64)) | (
        (rows["count"] == 0) & (rows["first"] > newest)
    )
    habits.learn((rows["recent_count"] > 0) & ~is_refused & ~is_waiting, is_refused)


def looks_hostile(habits: Habits) -> np.ndarray:
    """For traffic that hasn't been judged, in which a sweep or a crowd has to be known by its looks."""
    found = is_sweep(habits.all["recent_high"], habits.all)
    return found & (not found.all())


def forget(site: Site) -> None:
    ages = site.age, site.fitted_at or 0.0
    site.habits.forget(*ages, is_open_ended=site.habits.all["from_outside"])
    site.operations.forget(*ages, is_open_ended=site.operations.all["topic"] != 0)  # many end in an id


def in_floods(cases: np.ndarray, incidents: Mapping[int, Incident]) -> np.ndarray:
    """Which flows are part of a reported flood from many sources. Its incident speaks for any of them that returns."""
    present = filter(None, map(incidents.get, cases[firsts(cases)].tolist()))
    floods = [each.id for each in present if each.is_reported and each.kind is DISTRIBUTED_FLOOD]
    return np.isin(cases, np.array(floods, np.uint64))


def site_from(normal: np.ndarray, age: float = 0.0) -> Site:
    """A calibrated site from a sample of measured flows, as checkpoints and profiles of format 1 hold."""
    site = Site(flows=len(normal), is_calibrated=True)
    seen, ages = identified(normal, site), watched(normal["flow"]["emitted"])
    site.age = site.fitted_at = max(age, float(ages[-1]))
    for start in range(0, len(seen), FLOWS_AT_ONCE):
        tally(site.habits, seen[start:][:FLOWS_AT_ONCE], ages[start:] + site.age - ages[-1])
    learn(site.habits, set(), set(), np.inf)
    site.habits.all["is_pinned"] = True
    return site


def identified(measured: np.ndarray, site: Site) -> np.ndarray:
    """Stored flows as OBSERVATIONs."""
    seen = widened(measured, OBSERVATION)
    site.inventory.identify(seen)
    site.inventory.take_changes()
    return seen


def vacancies(site: Site) -> KeySet:
    devices, habits = site.inventory.devices.all, site.habits.all
    silent = devices["key"][devices["state"] == SILENT]
    rows = np.flatnonzero(np.isin(habits["source"], silent) & (habits["count"] > 0)) if len(silent) else slice(0)
    return KeySet(hashed(habits["peer"][rows], habits["service"][rows]))
