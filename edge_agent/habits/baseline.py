"""The learned habits as they stood at a refit, and each new flow's features relative to them."""

from dataclasses import dataclass

import numpy as np

from edge_agent.features.catalog import FEATURES, MEASURE_NAMES, MEASURES
from edge_agent.features.keys import KeySet, firsts
from edge_agent.features.services import hashed, is_web, service_traits
from edge_agent.flows.record import SYN, TCP, UDP
from edge_agent.habits.ranges import fill_ranges
from edge_agent.habits.roaming import Roaming
from edge_agent.habits.table import MEMORY_SECONDS, UNIT, Habits, tally

GAP_SECONDS = 600.0  # a longer silence is a gap in the capture, and counts as this long
SWEEP_TARGETS = 30
_COUNT = len(MEASURES)
_SIZE, _NEW_SOURCES, _PORTS, _HOSTS = map(
    MEASURE_NAMES.index, ("size_sent", "new_sources", "ports_contacted", "hosts_contacted")
)
_NOISE = 0.35  # spreads; a smaller excess is what any sample's maximum leaves over
_BYSTANDING = [MEASURE_NAMES.index(name) for name in ("sources", "target_burst", "ports_contacted")]
_VOLUMES = [MEASURE_NAMES.index(name) for name in ("packet_burst", "byte_trend")]
_OWN_AND_PACE = [MEASURE_NAMES.index(name) for name in ("packets_sent", "bytes_sent", "flow_burst", "flow_trend")]
_ROWS = {name: row for row, name in enumerate(FEATURES)}


def watched(seconds: np.ndarray, before: float | None = None) -> np.ndarray:
    """The seconds of traffic up to each of these times, since `before`. Gaps and steps of the clock count little."""
    return np.cumsum(np.clip(np.diff(seconds, prepend=seconds[:1] if before is None else before), 0, GAP_SECONDS))


def is_sweep(highs: np.ndarray, habits: np.ndarray) -> np.ndarray:
    """Which habits were probes in a sweep of ports or neighbours, or in a forged flood, going by these highs."""
    ports, hosts, crowd = (highs[:, column] > UNIT * np.log(SWEEP_TARGETS) for column in (_PORTS, _HOSTS, _NEW_SOURCES))
    is_forgeable = habits["from_outside"] | (habits["service"] >> 17 == TCP)
    return (habits["probes"] > 0.5) & (ports | (hosts & ~habits["to_outside"]) | (crowd & is_forgeable))


@dataclass(frozen=True)
class Features:
    values: np.ndarray  # (flows, FEATURES)
    streams: np.ndarray  # the source's known use of the service, else the source, else -1
    references: np.ndarray  # which of the baseline's ranges each flow is held to
    others: np.ndarray  # how many devices have the habit of using this service of this peer
    web_servers: np.ndarray  # how many outside ones the source turns to in a day

    def __getitem__(self, name: str) -> np.ndarray:
        return self.values[:, _ROWS[name]]


class _Keys:
    def __init__(self, source: np.ndarray, peer: np.ndarray, services: np.ndarray, roaming: Roaming) -> None:
        self.source, self.peer = np.ascontiguousarray(source), np.ascontiguousarray(peer)
        self.service = roaming.services(services, hashed(self.source, self.peer)).astype(np.uint64)
        self.traits = service_traits(self.service.astype(np.int64))
        self.use = hashed(self.source, self.service)
        self.channel = hashed(self.use, self.peer)
        self.offer = hashed(self.peer, self.service)
        self.pair = hashed(self.source, 0) + hashed(self.peer, 0)


