"""A site's habits, from its normal flows, and each new flow's features relative to them."""

from dataclasses import dataclass

import numpy as np

from edge_agent.features.catalog import FEATURES, MEASURE_NAMES, MEASURES
from edge_agent.features.identity import GROUP, Identities
from edge_agent.features.keys import KeySet
from edge_agent.features.roaming import Roaming
from edge_agent.features.services import hashed, is_private, service_traits
from edge_agent.flows.record import SYN, TCP

GAP_SECONDS = 600.0  # a longer silence is a gap in the capture, and counts as this long
_COUNT = len(MEASURES)
_TOLERANCES = np.array([measure.tolerance for measure in MEASURES], np.float32)
_SUMS = ("flow_trend", "byte_trend", "visits")
_HORIZONS = np.array([measure.horizon if measure.name in _SUMS else 1e-9 for measure in MEASURES])
_SIZE = MEASURE_NAMES.index("size_sent")
_NEW_SOURCES = MEASURE_NAMES.index("new_sources")
_NOISE = 0.35  # spreads; a smaller excess is what any sample's maximum leaves over
_BYSTANDING = [MEASURE_NAMES.index(name) for name in ("sources", "target_burst", "ports_contacted")]
_SWEEPING = [MEASURE_NAMES.index(name) for name in ("ports_contacted", "hosts_contacted", "failures")]
_SWEEP_TARGETS = 30
_ROWS = {name: row for row, name in enumerate(FEATURES)}


def watched_seconds(seen: np.ndarray) -> float:
    return float(np.minimum(np.abs(np.diff(seen["flow"]["emitted"])), GAP_SECONDS).sum()) + 1


@dataclass(frozen=True)
class Features:
    values: np.ndarray  # (flows, FEATURES)
    sources: np.ndarray  # the devices at each end
    peers: np.ndarray
    is_stranger: np.ndarray  # the baseline doesn't know the source
    streams: np.ndarray  # the source's known use of the service, else the source, else -1


class _Keys:
    def __init__(self, seen: np.ndarray, identities: Identities, roaming: Roaming | None = None) -> None:
        """Without `roaming`, it is learned from these flows."""
        self.source, self.from_outside = identities.name(seen["flow"], "src")
        peer, to_outside = identities.name(seen["flow"], "dest")
        self.peer, self.to_outside = np.where(seen["to_group"], GROUP, peer), to_outside & ~seen["to_group"]
        routes = hashed(self.source, self.peer)
        self.roaming = roaming or Roaming(seen, routes)
        self.service = self.roaming.services(seen["service"], routes).astype(np.uint64)
        self.traits = service_traits(self.service.astype(np.int64))
        self.use = hashed(self.source, self.service)
        self.channel = hashed(self.use, self.peer)
        self.offer = hashed(self.peer, self.service)
        self.pair = hashed(self.source, 0) + hashed(self.peer, 0)


