"""A site's devices as rows for people, with what their habits say of them."""

from collections import defaultdict
from typing import Any

import numpy as np

from edge_agent.features.services import hashed, service_text
from edge_agent.inventory.records import SILENT
from edge_agent.site.site import Site

_MOST_SERVICES = 32


def _services_by(end: str, habits: np.ndarray) -> dict[int, list[str]]:
    """The services of each "source" or "peer", the busiest first."""
    _, first, members = np.unique(hashed(habits[end], habits["service"]), return_index=True, return_inverse=True)
    first = first[np.argsort(-np.bincount(members, habits["count"] + habits["recent_count"]), kind="stable")]
    services: dict[int, list[str]] = defaultdict(list)
    for device, service in zip(habits[end][first].tolist(), habits["service"][first].tolist(), strict=True):
        if len(services[device]) < _MOST_SERVICES:
            services[device].append(service_text(service))
    return services


def device_rows(site: Site) -> list[dict[str, Any]]:
    habits = site.habits.all[["source", "peer", "service", "count", "recent_count", "probes"]]
    used, offered = _services_by("source", habits), _services_by("peer", habits[habits["probes"] < 0.5])
    return [
        site.inventory.facts(device)
        | {
            "state": "silent" if device["state"] == SILENT else "present",
            "flows": int(device["flows"]),
            "services": used[int(device["key"])],
            "offers": offered[int(device["key"])],
        }
        for device in site.inventory.confirmed
    ]
