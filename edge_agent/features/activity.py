"""Measures each flow and the activity around it. Nothing here depends on the site's habits or the model.

Counters fade exponentially and live in a cache of fixed size. Losing one makes its device look quieter, never stranger.
While new sources throng, each must come back to earn counters of its own, so that a forged flood spares a slow beacon.
"""

from collections.abc import Iterable, Iterator

import numpy as np

from edge_agent.compiled import inlined, kernel, mix, signed
from edge_agent.features.catalog import BURST_SECONDS, DAY_SECONDS, MEASURE_NAMES, TREND_SECONDS, VISIT_GAP_SECONDS
from edge_agent.features.services import has_failed, is_to_group, is_web, service_of
from edge_agent.flows.record import ARP, FLOW, SCTP, TCP, UDP
from edge_agent.inventory.devices import Inventory
from edge_agent.inventory.records import BORROWED, END
from edge_agent.processor import AHEAD, copy_record, prefetch

_MEASURED_FIELDS = [
    ("flow", FLOW),
    ("service", "u4"),
    ("to_group", "?"),
    ("failed", "?"),
    ("measures", "f4", len(MEASURE_NAMES)),  # log(1 + value)
]
MEASURED_FLOW = np.dtype(_MEASURED_FIELDS, align=True)  # as checkpoints store them
# `web_servers` is how many the source has turned to outside, for the first time, in about the last half day,
# and `web_flows` how many flows it has had with any in the last half hour.
OBSERVATION = np.dtype(
    [*_MEASURED_FIELDS, ("src", END), ("dest", END), ("web_servers", "f4"), ("web_flows", "f4")], align=True
)

_A_PAUSE = 1 - np.exp(-VISIT_GAP_SECONDS / TREND_SECONDS)  # how new a channel is after one
_LONG_AWAY = 0.99  # and a source after two hours or more
_THRONG = 1000  # new sources within seconds
_FADED = 0.01  # what is left of a counter that is no longer worth storing
_AT_ONCE = 4096  # flows or counters; so many stay in the processor's cache
_WAYS = 4
# `trend` counts events and `total` sums an amount, both over the trend's horizon.
_COUNTER = np.dtype([("tag", "u4"), ("time", "u4"), ("burst", "f4"), ("trend", "f4"), ("total", "f4"), ("day", "f4")])
_STORED = np.dtype([("place", "u4"), ("counter", _COUNTER)])
_MEASURES = np.dtype([(name, "f4") for name in MEASURE_NAMES])
_CHANNEL, _PORT, _PAIR, _USE, _SOURCE, _DESTINATION, _SITE = range(7)
_Query = tuple[np.ndarray, int, tuple[np.uint64, ...], int]  # the counters, a table's size, a flow's keys and time


class Activity:
    def __init__(self, capacity: int = 1 << 17, inventory: Inventory | None = None) -> None:
        # A table for each kind of key, the site's one set, and a spare counter for each kind.
        self._counters, self._capacity = np.zeros(_SITE * capacity + _WAYS + _SITE, _COUNTER), capacity
        self.inventory = Inventory() if inventory is None else inventory

    def snapshot(self) -> Iterator[np.ndarray]:
        """The counters that haven't faded by the latest flow, a part at a time, for `resume`."""
        now = int(self.inventory.clock["time"][0]) & 0xFFFFFFFF
        for start in range(0, len(self._counters), 8 * _AT_ONCE):
            part = self._counters[start : start + 8 * _AT_ONCE]
            ages = np.abs(part["time"].astype(np.int64) - now)
            lately = (1 + part["trend"] + part["total"]) * np.exp(-ages / TREND_SECONDS)
            is_felt = np.maximum(lately, part["day"] * np.exp(-ages / DAY_SECONDS)) > _FADED
            if len(places := np.flatnonzero(is_felt & (part["tag"] != 0))):
                kept = np.empty(len(places), _STORED)
                kept["place"], kept["counter"] = start + places, part.take(places)
                yield kept

    def resume(self, snapshot: Iterable[np.ndarray]) -> None:
        for part in snapshot:
            self._counters[part["place"]] = part["counter"]

    def observe(self, flows: np.ndarray) -> np.ndarray:
        flows, seen = np.ascontiguousarray(flows), np.zeros(len(flows), OBSERVATION)
        for start in range(0, len(flows), _AT_ONCE):
            self._fill(seen[start : start + _AT_ONCE], flows[start : start + _AT_ONCE])
        return seen

    def _fill(self, seen: np.ndarray, flows: np.ndarray) -> None:
        _classify(flows, seen)
        self.inventory.identify(seen)
        measured = np.zeros(len(flows), _MEASURES)
        _measure(seen, self._counters, self._capacity, measured)
        seen["measures"] = np.log1p(measured.view(np.float32).reshape(-1, len(MEASURE_NAMES)))