class Baseline:
    def __init__(self, normal: np.ndarray) -> None:
        """`normal` holds at least one OBSERVATION."""
        self.seconds = watched_seconds(normal)
        self._identities = Identities(normal)
        keys = _Keys(normal, self._identities)
        self._roaming = keys.roaming
        self._hosts = KeySet(np.concatenate([keys.source, keys.peer]))
        is_shared = _sets_an_example(normal)
        self._uses, self._services = KeySet(keys.use), KeySet(keys.service[is_shared])
        self._channels, self._offers = KeySet(keys.channel), KeySet(keys.offer)
        # Any two neighbours exchange ARP and discovery sooner or later, so that doesn't make them peers.
        self._pairs, self._neighbours = KeySet(keys.pair[~keys.traits["upkeep"]]), KeySet(keys.pair)

        uses_of_channels = self._uses.members[self._channels.first]
        self._service_peers = np.bincount(uses_of_channels, minlength=len(self._uses) + 1)
        self._peer_churn = self._churn(normal, uses_of_channels)
        source_hosts = self._hosts.members[: len(normal)]
        self._device_services = np.bincount(source_hosts[self._uses.first], minlength=len(self._hosts) + 1)
        self._device_peers = np.bincount(source_hosts[self._neighbours.first], minlength=len(self._hosts) + 1)
        outward = self._neighbours.first[keys.to_outside[self._neighbours.first]]
        self._device_outside = np.bincount(source_hosts[outward], minlength=len(self._hosts) + 1)
        self._opens = np.bincount(self._uses.members, _opens(normal), len(self._uses) + 1) / np.maximum(
            self._uses.counts, 1
        )
        self.device_count = len(np.unique(keys.source[~keys.from_outside]))

        shared = normal["measures"][is_shared]
        ranges = [_ranges(normal["measures"], self._uses.members)]
        ranges += [_ranges(shared, members) for members in (self._services.members, np.zeros(len(shared), np.intp))]
        self._high, self._spread = (np.concatenate(parts) for parts in zip(*ranges, strict=True))
        # Counters were still filling during a short baseline: allow for where they would have ended up.
        filled = -np.expm1(-self.seconds / _HORIZONS)
        self._high = np.log1p(np.expm1(self._high) / filled).astype(np.float32)

    def _churn(self, normal: np.ndarray, uses_of_channels: np.ndarray) -> np.ndarray:
        """For each device and service, the share of its peers that it didn't have from the start."""
        times = np.arange(len(normal))
        joined_at = times[self._channels.first]
        use_size = self._uses.counts[uses_of_channels]
        order = np.argsort(self._uses.members, kind="stable")
        rank = np.empty(len(normal))
        rank[order] = times - np.repeat(np.cumsum(self._uses.counts) - self._uses.counts, self._uses.counts)
        is_late = rank[joined_at] >= np.maximum(use_size / 4, 1)
        return np.bincount(uses_of_channels, is_late, len(self._uses) + 1) / np.maximum(self._service_peers, 1)

    def _references(self, use: np.ndarray, service: np.ndarray) -> np.ndarray:
        """The closest range known: this device on this service, any device on this service, or the whole site."""
        return np.where(use >= 0, use, np.where(service >= 0, len(self._uses) + service, -1))

    def usual(self, seen: np.ndarray) -> np.ndarray:
        """The highest usual value of each measure, (flows, MEASURES), in the measures' own units."""
        keys = _Keys(seen, self._identities, self._roaming)
        reference = self._references(self._uses.find(keys.use), self._services.find(keys.service))
        return np.expm1(self._high[reference])

    def features(self, seen: np.ndarray) -> Features:
        flows, measures, keys = seen["flow"], seen["measures"], _Keys(seen, self._identities, self._roaming)
        use, service = self._uses.find(keys.use), self._services.find(keys.service)
        device, peer = self._hosts.find(keys.source), self._hosts.find(keys.peer)
        reference = self._references(use, service)
        excess = measures - self._high.take(reference, axis=0)
        excess[:, _NEW_SOURCES] *= device < 0  # when the agent starts, the site's own devices all turn up at once
        is_new_channel = self._channels.find(keys.channel) < 0
        # A known channel is no part of a crowd or a sweep, even if its victim or its own source is in one.
        excess[:, _BYSTANDING] *= is_new_channel[:, None]
        excess /= self._spread.take(reference, axis=0)
        is_new_pair = np.where(keys.traits["upkeep"], self._neighbours.find(keys.pair), self._pairs.find(keys.pair)) < 0
        named = {
            "new_device": device < 0,
            "new_peer": is_new_pair,
            "new_service": use < 0,
            "new_channel": is_new_channel,
            "new_site_service": (service < 0) & (use < 0),
            "new_site_peer": peer < 0,
            **keys.traits,
            "to_group": seen["to_group"],
            "to_outside": keys.to_outside,
            "from_outside": keys.from_outside,
            "answered": flows["dest_packets"] > 0,
            "failed": seen["failed"],
            "opened": _opens(seen),
            "continued": flows["continued"],
            "usage": np.log1p(self._uses.counts[use]),
            "service_peers": np.log1p(self._service_peers[use]),
            "peer_churn": self._peer_churn[use],
            "device_services": np.log1p(self._device_services[device]),
            "device_peers": np.log1p(self._device_peers[device]),
            "peer_serves": self._offers.find(keys.offer) >= 0,
            "device_outside": np.log1p(self._device_outside[device]),
            "site_outside": np.log1p(self._device_outside.sum()),
            "usually_opens": np.sqrt(self._opens[use]),
            "size_spread": np.log(self._spread[reference, _SIZE]),
            "baseline_is_brief": np.exp(-self.seconds / 7200),  # the chance that it missed a two-hourly habit
            "baseline_span": np.log(min(max(self.seconds, 60.0), 2 * 86400.0)),
        }
        values = np.empty((len(FEATURES), len(seen)), np.float32)
        values[:_COUNT] = np.log1p(np.where(excess > _NOISE, excess, 0)).T
        values[_ROWS[MEASURE_NAMES[0]] :][:_COUNT] = measures.T
        for name, column in named.items():
            values[_ROWS[name]] = column
        streams = np.where(use >= 0, use, np.where(device >= 0, len(self._uses) + device, -1))
        return Features(values.T, keys.source, keys.peer, device < 0, streams)


def _sets_an_example(normal: np.ndarray) -> np.ndarray:
    """The flows that show what any device may do. A sweep that the site tolerates speaks for its own source alone."""
    ports, hosts, failures = (normal["measures"][:, column] > np.log(_SWEEP_TARGETS) for column in _SWEEPING)
    is_sweep = ports | (hosts & failures & is_private(normal["flow"]["dest_hi"], normal["flow"]["dest_lo"]))
    return is_sweep if is_sweep.all() else ~is_sweep


def _opens(seen: np.ndarray) -> np.ndarray:
    return (seen["flow"]["proto"] == TCP) & (seen["flow"]["src_flags"] & SYN != 0)


def _ranges(measures: np.ndarray, members: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each group's highest measures, and the unit in which an excess over them is counted."""
    counts = np.bincount(members)
    starts = np.cumsum(counts) - counts
    grouped = measures[np.argsort(members, kind="stable")].astype(np.float64)
    mean = np.add.reduceat(grouped, starts) / counts[:, None]
    deviation = np.sqrt(np.maximum(np.add.reduceat(grouped**2, starts) / counts[:, None] - mean**2, 0))
    spread = _TOLERANCES * (1 + 2 / np.sqrt(counts[:, None])) + deviation / 2
    return np.maximum.reduceat(grouped, starts).astype(np.float32), spread.astype(np.float32)
