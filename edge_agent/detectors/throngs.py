"""The bulk of a flood that has been reported. Its flows are all alike, so one is scored and speaks for the others."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from edge_agent.detectors.conduct import is_anonymous
from edge_agent.detectors.flows import HAS_PORTS, SIZES, behaviour_keys
from edge_agent.features.catalog import MEASURE_NAMES
from edge_agent.features.keys import numbered
from edge_agent.features.services import hashed
from edge_agent.habits.baseline import Baseline
from edge_agent.incidents.finding import ANY, Finding
from edge_agent.incidents.incident import MOST_COUNTED, Incident
from edge_agent.incidents.kinds import DISTRIBUTED_FLOOD
from edge_agent.incidents.register import Register

_FEWEST = 256  # flows in a second; fewer are cheap to score, and may be ordinary visitors
_SOURCES = MEASURE_NAMES.index("sources")


class Throng(NamedTuple):
    """Flows of unknown and anonymous sources, in one second, at one service of an open flood's victim."""

    flood: Incident
    behaviour: int
    speaker: int  # the row that is scored
    rows: np.ndarray  # the others

    def finding(self, seen: np.ndarray) -> Finding:
        """It adds to the flood's extent. The evidence comes from the speaker's own finding."""
        one, flows, flood = seen[self.speaker], seen["flow"], self.flood
        ports = np.bincount(flows["dest_port"][self.rows]) * HAS_PORTS[one["flow"]["proto"]]
        return Finding(
            time=float(one["flow"]["emitted"]),
            start=float(flows["start"][self.rows].min()),
            end=float(flows["end"][self.rows].max()),
            flows=len(self.rows),
            strength=0.0,
            kind=DISTRIBUTED_FLOOD,
            subject=int(one["dest"]["device"]),
            peer=ANY,
            service=int(one["service"]),
            behaviour=self.behaviour,
            account=lambda: flood.account,
            is_first=True,
            is_outbound=bool(one["dest"]["is_outside"]),
            size=[0.0] * len(SIZES),
            hosts=seen["src"]["device"][self.rows].tolist() if len(flood.hosts) < MOST_COUNTED else (),
            ports=np.flatnonzero(ports).tolist(),
        )


def throngs_in(seen: np.ndarray, is_muted: np.ndarray, baseline: Baseline, register: Register) -> Iterator[Throng]:
    """In order of time."""
    is_crowded = (seen["measures"][:, _SOURCES] > np.log(_FEWEST)) & ~is_muted
    if np.count_nonzero(is_crowded) < _FEWEST:
        return
    rows = np.flatnonzero(is_crowded & is_anonymous(seen) & ~baseline.knows(seen["src"]["device"]))
    behaviours = behaviour_keys(seen["dest"]["device"][rows], np.uint64(ANY), seen["service"][rows])
    groups = numbered(hashed(behaviours, seen["flow"]["emitted"][rows].view(np.uint64)))
    for group in np.flatnonzero(np.bincount(groups) >= _FEWEST):
        members = np.flatnonzero(groups == group)
        flood = register.owner_of(behaviour := int(behaviours[members[0]]))
        if flood and flood.state == "open" and flood.kind is DISTRIBUTED_FLOOD:
            yield Throng(flood, behaviour, int(rows[members[-1]]), rows[members[:-1]])


def spoken_for(throngs: Sequence[Throng], count: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows to score, and for each of all `count` flows, which of those gives it its score."""
    is_scored = np.ones(count, bool)
    for throng in throngs:
        is_scored[throng.rows] = False
    speakers = np.cumsum(is_scored) - 1
    for throng in throngs:
        speakers[throng.rows] = speakers[throng.speaker]
    return np.flatnonzero(is_scored), speakers