def flows_of(seen: np.ndarray) -> np.ndarray:
    """A contiguous copy of the observations' flows."""
    return seen.view(np.uint8).reshape(-1, OBSERVATION.itemsize)[:, : FLOW.itemsize].copy().reshape(-1).view(FLOW)


def to_groups(flows: np.ndarray) -> np.ndarray:
    """Which flows are broadcasts or multicasts."""
    seen = np.zeros(len(flows), OBSERVATION)
    _classify(np.ascontiguousarray(flows), seen)
    return seen["to_group"]


@kernel
def _classify(flows: np.ndarray, seen: np.ndarray) -> None:
    for index in range(len(flows)):
        flow, one = flows[index], seen[index]
        copy_record(one["flow"], flow)
        one["service"] = service_of(flow)
        one["to_group"] = is_to_group(flow, signed(one["service"]))
        one["failed"] = has_failed(flow) and not one["to_group"]


@inlined
def _keys(one: np.void) -> tuple[np.uint64, ...]:
    """An OBSERVATION's key in each table."""
    flow, service, source = one["flow"], np.uint64(one["service"]), one["src"]["device"]
    destination = mix(flow["dest_hi"], flow["dest_lo"]) if one["to_group"] else one["dest"]["device"]
    pair, port = mix(source, destination), service if flow["dest_port"] < 1024 else np.uint64(flow["dest_port"])
    return mix(pair, service), mix(pair, port), pair, mix(source, service), source, destination, np.uint64(0)


@inlined
def _first_way(table: int, capacity: int, key: np.uint64) -> int:
    return table * capacity + signed(key & np.uint64(capacity - _WAYS))


@inlined
def _counter(query: _Query, table: int, is_admitted: bool) -> tuple[int, float, float]:
    """The counter's slot, faded to now, and how new its key is on each horizon: 1 if unseen, 0 if just seen."""
    counters, capacity, keys, now = query
    tag, first = np.uint32(keys[table] >> np.uint64(32)) | np.uint32(1), _first_way(table, capacity, keys[table])
    for way in range(first, first + _WAYS):
        counter = counters[way]
        if counter["tag"] == tag:
            age = abs(signed(counter["time"]) - now)  # a clock that jumps back fades counters too
            if age == 0:
                return way, 0.0, 0.0
            burst, trend = np.exp(-min(age / BURST_SECONDS, 30.0)), np.exp(-min(age / TREND_SECONDS, 30.0))
            counter["time"] = now
            counter["burst"] *= burst
            counter["trend"], counter["total"] = counter["trend"] * trend, counter["total"] * trend
            if counter["day"]:
                counter["day"] *= np.exp(-min(age / DAY_SECONDS, 30.0))
            return way, 1 - burst, 1 - trend
    slot = _stalest(counters, first, now) if is_admitted else len(counters) - 1 - table
    counter = counters[slot]
    counter["tag"], counter["time"] = tag * is_admitted, now
    counter["burst"] = counter["trend"] = counter["total"] = counter["day"] = 0
    return slot, 1.0, 1.0


