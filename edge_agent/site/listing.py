"""A site's devices as rows for people, with what their habits say of them."""

from collections import Counter, defaultdict
from functools import cache
from typing import Any

import numpy as np

from edge_agent.detectors.leeway import APPLIANCE_SERVERS
from edge_agent.features.keys import KeySet, firsts, numbered
from edge_agent.features.services import (
    CONTROL_PORTS,
    LOGIN_PORTS,
    SHARING_PORTS,
    WEB_PORTS,
    hashed,
    is_web,
    service_text,
)
from edge_agent.flows.record import TCP, UDP, address_text
from edge_agent.inventory.records import SILENT
from edge_agent.site.site import Site

_MOST_SERVICES = 32
_INDUSTRIAL, _MQTT = {*CONTROL_PORTS} - {*LOGIN_PORTS}, {1883, 8883}


def _services_by(devices: np.ndarray, habits: np.ndarray, rows: np.ndarray) -> dict[int, list[int]]:
    """The services of each of these habits' devices, the busiest first. A copy of whole habits would be too large."""
    devices, used = devices[rows], habits["service"][rows]
    keys, flows = hashed(devices, used), habits["count"][rows] + habits["recent_count"][rows]
    first = firsts(keys)
    first = first[np.lexsort((used[first], -np.bincount(numbered(keys), flows)))]
    services: dict[int, list[int]] = defaultdict(list)
    for device, service in zip(devices[first].tolist(), used[first].tolist(), strict=True):
        if len(services[device]) < _MOST_SERVICES:
            services[device].append(service)
    return services


def _role(uses: set[int], offers: set[int], is_browsing: bool) -> str:
    """By ports. The first that fits counts."""
    fitting = {
        "controller": offers & _INDUSTRIAL,
        "master": uses & _INDUSTRIAL,
        "broker": offers & _MQTT,
        "computer": is_browsing,
        "network service": offers & {53, 67, 123},
        "camera": offers & {554},
        "server": offers & {*SHARING_PORTS, *LOGIN_PORTS, *WEB_PORTS},
        "sensor": uses & {*_MQTT, 5683},
    }
    return next((role for role, fits in fitting.items() if fits), "")


def device_rows(site: Site) -> list[dict[str, Any]]:
    devices = site.inventory.confirmed
    habits, listed, text_of = site.habits.all, KeySet(devices["key"]), cache(service_text)
    used = _services_by(habits["source"], habits, listed.has(habits["source"]))
    offered = _services_by(habits["peer"], habits, listed.has(habits["peer"]) & (habits["probes"] < 0.5))
    web_servers = Counter(habits["source"][habits["to_outside"] & is_web(habits["service"])].tolist())
    addresses, known = defaultdict(list), site.inventory.addresses.all
    for device, hi, lo in known.compress(listed.has(known["device"]))[["device", "hi", "lo"]].tolist():
        addresses[device].append(address_text(hi, lo))
    rows = []
    for device in devices:
        key = int(device["key"])
        uses, offers = (
            {each & 0x1FFFF for each in found[key] if each >> 17 in (TCP, UDP)} for found in (used, offered)
        )
        facts = {
            "state": "silent" if device["state"] == SILENT else "present",
            "role": _role(uses, offers, web_servers[key] > APPLIANCE_SERVERS * max(site.age / 86400, 1)),
            "addresses": addresses[key][-_MOST_SERVICES:],
            "flows": int(device["flows"]),
            "services": [*map(text_of, used[key])],
            "offers": [*map(text_of, offered[key])],
        }
        rows.append(site.inventory.facts(device) | facts)
    return rows
