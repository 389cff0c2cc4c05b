"""Sums up flows by second and by who is behind them, so that a flood costs the tracker no more than one flow."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from calibration.score import EVIDENCE_POWER, SUSPECT
from edge_agent.features.catalog import FEATURES
from edge_agent.features.services import hashed
from edge_agent.inference.scorer import Scored

CROWD = 4  # this many suspect sources against one host in a second are one attack
MOB = 32  # and so are this many unknown sources in a second, whoever they talk to
ANYONE = 0  # the key of a mob


class Burst(NamedTuple):
    flows: int
    energy: float  # its evidence, to EVIDENCE_POWER; 0 if no flow is suspect
    start: float
    end: float
    time: float
    key: int  # the source, or for a crowd its victim
    is_crowd: bool
    # Of its strangest flow:
    row: int
    score: float
    source: int
    peer: int
    service: int
    is_stranger: bool
    is_one_of_many: bool  # its source turned up among many other new ones
    is_lost: bool  # went unanswered to a host that the site doesn't know


def bursts_of(scored: Scored, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, Iterator[tuple[int, Burst]]]:
    """The rows ordered by burst, each burst's size, and the bursts with their numbers.

    These come in time, the strongest of each second first, so that its victims' answers find its incident open.
    """
    flows, features, scores = scored.seen["flow"], scored.features, scored.scores[rows].astype(np.float64)
    seconds, is_suspect = flows["emitted"][rows], scores > SUSPECT
    ticks = np.cumsum(np.r_[0, seconds[1:] != seconds[:-1]])
    keys, is_crowd = _keys(scored, rows, ticks)
    # Weaker flows are judged one pair of hosts at a time.
    parts = np.where(is_suspect | is_crowd, keys, hashed(features.sources[rows], features.peers[rows]))
    order = np.lexsort((scores, parts, ticks))
    starts = np.flatnonzero(np.r_[True, (np.diff(ticks[order]) != 0) | (np.diff(parts[order]) != 0)])
    sizes, ordered = np.diff(starts, append=len(order)), rows[order]
    energies = np.add.reduceat((scores * is_suspect)[order] ** EVIDENCE_POWER, starts)
    top = order[starts + sizes - 1]
    is_lost = scored.seen["failed"] & (features.values[:, FEATURES.index("new_site_peer")] > 0)
    is_one_of_many = features.is_stranger & (features.values[:, FEATURES.index("new_sources")] > np.log(2 * CROWD))
    columns = (
        sizes,
        energies,
        np.minimum.reduceat(flows["start"][ordered], starts),
        np.maximum.reduceat(flows["end"][ordered], starts),
        *(column[top] for column in (seconds, keys, is_crowd, rows, scores)),
        *(column[rows[top]] for column in (features.sources, features.peers, scored.seen["service"])),
        *(column[rows[top]] for column in (features.is_stranger, is_one_of_many, is_lost)),
    )
    numbers = np.lexsort((-energies, ticks[top]))
    bursts = map(Burst._make, zip(*(column[numbers].tolist() for column in columns), strict=True))
    return ordered, sizes, zip(numbers.tolist(), bursts, strict=True)


def _keys(scored: Scored, rows: np.ndarray, ticks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Whose case each flow belongs to, and whether many sources share it."""
    sources, peers = scored.features.sources[rows], scored.features.peers[rows]
    is_stranger = scored.features.is_stranger[rows]
    counts = is_stranger | (scored.scores[rows] > SUSPECT)
    is_crowd = counts & (_distinct(sources * counts, hashed(peers, ticks)) >= CROWD) & ~scored.seen["to_group"][rows]
    # A scanner's own flows stay its own, even where they meet a crowd.
    is_own = _distinct(peers, hashed(sources, ticks)) >= CROWD
    is_crowd &= ~is_own
    is_loner = is_stranger & ~is_crowd & ~is_own
    is_mob = is_loner & (_distinct(sources * is_loner, ticks) >= MOB)
    return np.where(is_mob, np.uint64(ANYONE), np.where(is_crowd, ~peers, sources)), is_crowd | is_mob


def _distinct(members: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """For each row, how many different members its group has. A member of 0 doesn't count."""
    group = np.unique(groups, return_inverse=True)[1]
    first = np.unique(hashed(members, group), return_index=True)[1]
    return np.bincount(group[first], members[first] != 0)[group]