@inlined
def _stalest(counters: np.ndarray, first: int, now: int) -> int:
    slot, most = first, -np.inf
    for way in range(first, first + _WAYS):
        counter = counters[way]
        if counter["tag"] == 0:
            return way
        staleness = (abs(signed(counter["time"]) - now) + 1) / (1 + counter["burst"] + counter["trend"])
        if staleness > most:
            slot, most = way, staleness
    return slot


@kernel
def _measure(seen: np.ndarray, counters: np.ndarray, capacity: int, out: np.ndarray) -> None:
    for index in range(len(seen)):
        coming = _keys(seen[min(index + AHEAD // 4, len(seen) - 1)])
        for table in range(_SITE):
            for way in range(_WAYS):
                prefetch(counters, _first_way(table, capacity, coming[table]) + way)
        one, measured = seen[index], out[index]
        flow = one["flow"]
        query = counters, capacity, _keys(one), signed(flow["emitted"]) & 0xFFFFFFFF
        has_ports = flow["proto"] == TCP or flow["proto"] == UDP or flow["proto"] == SCTP

        slot, _, new_here = _counter(query, _SOURCE, True)
        source = counters[slot]
        if new_here > _LONG_AWAY:
            site = counters[_counter(query, _SITE, True)[0]]
            site["burst"] += 1
            measured["new_sources"] = site["burst"]
        is_admitted = measured["new_sources"] < _THRONG
        slot, _, new_host = _counter(query, _CHANNEL, is_admitted)
        channel = counters[slot]
        _, new_target, new_port = _counter(query, _PORT, is_admitted)
        slot, new_source, _ = _counter(query, _PAIR, is_admitted)
        pair, use = counters[slot], counters[_counter(query, _USE, is_admitted)[0]]
        destination = counters[_counter(query, _DESTINATION, True)[0]]

        is_false_claim = flow["proto"] == ARP and max(one["src"]["claim"], one["dest"]["claim"]) >= BORROWED
        is_browsing = one["dest"]["is_outside"] and not one["failed"] and is_web(one["service"])
        source["day"] += is_browsing and channel["day"] == 0
        source["total"] += is_browsing
        one["web_servers"], one["web_flows"] = source["day"], source["total"]
        channel["burst"] += flow["src_packets"]
        channel["trend"] += 1
        channel["total"] += flow["src_bytes"]
        channel["day"] += new_host > _A_PAUSE and not flow["continued"]
        pair["trend"] += new_port * has_ports
        use["burst"] += 1
        use["trend"] += (
            new_host if flow["src_packets"] or not flow["dest_packets"] else 0
        )  # a lone answer reaches nobody
        use["total"] += one["failed"]
        source["burst"] += new_target
        source["trend"] += flow["src_packets"] if is_false_claim else 0
        destination["burst"] += new_source

        measured["packets_sent"], measured["duration"] = flow["src_packets"], max(flow["end"] - flow["start"], 0.0)
        measured["bytes_sent"], measured["bytes_received"] = flow["src_bytes"], flow["dest_bytes"]
        measured["size_sent"] = flow["src_bytes"] / max(flow["src_packets"], 1)
        measured["size_received"] = flow["dest_bytes"] / max(flow["dest_packets"], 1)
        measured["flow_burst"], measured["flow_trend"] = use["burst"], channel["trend"]
        measured["packet_burst"], measured["byte_trend"] = channel["burst"], channel["total"]
        measured["hosts_contacted"], measured["ports_contacted"] = use["trend"], max(pair["trend"], 1)
        measured["target_burst"], measured["failures"] = source["burst"], use["total"]
        measured["sources"], measured["visits"] = destination["burst"], channel["day"]
        measured["address_claims"] = source["trend"] if is_false_claim else 0
