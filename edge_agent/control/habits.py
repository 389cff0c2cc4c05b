"""What a site's habits say of one device, and of who talks to whom."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from edge_agent.errors import UserError
from edge_agent.features.keys import KeySet, numbered
from edge_agent.features.services import hashed, service_text
from edge_agent.flows.record import address_text
from edge_agent.incidents.incident import Incident
from edge_agent.inventory.records import GROUP
from edge_agent.protocols import words
from edge_agent.protocols.record import REFUSAL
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
    rows: list[Row] = []
    for table in (site.habits.all, site.operations.all):
        own = np.flatnonzero((table["source"] == np.uint64(device)) | (table["peer"] == np.uint64(device)))
        standings, flows = _standings(table, incidents.values())[own], _flows(table)[own]
        for index in np.lexsort((-flows, -standings))[:MOST_HABITS]:
            habit = table[own[index]]
            case = incidents.get(int(habit["case"]))
            facts = {"flows": int(flows[index]), "standing": _STANDINGS[standings[index]]}
            rows.append(_described(site, habit, device) | facts | {"incident": case.name if case else ""})
    return sorted(rows, key=lambda row: (-_STANDINGS.index(row["standing"]), -row["flows"]))[:MOST_HABITS]


def _described(site: Site, habit: np.void, device: int) -> Row:
    is_outgoing, operation = int(habit["source"]) == device, ""
    other = int(habit["peer" if is_outgoing else "source"])
    if "example" in (habit.dtype.names or ()):
        example = habit["example"]
        refused = "refused:" * int(example["kind"] == REFUSAL)
        what = f"({what})" if (what := words.object_of(example)) and not refused else ""
        operation = " ".join(filter(None, (words.protocol_name(example), refused, words.operation_name(example), what)))
        address = example["dest_hi"], example["dest_lo"]
    else:
        address = habit["peer_hi"], habit["peer_lo"]
    if other != GROUP and site.inventory.address_of(other):
        peer = site.inventory.call(other)
    else:  # only a habit's peer has its address in it
        peer = address_text(*address) if is_outgoing else "a stranger"
    return {
        "direction": "out" if is_outgoing else "in",
        "peer_id": f"{other:016x}",
        "peer": peer,
        "service": service_text(int(habit["service"])),
        "operation": operation,
        "idle_seconds": max(round(site.age - float(habit["last"])), 0),
    }


def link_rows(site: Site, incidents: Mapping[int, Incident]) -> list[Row]:
    """Between confirmed devices, the busiest first. All else outside the site is one end, "outside"."""
    habits, confirmed = site.habits.all, KeySet(site.inventory.confirmed["key"])
    sources, peers = (habits[end] * confirmed.has(habits[end]) for end in ("source", "peer"))
    is_link = ((sources > 0) | habits["from_outside"]) & ((peers > 0) | habits["to_outside"])
    is_link &= (sources != peers) & (habits["peer"] != GROUP)
    sources, peers, services = sources[is_link], peers[is_link], habits["service"][is_link]
    standings, flows = _standings(habits, incidents.values())[is_link], _flows(habits)[is_link]
    links = numbered(hashed(hashed(sources, sources), peers))
    order, totals = np.lexsort((-flows, links)), np.bincount(links, flows)
    bounds, rows = np.r_[0, np.cumsum(np.bincount(links))], []
    for link in np.argsort(-totals)[:MOST_LINKS]:
        members = order[bounds[link] : bounds[link + 1]]
        source, peer = (f"{end[members[0]]:016x}" if end[members[0]] else "outside" for end in (sources, peers))
        used = [*map(service_text, dict.fromkeys(services[members].tolist()))][:_MOST_SERVICES]
        standing = _STANDINGS[standings[members].max()]
        rows.append(
            {"source": source, "peer": peer, "services": used, "flows": int(totals[link]), "standing": standing}
        )
    return rows


def _flows(habits: np.ndarray) -> np.ndarray:
    return habits["count"].astype(np.int64) + habits["recent_count"]


def _standings(habits: np.ndarray, incidents: Iterable[Incident]) -> np.ndarray:
    standings = np.where(habits["count"] > 0, _STANDINGS.index("normal"), _STANDINGS.index("new")).astype(np.int8)
    cases: dict[str, list[int]] = {"accepted": [], "reported": []}
    for incident in incidents:
        cases["accepted" if incident.state == "accepted" else "reported"].append(incident.id)
    for standing, ids in cases.items():
        standings[np.isin(habits["case"], np.array(ids, np.uint64))] = _STANDINGS.index(standing)
    return standings
