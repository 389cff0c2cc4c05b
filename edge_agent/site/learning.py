"""Which habits become normal at a refit."""

from collections.abc import Set

import numpy as np

from edge_agent.features.activity import OBSERVATION
from edge_agent.features.keys import KeySet
from edge_agent.features.services import hashed
from edge_agent.flows.record import widened
from edge_agent.habits.baseline import is_sweep, watched
from edge_agent.habits.table import tally
from edge_agent.incidents.tracker import EXCUSED
from edge_agent.inventory.records import SILENT
from edge_agent.site.site import Site

_FLOWS_AT_ONCE = 1 << 14
_LONGEST_QUARANTINE = 86400.0


def quarantine(age: float) -> float:
    """How long a new habit is watched before it is learned. An attack's first steps often pass unnoticed."""
    return min(age / 8, _LONGEST_QUARANTINE)


def learn(site: Site, refused: Set[int], waiting: Set[int], wait: float, is_wary: bool) -> None:
    """`refused` and `waiting` are cases. Accepted and muted traffic is never learned, as it would widen the ranges.

    `is_wary` is for traffic that hasn't been judged, in which a sweep or a crowd has to be known by its looks.
    """
    habits = site.habits.all
    is_refused = np.isin(habits["case"], np.array([EXCUSED, *refused], np.uint64))
    is_waiting = np.isin(habits["case"], np.array([*waiting], np.uint64))
    is_waiting |= (habits["count"] == 0) & (habits["first"] > site.age - wait) & (wait > 0)
    if is_wary and not (looks_hostile := is_sweep(habits["recent_high"], habits)).all():
        is_refused |= looks_hostile
    site.habits.learn((habits["recent_count"] > 0) & ~is_refused & ~is_waiting, is_refused)


def site_from(normal: np.ndarray, age: float = 0.0) -> Site:
    """A calibrated site from a sample of measured flows, as checkpoints and profiles of format 1 hold."""
    site = Site(flows=len(normal), is_calibrated=True)
    seen, ages = identified(normal, site), watched(normal["flow"]["emitted"])
    site.age = site.fitted_at = max(age, float(ages[-1]))
    for start in range(0, len(seen), _FLOWS_AT_ONCE):
        tally(site.habits, seen[start:][:_FLOWS_AT_ONCE], ages[start:] + site.age - ages[-1])
    learn(site, set(), set(), 0.0, is_wary=False)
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
