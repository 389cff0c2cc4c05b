"""Finds the attacks that were under way while a site's "normal" traffic was recorded."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from calibration.threshold import CLEAR_PEAK, TYPICAL_DAILY_PEAK
from edge_agent.features.baseline import GAP_SECONDS
from edge_agent.features.keys import KeySet
from edge_agent.features.services import hashed, is_private, service_traits
from edge_agent.flows.record import ARP, TCP
from edge_agent.incidents.tracker import Case
from edge_agent.inference.scorer import Detector
from edge_agent.site.held_out import BLOCKS, HeldOut, episodes
from edge_agent.site.sample import uses_of

_BLATANT_PEAK = 8 * TYPICAL_DAILY_PEAK
_MOST_MILD, _UNTIDY_EPISODES = 3, 12
_SMALL = 0.15  # of the flows
_OUTBURST = 3.0  # times the site's whole rate of flows
_HABIT_SECONDS = 2 * 3600.0  # neighbours that talk this far apart have a habit, however rare
_PASSING, _BRIEF = 0.6, 0.2  # of the time: how long a small channel, or one of any size, can last and not be a habit
_HAMMERING_PACKETS = 10  # more than a system sends when it retries
_TELLING_SECONDS = 180.0  # in less, even a lasting connection shows only once or twice
_POOL = 8
_FEWEST_KNOWN = 25


def is_attack(detector: Detector, seen: np.ndarray) -> np.ndarray:
    # An attack can outnumber all else, so blocks are cut by time here. The flow count breaks ties.
    steps = np.minimum(np.abs(np.diff(seen["flow"]["emitted"], prepend=seen["flow"]["emitted"][0])), GAP_SECONDS)
    clock = np.cumsum(steps + 1 / len(seen))
    channels = _unproven_channels(seen, clock)
    cases, ids = episodes(block.as_trained for block in _blocks(detector, seen, clock, channels >= 0))
    found = np.isin(ids, _contaminating(cases, len(seen), clock[-1]))
    return found | ((channels >= 0) & np.isin(channels, channels[found]))


def _unproven_channels(seen: np.ndarray, clock: np.ndarray) -> np.ndarray:
    """Numbers the flows that can't vouch for each other by channel; others get -1.

    Those are the channels that came and went, and the small ones that hammer away unanswered.
    """
    flows, uses = seen["flow"], uses_of(seen)
    # Servers outside come and go all the time, so there it's the use of the service that counts.
    is_inside = is_private(flows["dest_hi"], flows["dest_lo"])
    channels = KeySet(np.where(is_inside, hashed(uses, flows["dest_lo"]), uses))
    members, counts = channels.members, channels.counts[:-1]
    last = np.zeros(len(channels))
    np.maximum.at(last, members, clock)
    is_small = counts <= _SMALL * len(seen)
    lifetimes = last - clock[channels.first]
    is_passing = lifetimes < np.where(is_small, _PASSING, _BRIEF) * clock[-1]
    is_passing &= (lifetimes < _HABIT_SECONDS) | ~is_inside[channels.first]
    is_passing &= ~_is_app(seen)[channels.first]
    # Many servers that answer are browsing, or a pool.
    answering = KeySet(hashed(members, flows["dest_lo"])[~seen["failed"]])
    is_working = np.bincount(members, seen["failed"]) < counts / 2
    is_passing &= ~is_working | (
        np.bincount(members[~seen["failed"]][answering.first], minlength=len(channels)) < _POOL
    )
    sent, received = (np.bincount(members, flows[name]) for name in ("src_packets", "dest_packets"))
    expects_answers = np.isin(flows["proto"][channels.first], (TCP, ARP))
    is_hammering = is_small & expects_answers & (sent > _HAMMERING_PACKETS * counts) & (sent > 5 * received)
    return np.where((is_passing | is_hammering)[members], members, -1)


def _is_app(seen: np.ndarray) -> np.ndarray:
    """A spell of web requests to a neighbour is how apps control devices."""
    is_inside = is_private(seen["flow"]["dest_hi"], seen["flow"]["dest_lo"])
    return is_inside & service_traits(seen["service"])["web"] & ~seen["failed"]


def _blocks(detector: Detector, seen: np.ndarray, clock: np.ndarray, is_unproven: np.ndarray) -> Iterator[HeldOut]:
    """With a block go its hosts' unproven flows, whichever blocks those are in."""
    edges = np.unique([0, *np.searchsorted(clock, np.arange(1, BLOCKS) / BLOCKS * clock[-1]), len(seen)])
    sources, victims = seen["flow"]["src_lo"], np.where(seen["failed"], seen["flow"]["dest_lo"], seen["flow"]["src_lo"])
    for start, end in pairwise(edges):
        is_elsewhere = np.ones(len(seen), bool)
        is_elsewhere[start:end] = False
        own = is_unproven & ~is_elsewhere
        is_related = is_unproven & (np.isin(sources, sources[own]) | np.isin(victims, victims[own]))
        choices = (is_elsewhere & ~is_related, is_elsewhere, np.ones(len(seen), bool))
        is_known = next(choice for choice in choices if choice.sum() >= _FEWEST_KNOWN)
        yield HeldOut.against(detector, seen[start:end], seen.compress(is_known))


def _contaminating(cases: list[Case], flows: int, seconds: float) -> np.ndarray:
    """The ids of the episodes to take for attacks.

    A blatant outburst always is one. Other strangeness is if there is little of it: a site with much is just untidy.
    """
    chosen, others = [], []
    for case in sorted(cases, key=lambda case: -case.peak):
        is_app = case.example is not None and _is_app(case.example)[0]
        if case.peak > _BLATANT_PEAK and case.flows / flows > _OUTBURST * (case.end - case.start) / seconds:
            chosen.append(case)
        elif case.peak > (2 * CLEAR_PEAK if is_app else TYPICAL_DAILY_PEAK):
            others.append(case)
    mild = [case for case in others if case.peak <= CLEAR_PEAK]
    if sum(case.flows for case in others) <= _SMALL * flows and len(mild) <= _UNTIDY_EPISODES:
        chosen += [case for case in others if case.peak > CLEAR_PEAK]
        if seconds >= _TELLING_SECONDS:
            chosen += [case for case in mild if "new_channel" in case.example_errors][:_MOST_MILD]
    return np.array([case.id for case in chosen], np.uint64)
