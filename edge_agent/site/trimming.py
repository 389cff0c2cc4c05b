"""Finds the attacks that were under way while a site's "normal" traffic was recorded."""

import numpy as np

from calibration.threshold import TYPICAL_DAILY_PEAK
from edge_agent.features.keys import KeySet
from edge_agent.features.services import hashed, is_private, service_traits
from edge_agent.flows.record import ARP, TCP
from edge_agent.incidents.tracker import Case
from edge_agent.site.sample import uses_of

_CLEAR_PEAK, _BLATANT_PEAK = 3 * TYPICAL_DAILY_PEAK, 8 * TYPICAL_DAILY_PEAK
_MOST_MILD = 3
_MOST_TRIMMED, _MOST_TRIMMED_IF_BLATANT = 0.15, 0.9  # of the flows
_PASSING_SHARE = 0.6  # of the traffic's span
_HAMMERING_PACKETS = 10  # more than a system sends when it retries


def unproven_channels(seen: np.ndarray) -> np.ndarray:
    """Numbers the flows that can't vouch for each other by channel; others get -1.

    Those are the small channels that came and went, or that hammer away unanswered.
    """
    flows, uses = seen["flow"], uses_of(seen)
    # Servers outside come and go all the time, so there it's the use of the service that counts.
    is_inside = is_private(flows["dest_hi"], flows["dest_lo"])
    channels = KeySet(np.where(is_inside, hashed(uses, flows["dest_lo"]), uses))
    members, counts = channels.members, channels.counts[:-1]
    last = np.zeros(len(channels), np.intp)
    last[members] = np.arange(len(seen))
    is_passing = last - channels.first < _PASSING_SHARE * len(seen)
    sent, received = (np.bincount(members, flows[name]) for name in ("src_packets", "dest_packets"))
    expects_answers = np.isin(flows["proto"][channels.first], (TCP, ARP))
    is_hammering = expects_answers & (sent > _HAMMERING_PACKETS * counts) & (sent > 5 * received)
    # A spell of web requests to a neighbour is how apps control devices.
    is_passing &= ~(is_inside & service_traits(seen["service"])["web"])[channels.first]
    return np.where(((is_passing | is_hammering) & (counts <= _MOST_TRIMMED * len(seen)))[members], members, -1)


def contaminating(cases: list[Case], flows: int) -> np.ndarray:
    """The ids of the episodes to take for attacks. Of the mild ones only a few: a site with many is just untidy."""
    chosen, trimmed, mild = [], 0, 0
    for case in sorted(cases, key=lambda case: -case.peak):
        is_mild = case.peak <= _CLEAR_PEAK
        is_new = case.peak > TYPICAL_DAILY_PEAK and "new_channel" in case.example_errors
        most = _MOST_TRIMMED_IF_BLATANT if case.peak > _BLATANT_PEAK else _MOST_TRIMMED
        if (not is_mild or (is_new and mild < _MOST_MILD)) and trimmed + case.flows <= most * flows:
            chosen.append(case.id)
            trimmed, mild = trimmed + case.flows, mild + is_mild
    return np.array(chosen, np.uint64)
