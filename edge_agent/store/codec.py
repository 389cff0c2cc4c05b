"""A site and its incidents as sealed values: JSON, and NumPy arrays whose fields are named."""

import io
import json
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import asdict, dataclass, field, fields
from itertools import chain
from typing import Any

import numpy as np

from calibration.heads import Heads
from edge_agent.flows.record import widened
from edge_agent.incidents.finding import Account
from edge_agent.incidents.incident import Behaviour, Incident
from edge_agent.incidents.kinds import KIND_NAMED
from edge_agent.rows import Rows
from edge_agent.site.site import EPISODE, Site
from edge_agent.site.timeline import Timeline
from edge_agent.store.database import seal, unseal

_FACTS = ("graph_hash", "age", "flows", "fitted_at", "operations_since", "is_calibrated")
_ROWS_A_PART = 8192  # so that neither saving nor loading holds a second copy of a large table


@dataclass
class Profile:
    """The site, and what a live agent was in the middle of."""

    site: Site = field(default_factory=Site)
    timeline: Timeline = field(default_factory=Timeline)
    suspicions: list[Incident] = field(default_factory=list)
    counters: Iterable[np.ndarray] = ()  # of `Activity`, in parts


def sealed_json(value: object) -> bytes:
    return seal(json.dumps(value).encode())


def json_in(sealed: bytes) -> Any:
    return json.loads(unseal(sealed))


def plain_incident(incident: Incident) -> dict[str, Any]:
    plain = {item.name: getattr(incident, item.name) for item in fields(Incident)}
    plain |= {name: sorted(value) for name, value in plain.items() if isinstance(value, set)}
    behaviours = [[key, each.words, each.size, each.told_size] for key, each in incident.behaviours.items()]
    return plain | {"kind": incident.kind.name, "account": asdict(incident.account), "behaviours": behaviours}


def incident_of(plain: dict[str, Any]) -> Incident:
    rebuilt: dict[str, Any] = {
        "kind": KIND_NAMED[plain["kind"]],
        "account": Account(**plain["account"]),
        "account_weight": tuple(plain["account_weight"]),
        "behaviours": {key: Behaviour(*rest) for key, *rest in plain["behaviours"]},
        **{name: set(plain[name]) for name in ("services", "hosts", "ports")},
    }
    return Incident(**plain | rebuilt)


def _tables(site: Site) -> dict[str, Rows]:
    return {"habits": site.habits, "operations": site.operations, **site.inventory.tables}


def parts_of(profile: Profile) -> Iterator[tuple[str, bytes]]:
    site = profile.site
    facts = {name: getattr(site, name) for name in _FACTS} | {"timeline_width": profile.timeline.width}
    facts["rows"] = {name: len(rows) for name, rows in _tables(site).items()}
    yield "facts", sealed_json(facts)
    yield "suspicions", sealed_json([*map(plain_incident, profile.suspicions)])
    arrays = {"episodes": site.episodes, "windows": site.windows, "lots": site.lots, "clock": site.inventory.clock}
    arrays |= {"timeline": profile.timeline.points, **(site.heads._asdict() if site.heads else {})}
    for name, rows in _tables(site).items():
        arrays |= {f"{name} {at}": rows.all[at : at + _ROWS_A_PART] for at in range(0, len(rows), _ROWS_A_PART)}
    counters = ((f"counters {number}", part) for number, part in enumerate(profile.counters))
    for name, array in chain(arrays.items(), counters):
        content = io.BytesIO()
        np.save(content, array)
        yield name, seal(content.getvalue())


def profile_of(names: Collection[str], part: Callable[[str], bytes]) -> Profile:
    """Asks for the parts one at a time."""

    def array(name: str) -> np.ndarray:
        return np.load(io.BytesIO(unseal(part(name))))

    facts = json_in(part("facts"))
    site = Site(**{name: facts[name] for name in _FACTS})
    site.episodes = widened(array("episodes"), EPISODE)
    if (windows := array("windows")).shape[2] == site.windows.shape[2]:  # or else new ones are drawn
        site.windows, site.lots = windows, array("lots")
    site.heads = Heads(*map(array, Heads._fields)) if Heads._fields[0] in names else None
    site.inventory.clock[:] = array("clock")
    site.inventory.take_changes()
    for name, rows in _tables(site).items():
        starts = range(0, facts["rows"].get(name, 0), _ROWS_A_PART)
        rows.fill(widened(array(f"{name} {at}"), rows.all.dtype) for at in starts)
    return Profile(
        site,
        Timeline(array("timeline"), facts["timeline_width"]),
        [*map(incident_of, json_in(part("suspicions")))],
        [array(name) for name in names if name.startswith("counters")],
    )
