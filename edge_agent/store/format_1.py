"""Reads a state folder of format 1, whose profile was a sample of flows, by replaying those into habits."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from edge_agent.detectors.flows import SIZES, behaviour_keys
from edge_agent.detectors.words import Describer
from edge_agent.errors import UserError
from edge_agent.features.services import is_probe, service_text
from edge_agent.files import private_folder
from edge_agent.flows.record import TCP, UDP
from edge_agent.habits.table import habit_keys, tally
from edge_agent.incidents import kinds
from edge_agent.incidents.finding import ANY, Account
from edge_agent.incidents.incident import Behaviour, Incident
from edge_agent.site.learning import identified, site_from
from edge_agent.site.site import Site
from edge_agent.site.timeline import Timeline
from edge_agent.store.codec import Profile

log = logging.getLogger(__name__)

FILES = ("profile.npz", "profile.backup.npz", "profile.previous.npz", "progress.npz", "incidents")
_FLOW_KEYS = ("src_ip", "dest_ip", "src_port", "dest_port", "proto", "community_id", "ether")
_KINDS = {
    "ports_contacted": kinds.PORT_SCAN,
    "hosts_contacted": kinds.HOST_SWEEP,
    "address_claims": kinds.BORROWED_ADDRESS,
    "new_device": kinds.NEW_DEVICE,
}


def read(folder: Path) -> tuple[Profile | None, dict[int, Incident]]:
    site, accepted = _site(folder / "profile.npz") or _site(folder / "profile.backup.npz") or (None, [])
    profile = Profile(site) if site else None
    with _archive(folder / "progress.npz") as found:
        for header, arrays in found:
            if profile or not header["has_profile"]:
                profile = profile or Profile()
                profile.timeline = Timeline(arrays["timeline"], header["timeline_width"])
                _add_recent(profile.site, header, arrays["seen"], arrays["notes"])
    incidents = {}
    for state in ("open", "closed"):  # a kill could leave a closed incident's open file behind
        for path in folder.glob(f"incidents/*.{state}.npz"):
            with _archive(path) as found:
                for header, arrays in found:
                    incident = _incident(header, arrays["flows"], profile.site if profile else Site())
                    incident.state = "open" if state == "open" and incident.id not in accepted else "closed"
                    incidents[incident.id] = incident
    return profile, incidents


def previous_profile(folder: Path) -> Profile | None:
    found = _site(folder / "profile.previous.npz")
    return found and Profile(found[0])


def set_aside(folder: Path) -> None:
    """The earlier release can be run again on what is moved back."""
    for name in FILES:
        if (folder / name).exists():
            private_folder(folder / "format-1")
            (folder / name).replace(folder / "format-1" / name)


@contextmanager
def _archive(path: Path) -> Iterator[Iterator[tuple[dict[str, Any], Any]]]:
    """Its header and arrays, unless it is missing. Whatever goes wrong in the block is taken for damage."""

    def opened() -> Iterator[tuple[dict[str, Any], Any]]:
        with path.open("rb") as file, np.load(file) as arrays:
            yield json.loads(arrays["header"].tobytes()), arrays

    try:
        yield opened()
    except FileNotFoundError:
        pass
    except PermissionError as error:
        raise UserError(f"can't read {path}: {error.strerror}; check --state, and run as the agent's user") from error
    except Exception:  # zipfile and NumPy raise a dozen kinds
        log.warning("%s is damaged, so it is left out.", path)


def _site(path: Path) -> tuple[Site, list[int]] | None:
    """The heads aren't taken over: they were fitted in a way that could hide an attack."""
    with _archive(path) as found:
        for header, arrays in found:
            site = site_from(arrays["normal"], header["age"])
            if header["is_self_taught"]:
                site.is_calibrated = False
                _pin_only(site, arrays["normal"][arrays["notes"]["trusted"]])
            return site, header["accepted"]
    return None


def _pin_only(site: Site, accepted: np.ndarray) -> None:
    seen = identified(accepted, site)
    site.habits.all["is_pinned"] = False
    site.habits.all["is_pinned"][site.habits.find(habit_keys(seen))] = True


def _add_recent(site: Site, header: dict[str, Any], measured: np.ndarray, notes: np.ndarray) -> None:
    is_clean = ~np.isin(notes["case"], np.array(header["flagged"], np.uint64))
    tally(site.habits, identified(measured[is_clean], site), notes["age"][is_clean])
    site.age, site.flows = max(site.age, header["age"]), site.flows + len(measured)


def _incident(header: dict[str, Any], measured: np.ndarray, site: Site) -> Incident:
    case, alert, seen = header["case"], header["alerts"][-1], identified(measured, site)
    told, feature = alert["incident"], alert["incident"]["reasons"][0]["feature"]
    kind = _KINDS.get(feature, kinds.NEW_CONTACT if feature.startswith("new_") else kinds.UNUSUAL_VOLUME)
    kind = kinds.DISTRIBUTED_FLOOD if case["has_many_sources"] else kind
    subject = int(seen["dest" if case["has_many_sources"] else "src"]["device"][0])
    flow, address = {key: alert[key] for key in _FLOW_KEYS if key in alert}, told["subject"]["address"]
    account = Account(address, address, "", told["reasons"], flow, alert["dest_ip"], service_text(case["service"]))
    incident = Incident(case["id"], kind, subject, case["start"], case["end"], case["last"], case["last"], account)
    for name in ("flows", "energy", "peak", "longest_pause", "sequence", "told_at", "told_flows"):
        setattr(incident, name, case[name])
    incident.account_weight = (1, kind.rank, 0.0)
    incident.behaviours = _behaviours(seen, kind, site)
    incident.hosts = set(seen["src" if case["has_many_sources"] else "dest"]["device"].tolist())
    incident.ports = set(seen["flow"]["dest_port"][np.isin(seen["flow"]["proto"], (TCP, UDP))].tolist())
    incident.threshold, incident.alert = told["threshold"], alert
    return incident


def _behaviours(seen: np.ndarray, kind: kinds.Kind, site: Site) -> dict[int, Behaviour]:
    source, peer, service, anyone = seen["src"]["device"], seen["dest"]["device"], seen["service"], np.uint64(ANY)
    keys = {
        kinds.PORT_SCAN: behaviour_keys(source, peer, anyone),
        kinds.HOST_SWEEP: behaviour_keys(source, anyone, service),
        kinds.DISTRIBUTED_FLOOD: behaviour_keys(peer, anyone, service),
    }
    is_spread = is_probe(seen) & (kind in keys)
    found = {}
    for row, key in enumerate(
        np.where(is_spread, keys.get(kind, anyone), behaviour_keys(source, peer, service)).tolist()
    ):
        if key not in found:
            words = Describer(seen[row], site.inventory).behaviour(kind if is_spread[row] else kinds.NEW_CONTACT)
            size = seen["measures"][:, SIZES].max(axis=0).tolist()
            found[key] = Behaviour(words, size, size)
    return found
