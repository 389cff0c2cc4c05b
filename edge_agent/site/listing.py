"""A site's devices as rows for people, with what their habits say of them."""

from collections import Counter, defaultdict
from typing import Any

import numpy as np

from edge_agent.detectors.leeway import APPLIANCE_SERVERS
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


def _services_by(end: str, habits: np.ndarray) -> dict[int, list[int]]:
    """The services of each "source" or "peer", the busiest first."""
    _, first, members = np.unique(hashed(habits[end], habits["service"]), return_index=True, return_inverse=True)
    first = first[np.argsort(-np.bincount(members, habits["count"] + habits["recent_count"]), kind="stable")]
    services: dict[int, list[int]] = defaultdict(list)
    for device, service in zip(habits[end][first].tolist(), habits["service"][first].tolist(), strict=True):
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
    habits = site.habits.all[["source", "peer", "service", "count", "recent_count", "probes", "to_outside"]]
    used, offered = _services_by("source", habits), _services_by("peer", habits[habits["probes"] < 0.5])
    web_servers = Counter(habits["source"][habits["to_outside"] & is_web(habits["service"])].tolist())
    addresses = defaultdict(list)
    for device, hi, lo in site.inventory.addresses.all[["device", "hi", "lo"]].tolist():
        addresses[device].append(address_text(hi, lo))
    rows = []
    for device in site.inventory.confirmed:
        key = int(device["key"])
        uses, offers = (
            {each & 0x1FFFF for each in found[key] if each >> 17 in (TCP, UDP)} for found in (used, offered)
        )
        facts = {
            "state": "silent" if device["state"] == SILENT else "present",
            "role": _role(uses, offers, web_servers[key] > APPLIANCE_SERVERS * max(site.age / 86400, 1)),
            "addresses": addresses[key][-_MOST_SERVICES:],
            "flows": int(device["flows"]),
            "services": [*map(service_text, used[key])],
            "offers": [*map(service_text, offered[key])],
        }
        rows.append(site.inventory.facts(device) | facts)
    return rows
