"""What kind of thing each strange flow is part of, and how much it counts."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from edge_agent.features.catalog import BURST_SECONDS, MEASURE_NAMES, NOVELTIES
from edge_agent.features.keys import KeySet
from edge_agent.features.services import LOGIN_PORTS, hashed, is_probe
from edge_agent.flows.record import ACK, ARP, ICMP, ICMPV6, PSH, SYN, TCP
from edge_agent.habits.baseline import SWEEP_TARGETS
from edge_agent.incidents import kinds
from edge_agent.inference.scorer import Scored

_FEW_TARGETS = 5  # from this many hosts or ports on, it is called a scan
_CROWD = 8  # unknown sources on one host within seconds
_FLOOD_FLOWS, _FLOOD_PACKETS, _GUESSES = 100, 1000, 10
_AMOUNTS = ("packets_sent", "bytes_sent", "bytes_received", "packet_burst", "byte_trend", "flow_burst", "flow_trend")


def _is_unproven(seen: np.ndarray) -> np.ndarray:
    """Its source may be forged."""
    flows = seen["flow"]
    return is_probe(seen) | ((flows["proto"] == TCP) & (flows["src_flags"] & (SYN | ACK) == SYN))


def is_anonymous(seen: np.ndarray) -> np.ndarray:
    """From outside, or proving nothing of its source."""
    return seen["src"]["is_outside"] | _is_unproven(seen)


@dataclass(frozen=True)
class Conduct:
    """Some flows of a scored batch."""

    scored: Scored
    rows: np.ndarray  # in rising order
    _amounts: dict[str, np.ndarray] = field(default_factory=dict)

    def only(self, is_chosen: np.ndarray) -> Conduct:
        """In a flood, most questions are worth asking of only a few flows."""
        return self if is_chosen.all() else Conduct(self.scored, self.rows[is_chosen])

    def own(self, column: np.ndarray) -> np.ndarray:
        """These flows' part of a column of the batch. It may be the column itself."""
        return column if len(self.rows) == len(column) else column.take(self.rows, axis=0)

    @cached_property
    def seen(self) -> np.ndarray:
        return self.own(self.scored.seen)

    def has(self, feature: str) -> np.ndarray:
        return self.own(self.scored.features[feature]) > 0

    @property
    def others(self) -> np.ndarray:
        """How many devices have the habit of using this service of this peer."""
        return self.own(self.scored.features.others)

    def amount(self, measure: str) -> np.ndarray:
        if measure not in self._amounts:  # NumPy is several times faster on a contiguous copy
            self._amounts[measure] = np.expm1(self.seen["measures"][:, MEASURE_NAMES.index(measure)].copy())
        return self._amounts[measure]

    def reaches(self, measure: str, least: float) -> np.ndarray:
        """At least this much, and more than usual."""
        return (self.amount(measure) >= least - 0.5) & self.has(f"odd_{measure}")

    @cached_property
    def is_probe(self) -> np.ndarray:
        return is_probe(self.seen)

    @cached_property
    def is_upkeep(self) -> np.ndarray:
        """ARP, errors and answers: what comes with whatever else two hosts do."""
        flows = self.seen["flow"]
        is_error = ((flows["proto"] == ICMP) | (flows["proto"] == ICMPV6)) & self.has("upkeep")
        return (flows["proto"] == ARP) | is_error | (flows["src_packets"] == 0) & (flows["dest_packets"] > 0)

    @cached_property
    def is_crowd(self) -> np.ndarray:
        """Unknown and anonymous sources, in a second in which they throng one service."""
        seen = self.seen
        is_nameless = self.has("new_device") & is_anonymous(seen) & ~self.is_upkeep
        is_thronged = self.has("odd_sources") | (self.amount("new_sources") >= _CROWD)
        moments = hashed(seen["dest"]["device"], seen["flow"]["emitted"].view(np.uint64))
        return is_nameless & KeySet(moments[is_nameless & is_thronged & (self.amount("sources") >= _CROWD)]).has(
            moments
        )

    @cached_property
    def is_mob(self) -> np.ndarray:
        """Such sources in great numbers, with no one target."""
        is_nameless = self.has("new_device") & self.seen["failed"] & self.is_probe & ~self.is_crowd
        if not is_nameless.any():
            return is_nameless
        is_nameless &= (self.amount("target_burst") < 2) & (self.amount("new_sources") > 0)
        seconds = self.seen["flow"]["emitted"].view(np.uint64)
        return is_nameless & (KeySet(seconds[is_nameless]).count(seconds) >= 4 * _CROWD)

    @cached_property
    def is_first_control(self) -> np.ndarray:
        """A first connection to a neighbour's shell or controller, by a device that doesn't make the rounds of such."""
        is_first = self.has("new_channel") & self.has("control") & self.has("answered") & ~self.has("to_outside")
        return is_first & (self.own(self.scored.features["service_peers"]) < np.log1p(_FEW_TARGETS - 0.5))

    def kinds(self) -> np.ndarray:
        """Numbers of KINDS."""
        numbers = np.full(len(self.rows), kinds.DISTRIBUTED_FLOOD.number)
        if (is_single := ~(self.is_crowd | self.is_mob)).any():
            numbers[is_single] = self.only(is_single)._kinds_of_one_source()
        return numbers

    def _kinds_of_one_source(self) -> np.ndarray:
        """The first that fits counts."""
        seen, flows, is_first = self.seen, self.seen["flow"], self.has("new_channel")
        ports, hosts = self.amount("ports_contacted"), self.amount("hosts_contacted")
        is_one_sided = (flows["dest_packets"] * 10 < flows["src_packets"]) | (flows["proto"] == ARP)
        is_one_sided &= flows["src_packets"] > _FLOOD_PACKETS / BURST_SECONDS * (flows["end"] - flows["start"])
        is_one_sided &= (flows["proto"] != TCP) | (flows["src_flags"] & PSH == 0)
        is_login = (flows["proto"] == TCP) & np.isin(flows["dest_port"], LOGIN_PORTS) & ~flows["continued"]
        is_port_scan = self.is_probe & self.reaches("ports_contacted", _FEW_TARGETS) & (ports >= hosts)
        is_sweep = self.reaches("hosts_contacted", _FEW_TARGETS) & (self.is_probe | ~seen["dest"]["is_outside"])
        is_sweep &= ~seen["dest"]["is_outside"] | (self.amount("failures") > hosts / 2) | (flows["proto"] == ICMP)
        is_flood = (
            self.reaches("flow_burst", _FLOOD_FLOWS) & (self.amount("flow_trend") >= _FLOOD_FLOWS) & self.is_probe
        )
        is_bulk = self._largest_error(tuple(f"odd_{name}" for name in _AMOUNTS)) > self._largest_error(tuple(NOVELTIES))
        is_bulk &= self.reaches("byte_trend", 1e5) | self.reaches("bytes_received", 1e5)
        fitting = {
            kinds.PORT_SCAN: is_first & is_port_scan & ~self.is_upkeep,
            kinds.HOST_SWEEP: is_first & is_sweep & ~is_bulk,
            kinds.FLOOD: is_flood | (self.reaches("packet_burst", _FLOOD_PACKETS) & is_one_sided),
            kinds.INTERNET_PROBES: is_first & seen["src"]["is_outside"] & _is_unproven(seen) & ~self.is_upkeep,
            kinds.PASSWORD_GUESSING: is_login
            & (self.amount("flow_trend") >= _GUESSES)
            & (is_first | self.has("odd_flow_trend")),
            kinds.UNUSUAL_VOLUME: ~is_first | is_bulk,
            kinds.NEW_DEVICE: self.has("new_device"),
        }
        return np.select([*fitting.values()], [kind.number for kind in fitting], kinds.NEW_CONTACT.number)

    def is_blatant(self, numbers: np.ndarray) -> np.ndarray:
        """Beyond what any site does in ordinary life, though an agent that is still learning has seen little of it."""
        is_many = numbers == kinds.DISTRIBUTED_FLOOD.number
        found = is_many & (self.amount("new_sources") >= SWEEP_TARGETS) & self.is_probe
        if not is_many.all():
            found[~is_many] = self.only(~is_many)._is_blatant_of_one_source(numbers[~is_many])
        return found

    def _is_blatant_of_one_source(self, numbers: np.ndarray) -> np.ndarray:
        targets = np.maximum(self.amount("ports_contacted"), self.amount("hosts_contacted") * self.seen["failed"])
        is_scan = np.isin(numbers, [kind.number for kind in kinds.SCANS]) & (targets >= SWEEP_TARGETS)
        is_flood = (numbers == kinds.FLOOD.number) & np.isin(self.seen["flow"]["proto"], (TCP, ARP, ICMP, ICMPV6))
        is_guessing = (numbers == kinds.PASSWORD_GUESSING.number) & (self.amount("flow_trend") >= SWEEP_TARGETS)
        is_guessing &= ~self.has("to_outside")  # a mirror of an FTP server logs in as often
        return (is_scan & self.is_probe) | (is_flood & (self.is_probe | self.is_upkeep)) | is_guessing

    def _largest_error(self, features: tuple[str, ...]) -> np.ndarray:
        columns = [column for column, name in enumerate(self.scored.names) if name in features]
        return self.own(self.scored.errors)[:, columns].max(axis=1, initial=0)
