"""How much evidence opens an incident: the site's threshold, raised for devices that are known to be restless."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from calibration.threshold import threshold_for, tidy_threshold
from edge_agent.incidents.finding import Finding
from edge_agent.incidents.incident import Incident
from edge_agent.incidents.kinds import DISTRIBUTED_FLOOD, FLOOD
from edge_agent.site.site import EPISODE

MEMORY_SECONDS = 28 * 86400.0
_FLOODS = (FLOOD, DISTRIBUTED_FLOOD)
_MOST_EPISODES = 20_000
# An incident may be an attack, and an attack mustn't buy cover for the next. So it counts as only just over its bar.
_OVER_THE_BAR = 1.2
_SITES_SHARE = 2  # of one device's episodes, only so many speak for the site
_DEVICES_SHARE = 0.25  # of the false alerts asked for, the most that one device may use up


def episodes_of(incidents: Iterable[Incident], age: float, bar: float) -> np.ndarray:
    """`bar` stands in for that of the suspicions, which in the first hour have none."""
    rows = [
        (each.subject, each.kind.family, age, min(each.peak, _OVER_THE_BAR * (each.threshold or 2 * bar)))
        for each in incidents
        if each.peak and not each.is_blatant
    ]
    return np.array(rows, EPISODE)


def span_of(age: float) -> float:
    """How far back episodes count. Those of a much younger baseline say little about this one."""
    return min(age / 2, MEMORY_SECONDS)


def remembered(episodes: np.ndarray, age: float) -> np.ndarray:
    return episodes[episodes["age"] > age - span_of(age)][-_MOST_EPISODES:]


class Sensitivity:
    def __init__(self, episodes: np.ndarray, age: float, false_alerts_per_day: float) -> None:
        days, peaks = span_of(age) / 86400, defaultdict(list)
        for subject, family, _, peak in episodes[np.argsort(-episodes["peak"])].tolist():
            peaks[subject, family].append(peak)
        shared = np.array([peak for own in peaks.values() for peak in own[:_SITES_SHARE]])
        self._tidy = tidy_threshold(false_alerts_per_day)
        self._assumed = threshold_for(np.zeros(0), days, false_alerts_per_day)
        self.threshold = threshold_for(shared, days, false_alerts_per_day)
        allowed = _SITES_SHARE + int(_DEVICES_SHARE * false_alerts_per_day * days)
        self._bars = {key: own[allowed] for key, own in peaks.items() if len(own) > allowed}

    def bar(self, finding: Finding) -> float:
        """What is an attack on any site is held to a tidy site's threshold, however restless this one is."""
        if finding.is_blatant or finding.kind in _FLOODS or (finding.is_grave and finding.kind.family != "reach"):
            return self._tidy
        own = self._bars.get((finding.subject, finding.kind.family), 0.0)
        return self._assumed if finding.is_grave else max(self.threshold, own)
