"""Measures each flow and the activity around it. Nothing here depends on the site or the model.

Counters fade exponentially and live in a cache of fixed size. A flood of forged addresses can push idle counters out,
which makes their devices look quieter, never stranger.
"""

import numpy as np

from edge_agent.compiled import inlined, kernel, mix, signed
from edge_agent.features.catalog import BURST_SECONDS, DAY_SECONDS, MEASURE_NAMES, TREND_SECONDS
from edge_agent.features.services import has_failed, is_to_group, services_of
from edge_agent.flows.record import ARP, FLOW, IPV4_PREFIX

OBSERVATION = np.dtype(
    [
        ("flow", FLOW),
        ("service", "u4"),
        ("to_group", "?"),
        ("failed", "?"),
        ("measures", "f4", len(MEASURE_NAMES)),  # log(1 + value)
    ],
    align=True,
)

OWNER_SECONDS = 900  # an address whose owner has been silent for longer is free

_A_PAUSE = 1 - np.exp(-45 / TREND_SECONDS)  # how new a channel is after the 45 s that separate two visits
_LONG_AWAY = 0.99  # and a source after two hours or more
_WAYS = 4
_COUNTER = np.dtype([("tag", "u4"), ("time", "u4"), ("burst", "f4"), ("trend", "f4"), ("trend_2", "f4"), ("day", "f4")])
_BINDING = np.dtype([("key", "u8"), ("value", "u8"), ("time", "f8")])
_MEASURED = np.dtype([(name, "f4") for name in MEASURE_NAMES])
_CHANNEL, _PORT, _PAIR, _USE, _SOURCE, _DESTINATION, _SITE = range(7)


class Activity:
    def __init__(self, capacity: int = 1 << 16) -> None:
        self._counters = np.zeros((_SITE + 1, capacity), _COUNTER)
        self._bindings = np.zeros((2, 1 << 13), _BINDING)

    def observe(self, flows: np.ndarray) -> np.ndarray:
        flows = np.ascontiguousarray(flows)
        seen = np.zeros(len(flows), OBSERVATION)
        _flow_bytes(seen)[:] = flows.view(np.uint8).reshape(-1, FLOW.itemsize)
        seen["service"] = services = services_of(flows)
        seen["to_group"] = to_group = is_to_group(flows, services)
        seen["failed"] = failed = has_failed(flows, to_group)
        measured = np.zeros(len(flows), _MEASURED)
        _measure(flows, services, failed, self._counters, self._bindings, measured)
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
            counter["trend"], counter["trend_2"] = counter["trend"] * trend, counter["trend_2"] * trend
            if counter["day"]:
                counter["day"] *= np.exp(-min(age / DAY_SECONDS, 30.0))
            return way, 1 - burst, 1 - trend
        staleness = np.inf if counter["tag"] == 0 else (age + 1) / (1 + counter["burst"] + counter["trend"])
        if staleness > stalest:
            slot, stalest = way, staleness
    counter = table[slot]
    counter["tag"], counter["time"] = tag, now
    counter["burst"] = counter["trend"] = counter["trend_2"] = counter["day"] = 0
    return slot, 1.0, 1.0


@inlined
def _claims_anothers_address(address: np.uint64, mac: np.uint64, now: float, bindings: np.ndarray) -> bool:
    """Follows who announces which address in ARP. An owner that moved on, as with a new lease, gives it up."""
    if mac == 0 or address == IPV4_PREFIX:
        return False
    size = np.uint64(bindings.shape[1])
    owner = bindings[0, mix(address, address) % size]
    if owner["key"] == address and owner["value"] != mac and abs(now - owner["time"]) < OWNER_SECONDS:
        home = bindings[1, mix(owner["value"], owner["value"]) % size]
        if home["key"] == owner["value"] and home["value"] == address:
            return True
    owner["key"], owner["value"], owner["time"] = address, mac, now
    home = bindings[1, mix(mac, mac) % size]
    home["key"], home["value"] = mac, address
    return False


@inlined
def _is_false_claim(flow: np.void, bindings: np.ndarray) -> bool:
    if flow["proto"] != ARP:
        return False
    asked = _claims_anothers_address(flow["src_lo"], flow["src_mac"], flow["emitted"], bindings)
    answerer = flow["dest_mac"] if flow["dest_packets"] else np.uint64(0)
    return _claims_anothers_address(flow["dest_lo"], answerer, flow["emitted"], bindings) or asked


@kernel
def _measure(
    flows: np.ndarray,
    services: np.ndarray,
    failed: np.ndarray,
    tables: np.ndarray,
    bindings: np.ndarray,
    out: np.ndarray,
) -> None:
    for index in range(len(flows)):
        flow, measured, service = flows[index], out[index], np.uint64(services[index])
        now = signed(flow["emitted"]) & 0xFFFFFFFF
        source_key, destination_key = mix(flow["src_hi"], flow["src_lo"]), mix(flow["dest_hi"], flow["dest_lo"])
        pair_key = mix(source_key, destination_key)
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

        is_false_claim = _is_false_claim(flow, bindings)
        channel["burst"] += flow["src_packets"]
        channel["trend"] += 1
        channel["trend_2"] += flow["src_bytes"]
        channel["day"] += new_host > _A_PAUSE and not flow["continued"]
        pair["trend"] += new_port
        use["burst"] += 1
        use["trend"] += new_host
        use["trend_2"] += failed[index]
        source["burst"] += new_target
        source["trend"] += flow["src_packets"] if is_false_claim else 0
        destination["burst"] += new_source

        measured["packets_sent"], measured["duration"] = flow["src_packets"], max(flow["end"] - flow["start"], 0.0)
        measured["bytes_sent"], measured["bytes_received"] = flow["src_bytes"], flow["dest_bytes"]
        measured["size_sent"] = flow["src_bytes"] / max(flow["src_packets"], 1)
        measured["size_received"] = flow["dest_bytes"] / max(flow["dest_packets"], 1)
        measured["flow_burst"], measured["flow_trend"] = use["burst"], channel["trend"]
        measured["packet_burst"], measured["byte_trend"] = channel["burst"], channel["trend_2"]
        measured["hosts_contacted"], measured["ports_contacted"] = use["trend"], pair["trend"]
        measured["target_burst"], measured["failures"] = source["burst"], use["trend_2"]
        measured["sources"], measured["visits"] = destination["burst"], channel["day"]
        if new_here > _LONG_AWAY:
            site = tables[_SITE, _counter(tables[_SITE], np.uint64(0), now)[0]]
            site["burst"] += 1
            measured["new_sources"] = site["burst"]
        measured["address_claims"] = source["trend"] if is_false_claim else 0
