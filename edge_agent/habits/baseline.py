"""The learned habits as they stood at a refit, and each new flow's features relative to them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from edge_agent.compiled import kernel
from edge_agent.features.catalog import COLUMNS, MEASURE_NAMES, MEASURES, TREND_SECONDS, VISIT_GAP_SECONDS
from edge_agent.features.keys import KeySet, firsts
from edge_agent.features.services import hashed, is_web, service_traits
from edge_agent.flows.record import SYN, TCP, UDP
from edge_agent.habits.ranges import Ranges, fill_ranges
from edge_agent.habits.roaming import Roaming
from edge_agent.habits.table import MEMORY_SECONDS, UNIT, Habits, tally

GAP_SECONDS = 600.0  # a longer silence is a gap in the capture, and counts as this long
SWEEP_TARGETS = 30
_COUNT = len(MEASURES)
_SIZE, _NEW_SOURCES, _PORTS, _HOSTS, _VISITS, _FLOWS = map(
    MEASURE_NAMES.index, ("size_sent", "new_sources", "ports_contacted", "hosts_contacted", "visits", "flow_trend")
)
_NEVER_PAUSING = UNIT * np.log1p(TREND_SECONDS / VISIT_GAP_SECONDS)  # flows
_NOISE = 0.35  # spreads; a smaller excess is what any sample's maximum leaves over
_BYSTANDING = tuple(map(MEASURE_NAMES.index, ("sources", "target_burst", "ports_contacted")))
_VOLUMES = tuple(map(MEASURE_NAMES.index, ("packet_burst", "byte_trend")))
_OWN_AND_PACE = tuple(map(MEASURE_NAMES.index, ("packets_sent", "bytes_sent", "flow_burst", "flow_trend")))
_COLUMNS = {name: column for column, name in enumerate(COLUMNS)}
_FIRST_MEASURE, _FIRST_STRETCH, _FIRST_SHIFT = (
    _COLUMNS[part + MEASURE_NAMES[0]] for part in ("", "stretch_", "shift_")
)
_AT_ONCE = 64  # flows whose features stay in the processor's cache while they are written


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
    values: np.ndarray  # (flows, COLUMNS)
    streams: np.ndarray  # the source's known use of the service, else the source, else -1
    references: np.ndarray  # which of the baseline's ranges each flow is held to
    others: np.ndarray  # how many devices have the habit of using this service of this peer
    web_servers: np.ndarray  # how many outside ones the source turns to in a day

    def __getitem__(self, name: str) -> np.ndarray:
        return self.values[:, _COLUMNS[name]]


class _Keys:
    def __init__(self, source: np.ndarray, peer: np.ndarray, services: np.ndarray, roaming: Roaming) -> None:
        self.source, self.peer = np.ascontiguousarray(source), np.ascontiguousarray(peer)
        self.service = roaming.services(services, hashed(self.source, self.peer)).astype(np.uint64)

    @cached_property
    def traits(self) -> dict[str, np.ndarray]:
        return service_traits(self.service.astype(np.int32))

    @cached_property
    def use(self) -> np.ndarray:
        return hashed(self.source, self.service)

    # These are made anew each time: of a whole table, they are too large to keep.

    def channels(self) -> np.ndarray:
        return hashed(self.use, self.peer)

    def offers(self) -> np.ndarray:
        return hashed(self.peer, self.service)

    def pairs(self) -> np.ndarray:
        return hashed(self.source, 0) + hashed(self.peer, 0)


class Baseline:
    def __init__(self, habits: np.ndarray, seconds: float) -> None:
        """`habits` holds at least one learned HABIT, from `seconds` of traffic. Each part frees what it works with."""
        self.seconds, rows = seconds + 1, np.flatnonzero(habits["count"]).astype(np.int32)
        self.use_of_habit = np.full(len(habits), -1, np.int32)
        services = self._learn_habits(habits, rows)
        self._learn_ranges(habits, rows, services)
        services = habits["service"][rows]
        self.served = set(np.unique(services[~habits["from_outside"][rows]]).tolist())
        self.name_servers = np.unique(habits["peer"][rows[services == UDP << 17 | 53]])

    def _learn_habits(self, habits: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Returns each habit's service, with passing ports as one."""
        source, peer, service = (habits[name][rows] for name in ("source", "peer", "service"))
        self._roaming = Roaming(service, hashed(source, peer), habits["count"][rows] * habits["starts"][rows])
        keys = _Keys(source, peer, service, self._roaming)
        self._hosts = KeySet(np.concatenate([source[firsts(source)], peer[firsts(peer)]]))
        self._learn_uses(habits, rows, keys)
        self._learn_devices(habits, rows, keys)
        self._channels = KeySet(keys.channels())
        return keys.service

    def _learn_uses(self, habits: np.ndarray, rows: np.ndarray, keys: _Keys) -> None:
        self._uses, channels = KeySet(keys.use), firsts(keys.channels())
        self._offers = KeySet(keys.offers()[channels])
        self._service_peers = self._uses.total(keys.use[channels])
        self._usage = self._uses.total(keys.use, habits["count"][rows])
        opened = self._uses.total(keys.use, habits["count"][rows] * habits["opens"][rows])
        self._opens = opened / np.maximum(self._usage, 1)
        self.use_of_habit[rows] = use = self._uses.find(keys.use)
        self.use_began, use_ended = np.full(len(self._uses) + 1, np.inf), np.zeros(len(self._uses) + 1)
        np.minimum.at(self.use_began, use, habits["first"][rows])
        np.maximum.at(use_ended, use, habits["last"][rows])
        is_late = habits["first"][rows] > (self.use_began[:-1] + (use_ended - self.use_began)[:-1] / 4)[use]
        self._peer_churn = self._uses.total(keys.use[channels], is_late[channels]) / np.maximum(self._service_peers, 1)

    def _learn_devices(self, habits: np.ndarray, rows: np.ndarray, keys: _Keys) -> None:
        source, pairs, to_outside = keys.source, keys.pairs(), habits["to_outside"][rows]
        neighbours = firsts(pairs)
        self._device_services = self._hosts.total(source[firsts(keys.use)])
        self._device_peers = self._hosts.total(source[neighbours])
        self._device_outside = self._hosts.total(source[neighbours], to_outside[neighbours])
        self._site_outside = self._device_outside.sum()
        is_browsing = to_outside & is_web(habits["service"][rows]) & (habits["probes"][rows] < 0.5)
        self._web_servers = self._hosts.total(source, is_browsing) / max(min(self.seconds, MEMORY_SECONDS) / 86400, 1)
        # Any two neighbours exchange ARP and discovery sooner or later, so that doesn't make them peers.
        self._pairs = KeySet(pairs)
        self._are_peers = self._pairs.total(pairs, ~keys.traits["upkeep"]) > 0

    def _learn_ranges(self, habits: np.ndarray, rows: np.ndarray, services: np.ndarray) -> None:
        # A sweep that the site tolerates speaks for its own source alone.
        is_shared = ~is_sweep(habits["high"], habits)[rows]
        is_shared |= not is_shared.any()
        shared, self._services = rows[is_shared], KeySet(services[is_shared])
        self.high, self._spread = np.empty((2, len(self._uses) + len(self._services) + 1, _COUNT), np.uint16)
        by_service = (len(self._uses) + self._services.find(services[is_shared])).astype(np.int32)
        groupings = (rows, self.use_of_habit[rows]), (shared, by_service), (shared, np.full_like(by_service, -1))
        for members, groups in groupings:
            fill_ranges(self.high, self._spread, habits, members, groups, self.seconds)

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

    def knows(self, devices: np.ndarray) -> np.ndarray:
        return self._hosts.has(devices)

    def is_usual_on_service(self, seen: np.ndarray) -> np.ndarray:
        """Which OBSERVATIONs stay within what any device does on their service."""
        service = self._services.find(seen["service"])
        highs = self.high[len(self._uses) + service] + _NOISE * self._spread[len(self._uses) + service]
        return (service >= 0) & (seen["measures"] * UNIT <= highs).all(axis=1)

    def usual(self, reference: int) -> np.ndarray:
        """The highest usual value of each measure, in the measures' own units."""
        return np.expm1(self.high[reference] / UNIT)

    def features(self, seen: np.ndarray, ranges: Ranges | None = None) -> Features:
        """`ranges` take the place of the site's own."""
        seen = np.ascontiguousarray(seen)
        flows = seen["flow"]
        keys = _Keys(seen["src"]["device"], seen["dest"]["device"], seen["service"], self._roaming)
        is_new_channel = ~self._channels.has(keys.channels())
        # A server that was learned by its address is the same once its name has been overheard.
        rows = np.flatnonzero(is_new_channel & seen["dest"]["is_outside"])
        addresses = hashed(flows["dest_hi"][rows], flows["dest_lo"][rows])
        if (is_known := self._channels.has(hashed(keys.use[rows], addresses))).any():
            peers = keys.peer.copy()
            peers[rows[is_known]], is_new_channel[rows[is_known]] = addresses[is_known], False
            keys = _Keys(keys.source, peers, seen["service"], self._roaming)
        use, service = self._uses.find(keys.use), self._services.find(keys.service)
        device, peer = self._hosts.find(keys.source), self._hosts.find(keys.peer)
        # The closest range known: this device on this service, any device on this service, or the whole site.
        reference = np.where(use >= 0, use, np.where(service >= 0, len(self._uses) + service, -1))
        pair, others = self._pairs.find(keys.pairs()), self._offers.count(keys.offers())
        is_new_pair = np.where(keys.traits["upkeep"], pair < 0, ~self._are_peers[pair])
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
        context, values = (
            np.empty((len(named), len(seen)), np.float32),
            np.empty((len(seen), len(COLUMNS)), np.float32),
        )
        for row, column in zip(context, named.values(), strict=True):
            row[:] = column
        _spread_out(context, np.array([_COLUMNS[name] for name in named]), values)
        heads = (ranges.high, ranges.spread, ranges.find(values)) if ranges else (self.high, self._spread, reference)
        _deviate(seen, *heads, device < 0, is_new_channel, values)
        streams = np.where(use >= 0, use, np.where(device >= 0, len(self._uses) + device, -1))
        return Features(values, streams, reference, others, self._web_servers[device])