class Baseline:
    def __init__(self, habits: np.ndarray, seconds: float) -> None:
        """`habits` holds at least one learned HABIT, from `seconds` of traffic."""
        self.seconds = seconds = seconds + 1
        rows = np.flatnonzero(habits["count"])
        source, peer, service, counts, first, last, from_outside, to_outside = (
            habits[name][rows]
            for name in ("source", "peer", "service", "count", "first", "last", "from_outside", "to_outside")
        )
        self._roaming = Roaming(service, hashed(source, peer), counts * habits["starts"][rows])
        keys = _Keys(source, peer, service, self._roaming)
        self._hosts, self._uses = KeySet(np.concatenate([source, peer])), KeySet(keys.use)
        self._channels = KeySet(keys.channel)
        # Any two neighbours exchange ARP and discovery sooner or later, so that doesn't make them peers.
        self._pairs, self._neighbours = KeySet(keys.pair[~keys.traits["upkeep"]]), KeySet(keys.pair)

        channels, neighbours, uses = map(firsts, (keys.channel, keys.pair, keys.use))
        self._offers = KeySet(keys.offer[channels])
        self._usage = self._uses.total(keys.use, counts)
        self._opens = self._uses.total(keys.use, counts * habits["opens"][rows]) / np.maximum(self._usage, 1)
        self._service_peers = self._uses.total(keys.use[channels])
        self._device_services = self._hosts.total(source[uses])
        self._device_peers = self._hosts.total(source[neighbours])
        self._device_outside = self._hosts.total(source[neighbours], to_outside[neighbours])
        is_browsing = to_outside & is_web(service) & (habits["probes"][rows] < 0.5)
        self._web_servers = self._hosts.total(source, is_browsing) / max(min(seconds, MEMORY_SECONDS) / 86400, 1)
        self._site_outside = self._device_outside.sum()
        self.use_of_habit = np.full(len(habits), -1, np.int32)
        self.use_of_habit[rows] = use = self._uses.find(keys.use)
        self.use_began, use_ended = np.full(len(self._uses) + 1, np.inf), np.zeros(len(self._uses) + 1)
        np.minimum.at(self.use_began, use, first)
        np.maximum.at(use_ended, use, last)
        is_late = first > self.use_began[use] + (use_ended[use] - self.use_began[use]) / 4
        self._peer_churn = self._uses.total(keys.use[channels], is_late[channels]) / np.maximum(self._service_peers, 1)

        # A sweep that the site tolerates speaks for its own source alone.
        is_shared = ~is_sweep(habits["high"], habits)[rows]
        is_shared |= not is_shared.any()
        self._services = KeySet(keys.service[is_shared])
        shared, services = rows[is_shared], self._services.find(keys.service[is_shared])
        self.high, self._spread = np.empty((2, len(self._uses) + len(self._services) + 1, _COUNT), np.uint16)
        groupings = (rows, use), (shared, len(self._uses) + services), (shared, np.full_like(services, -1))
        for members, groups in groupings:
            fill_ranges(self.high, self._spread, habits, members, groups, seconds)
        self.served = set(np.unique(service[~from_outside]).tolist())
        self.name_servers = np.unique(peer[service == UDP << 17 | 53])

    @classmethod
    def of(cls, normal: np.ndarray) -> Baseline:
        """From OBSERVATIONs that are all taken for normal."""
        habits, ages = Habits(limit=len(normal)), watched(normal["flow"]["emitted"])
        tally(habits, normal, ages)
        habits.learn(np.ones(len(habits), bool), np.zeros(len(habits), bool))
        return cls(habits.all, float(ages[-1]))

    def uses_of(self, habits: np.ndarray) -> np.ndarray:
        """The row of `high` for each habit's device on its service, or -1."""
        return self._uses.find(_Keys(habits["source"], habits["peer"], habits["service"], self._roaming).use)

    def usual(self, reference: int) -> np.ndarray:
        """The highest usual value of each measure, in the measures' own units."""
        return np.expm1(self.high[reference] / UNIT)

    def features(self, seen: np.ndarray) -> Features:
        flows, measures = seen["flow"], seen["measures"]
        keys = _Keys(seen["src"]["device"], seen["dest"]["device"], seen["service"], self._roaming)
        is_new_channel = self._channels.find(keys.channel) < 0
        # A server that was learned by its address is the same once its name has been overheard.
        rows = np.flatnonzero(is_new_channel & seen["dest"]["is_outside"])
        addresses = hashed(flows["dest_hi"][rows], flows["dest_lo"][rows])
        if (is_known := self._channels.find(hashed(keys.use[rows], addresses)) >= 0).any():
            peers = keys.peer.copy()
            peers[rows[is_known]], is_new_channel[rows[is_known]] = addresses[is_known], False
            keys = _Keys(keys.source, peers, seen["service"], self._roaming)
        use, service = self._uses.find(keys.use), self._services.find(keys.service)
        device, peer = self._hosts.find(keys.source), self._hosts.find(keys.peer)
        # The closest range known: this device on this service, any device on this service, or the whole site.
        reference = np.where(use >= 0, use, np.where(service >= 0, len(self._uses) + service, -1))
        excess = measures * np.float32(UNIT) - self.high.take(reference, axis=0)
        excess[:, _NEW_SOURCES] *= device < 0  # when the agent starts, the site's own devices all turn up at once
        # A known channel is no part of a crowd or a sweep, even if its victim or its own source is in one.
        excess[:, _BYSTANDING] *= is_new_channel[:, None]
        excess /= self._spread.take(reference, axis=0)
        # Nor is a flow of ordinary size and pace to blame for the bytes that another has put on its channel.
        excess[:, _VOLUMES] *= (excess[:, _OWN_AND_PACE].max(axis=1) > _NOISE)[:, None]
        is_new_pair = np.where(keys.traits["upkeep"], self._neighbours.find(keys.pair), self._pairs.find(keys.pair)) < 0
        others = self._offers.count(keys.offer)
        named = {
            "new_device": device < 0,
            "new_peer": is_new_pair,
            "new_service": use < 0,
            "new_channel": is_new_channel,
            "new_site_service": (service < 0) & (use < 0),
            "new_site_peer": peer < 0,
            **keys.traits,
            "to_group": seen["to_group"],
            "to_outside": seen["dest"]["is_outside"],
            "from_outside": seen["src"]["is_outside"],
            "answered": flows["dest_packets"] > 0,
            "failed": seen["failed"],
            "opened": (flows["proto"] == TCP) & (flows["src_flags"] & SYN != 0),
            "continued": flows["continued"],
            "usage": np.log1p(self._usage[use]),
            "service_peers": np.log1p(self._service_peers[use]),
            "peer_churn": self._peer_churn[use],
            "device_services": np.log1p(self._device_services[device]),
            "device_peers": np.log1p(self._device_peers[device]),
            "peer_serves": others > 0,
            "device_outside": np.log1p(self._device_outside[device]),
            "site_outside": np.log1p(self._site_outside),
            "usually_opens": np.sqrt(self._opens[use]),
            "size_spread": np.log(self._spread[reference, _SIZE] / UNIT),
            "baseline_is_brief": np.exp(-self.seconds / 7200),  # the chance that it missed a two-hourly habit
            "baseline_span": np.log(min(max(self.seconds, 60.0), 2 * 86400.0)),
        }
        values = np.empty((len(FEATURES), len(seen)), np.float32)
        values[:_COUNT] = np.log1p(np.where(excess > _NOISE, excess, 0)).T
        values[_ROWS[MEASURE_NAMES[0]] :][:_COUNT] = measures.T
        for name, column in named.items():
            values[_ROWS[name]] = column
        streams = np.where(use >= 0, use, np.where(device >= 0, len(self._uses) + device, -1))
        return Features(values.T, streams, reference, others, self._web_servers[device])
