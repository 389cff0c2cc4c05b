"""What a site's habits say of one device, and of who talks to whom."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from edge_agent.errors import UserError
from edge_agent.features.services import hashed, service_text
from edge_agent.flows.record import address_text
from edge_agent.incidents.incident import Incident
from edge_agent.inventory.records import GROUP
from edge_agent.site.site import Site

MOST_HABITS = 2000
MOST_LINKS = 5000
_STANDINGS = ("normal", "accepted", "new", "reported")  # the later, the more it wants a look
_MOST_SERVICES = 8

Row = dict[str, Any]


def find_device(devices: Sequence[Row], text: str) -> Row:
    """By id, address, MAC address or name. An address that several have had is its present holder's."""
    wanted = text.lower()
    found = [row for row in devices if wanted in (row["id"], row["address"], row["mac"], row["name"].lower())]
    found = found or [row for row in devices if wanted in row.get("addresses", ())]
    if len(found) > 1 and any(row["name"].lower() == wanted for row in found):
        raise UserError(f"{len(found)} devices are named {text!r}; give an id or address from edge-agent devices")
    if not found:
        raise UserError(f"no device is known as {text!r}; give an id, address or name from edge-agent devices")
    return max(found, key=lambda row: row["last_seen"])


def habit_rows(site: Site, incidents: Mapping[int, Incident], device: int) -> list[Row]:
    """What the device does and what is done to it: the reported and the new first, then the busiest."""
    habits = site.habits.all
    habits = habits[(habits["source"] == device) | (habits["peer"] == device)]
    standings, flows = _standings(habits, incidents.values()), _flows(habits)
    rows = []
    for index in np.lexsort((-flows, -standings))[:MOST_HABITS]:
        habit = habits[index]
        is_outgoing, case = habit["source"] == device, incidents.get(int(habit["case"]))
        other = habit["peer" if is_outgoing else "source"]
        rows.append(
            {
                "direction": "out" if is_outgoing else "in",
                "peer_id": f"{other:016x}",
                "peer": _called(site, other, habit if is_outgoing else None),
                "service": service_text(int(habit["service"])),
                "operation": "",
                "flows": int(flows[index]),
                "idle_seconds": max(round(site.age - float(habit["last"])), 0),
                "standing": _STANDINGS[standings[index]],
                "incident": case.name if case else "",
            }
        )
    return rows


def link_rows(site: Site, incidents: Mapping[int, Incident]) -> list[Row]:
    """Between confirmed devices, the busiest first. All else outside the site is one end, "outside"."""
    habits, confirmed = site.habits.all, site.inventory.confirmed["key"]
    sources, peers = (np.where(np.isin(habits[end], confirmed), habits[end], 0) for end in ("source", "peer"))
    is_link = ((sources > 0) | habits["from_outside"]) & ((peers > 0) | habits["to_outside"]) & (sources != peers)
    habits = habits[["service", "case", "count", "recent_count"]][is_link & (habits["peer"] != GROUP)]
    sources, peers = (end[is_link & (site.habits.all["peer"] != GROUP)] for end in (sources, peers))
    _, links = np.unique(hashed(hashed(sources, sources), peers), return_inverse=True)
    standings, flows = _standings(habits, incidents.values()), _flows(habits)
    order = np.lexsort((-flows, links))
    members = np.split(order, np.flatnonzero(np.diff(links[order])) + 1)
    totals = np.bincount(links, flows)
    return [
        {
            "source": f"{sources[members[link][0]]:016x}" if sources[members[link][0]] else "outside",
            "peer": f"{peers[members[link][0]]:016x}" if peers[members[link][0]] else "outside",
            "services": [*map(service_text, dict.fromkeys(habits["service"][members[link][:_MOST_SERVICES]].tolist()))],
            "flows": int(totals[link]),
            "standing": _STANDINGS[standings[members[link]].max()],
        }
        for link in np.argsort(-totals)[:MOST_LINKS]
    ]


def _flows(habits: np.ndarray) -> np.ndarray:
    return habits["count"].astype(np.int64) + habits["recent_count"]


def _standings(habits: np.ndarray, incidents: Iterable[Incident]) -> np.ndarray:
    standings = np.where(habits["count"] > 0, _STANDINGS.index("normal"), _STANDINGS.index("new"))
    cases: dict[str, list[int]] = {"accepted": [], "reported": []}
    for incident in incidents:
        cases["accepted" if incident.state == "accepted" else "reported"].append(incident.id)
    for standing, ids in cases.items():
        standings[np.isin(habits["case"], np.array(ids, np.uint64))] = _STANDINGS.index(standing)
    return standings


def _called(site: Site, device: np.uint64, habit: np.void | None) -> str:
    """`habit` has the device as its peer, and so knows an address even where the inventory doesn't."""
    if device != GROUP and site.inventory.devices.find(np.array([device]))[0] >= 0:
        return site.inventory.call(int(device))
    return address_text(habit["peer_hi"], habit["peer_lo"]) if habit is not None else "a stranger"