@kernel
def _spread_out(context: np.ndarray, columns: np.ndarray, values: np.ndarray) -> None:
    for first in range(0, len(values), _AT_ONCE):
        for row in range(len(columns)):
            for flow in range(first, min(first + _AT_ONCE, len(values))):
                values[flow, columns[row]] = context[row, flow]


@kernel
def _deviate(
    seen: np.ndarray,
    highs: np.ndarray,
    spreads: np.ndarray,
    references: np.ndarray,
    is_new_device: np.ndarray,
    is_new_channel: np.ndarray,
    values: np.ndarray,
) -> None:
    """Fills in each flow's measures, how far they exceed its range, and the head that holds it to that range."""
    for flow in range(len(seen)):
        measures, own, reference = seen[flow]["measures"], values[flow], references[flow]
        for column in range(_COUNT):
            own[_FIRST_MEASURE + column] = measures[column]
            excess = measures[column] * np.float32(UNIT) - np.float32(highs[reference, column])
            own[column] = excess / np.float32(spreads[reference, column])
        if not is_new_device[flow]:  # it is not one of the newcomers, whether the agent starts or a flood covers it
            own[_NEW_SOURCES] = own[_FIRST_MEASURE + _NEW_SOURCES] = 0
        if not is_new_channel[flow]:  # it is no part of a crowd or a sweep, even if its victim or its source is in one
            for column in _BYSTANDING:
                own[column] = 0
            if highs[reference, _FLOWS] > _NEVER_PAUSING:  # that was one long visit; with pauses it does less
                own[_VISITS] = 0
        # Nor is a flow of ordinary size and pace to blame for the bytes that another has put on its channel.
        is_ordinary = True
        for column in _OWN_AND_PACE:
            is_ordinary &= own[column] <= _NOISE
        if is_ordinary:
            for column in _VOLUMES:
                own[column] = 0
        for column in range(_COUNT):
            inverse = np.float32(1) / np.float32(spreads[reference, column])
            scale, shift = np.float32(UNIT) * inverse, -np.float32(highs[reference, column]) * inverse
            if own[column] == 0:  # what the flow isn't to blame for, the network sees as no more than usual
                scale, shift = np.float32(0), min(measures[column] * scale + shift, np.float32(0))
            own[_FIRST_STRETCH + column], own[_FIRST_SHIFT + column] = scale - np.float32(1), shift
            own[column] = np.log(np.float32(1) + own[column]) if own[column] > _NOISE else 0
