"""Which habits become normal at a refit."""

from collections.abc import Set

import numpy as np

from edge_agent.features.activity import OBSERVATION
from edge_agent.features.keys import KeySet
from edge_agent.features.services import hashed
from edge_agent.flows.record import widened
from edge_agent.habits.baseline import is_sweep, watched
from edge_agent.habits.table import Habits, tally
from edge_agent.incidents.tracker import EXCUSED
from edge_agent.inventory.records import SILENT
from edge_agent.site.site import Site

_FLOWS_AT_ONCE = 1 << 14
_PASSING_SECONDS = 8 * 86400.0
_STRANGER_SECONDS = 86400.0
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
    for habits in (site.habits, site.operations):
        habits.forget(site.age, site.fitted_at or 0.0)
    rows = site.habits.all  # a flood's forged sources never return, and its incident speaks for any that does
    is_passing = rows["from_outside"] & (rows["count"] == 0) & (rows["recent_count"] == 0)
    site.habits.keep(~is_passing | (rows["last"] > site.age - _STRANGER_SECONDS))
    rows = site.operations.all  # most topics and names that come only once end in an id
    is_passing = (rows["count"] == 1) & (rows["topic"] != 0) & ~rows["is_pinned"]
    site.operations.keep(~is_passing | (rows["last"] > site.age - _PASSING_SECONDS))


def site_from(normal: np.ndarray, age: float = 0.0) -> Site:
    """A calibrated site from a sample of measured flows, as checkpoints and profiles of format 1 hold."""
    site = Site(flows=len(normal), is_calibrated=True)
    seen, ages = identified(normal, site), watched(normal["flow"]["emitted"])
    site.age = site.fitted_at = max(age, float(ages[-1]))
    for start in range(0, len(seen), _FLOWS_AT_ONCE):
        tally(site.habits, seen[start:][:_FLOWS_AT_ONCE], ages[start:] + site.age - ages[-1])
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
