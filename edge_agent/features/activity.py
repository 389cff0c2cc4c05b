"""Measures each flow and the activity around it. Nothing here depends on the site's habits or the model.

Counters fade exponentially and live in a cache of fixed size. A flood of forged addresses can push idle counters out,
which makes their devices look quieter, never stranger.
"""

import numpy as np

from edge_agent.compiled import kernel, mix, signed
from edge_agent.features.catalog import BURST_SECONDS, DAY_SECONDS, MEASURE_NAMES, TREND_SECONDS
from edge_agent.features.services import has_failed, is_to_group, is_web, services_of
from edge_agent.flows.record import ARP, FLOW, SCTP, TCP, UDP
from edge_agent.inventory.devices import Inventory
from edge_agent.inventory.records import BORROWED, END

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

_A_PAUSE = 1 - np.exp(-45 / TREND_SECONDS)  # how new a channel is after the 45 s that separate two visits
_LONG_AWAY = 0.99  # and a source after two hours or more
_WAYS = 4
# `trend` counts events and `total` sums an amount, both over the trend's horizon.
_COUNTER = np.dtype([("tag", "u4"), ("time", "u4"), ("burst", "f4"), ("trend", "f4"), ("total", "f4"), ("day", "f4")])
_MEASURES = np.dtype([(name, "f4") for name in MEASURE_NAMES])
_CHANNEL, _PORT, _PAIR, _USE, _SOURCE, _DESTINATION, _SITE = range(7)


class Activity:
    def __init__(self, capacity: int = 1 << 17, inventory: Inventory | None = None) -> None:
        self._counters = np.zeros((_SITE + 1, capacity), _COUNTER)
        self.inventory = Inventory() if inventory is None else inventory

    def snapshot(self) -> np.ndarray:
        """The counters in use, for `resume`."""
        counters = self._counters.reshape(-1)
        places = np.flatnonzero(counters["tag"])
        kept = np.empty(len(places), [("place", "u4"), ("counter", _COUNTER)])
        kept["place"], kept["counter"] = places, counters[places]
        return kept

    def resume(self, snapshot: np.ndarray) -> None:
        self._counters.reshape(-1)[snapshot["place"]] = snapshot["counter"]

    def observe(self, flows: np.ndarray) -> np.ndarray:
        flows = np.ascontiguousarray(flows)
        seen = np.zeros(len(flows), OBSERVATION)
        _flow_bytes(seen)[:] = flows.view(np.uint8).reshape(-1, FLOW.itemsize)
        seen["service"] = services = services_of(flows)
        seen["to_group"] = to_group = is_to_group(flows, services)
        seen["failed"] = has_failed(flows, to_group)
        self.inventory.identify(seen)
        measured = np.zeros(len(flows), _MEASURES)
        _measure(seen, self._counters, measured)
        seen["measures"] = np.log1p(measured.view(np.float32).reshape(-1, len(MEASURE_NAMES)))
        return seen


def flows_of(seen: np.ndarray) -> np.ndarray:
    """A contiguous copy of the observations' flows."""
    return _flow_bytes(seen).copy().reshape(-1).view(FLOW)


def _flow_bytes(seen: np.ndarray) -> np.ndarray:
    return seen.view(np.uint8).reshape(-1, OBSERVATION.itemsize)[:, : FLOW.itemsize]


@kernel
def _counter(table: np.ndarray, key: np.uint64, now: int) -> tuple[int, float, float]:
    """The key's slot, faded to `now`, and how new the key is on each horizon: 1 if unseen, 0 if just seen."""
    tag = np.uint32(key >> np.uint64(32)) | np.uint32(1)
    first = signed(key & np.uint64(len(table) - _WAYS))
    slot, stalest = first, -np.inf
    for way in range(first, first + _WAYS):
        counter = table[way]
        age = abs(signed(counter["time"]) - now)  # a clock that jumps back fades counters too
        if counter["tag"] == tag:
            if age == 0:
                return way, 0.0, 0.0
            burst, trend = np.exp(-min(age / BURST_SECONDS, 30.0)), np.exp(-min(age / TREND_SECONDS, 30.0))
            counter["time"] = now
            counter["burst"] *= burst
            counter["trend"], counter["total"] = counter["trend"] * trend, counter["total"] * trend
            if counter["day"]:
                counter["day"] *= np.exp(-min(age / DAY_SECONDS, 30.0))
            return way, 1 - burst, 1 - trend
        staleness = np.inf if counter["tag"] == 0 else (age + 1) / (1 + counter["burst"] + counter["trend"])
        if staleness > stalest:
            slot, stalest = way, staleness
    counter = table[slot]
    counter["tag"], counter["time"] = tag, now
    counter["burst"] = counter["trend"] = counter["total"] = counter["day"] = 0
    return slot, 1.0, 1.0


@kernel
def _measure(seen: np.ndarray, tables: np.ndarray, out: np.ndarray) -> None:
    for index in range(len(seen)):
        one, measured = seen[index], out[index]
        flow, service = one["flow"], np.uint64(one["service"])
        now = signed(flow["emitted"]) & 0xFFFFFFFF
        source_key = one["src"]["device"]
        destination_key = mix(flow["dest_hi"], flow["dest_lo"]) if one["to_group"] else one["dest"]["device"]
        pair_key = mix(source_key, destination_key)
        has_ports = flow["proto"] == TCP or flow["proto"] == UDP or flow["proto"] == SCTP
        port = service if flow["dest_port"] < 1024 else np.uint64(flow["dest_port"])

        slot, _, new_host = _counter(tables[_CHANNEL], mix(pair_key, service), now)
        channel = tables[_CHANNEL, slot]
        _, new_target, new_port = _counter(tables[_PORT], mix(pair_key, port), now)
        slot, new_source, _ = _counter(tables[_PAIR], pair_key, now)
        pair = tables[_PAIR, slot]
        use = tables[_USE, _counter(tables[_USE], mix(source_key, service), now)[0]]
        slot, _, new_here = _counter(tables[_SOURCE], source_key, now)
        source = tables[_SOURCE, slot]
        destination = tables[_DESTINATION, _counter(tables[_DESTINATION], destination_key, now)[0]]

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
        if new_here > _LONG_AWAY:
            site = tables[_SITE, _counter(tables[_SITE], np.uint64(0), now)[0]]
            site["burst"] += 1
            measured["new_sources"] = site["burst"]
        measured["address_claims"] = source["trend"] if is_false_claim else 0
