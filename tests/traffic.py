"""Small made-up flow arrays, and the engine on them."""

import copy
import json
from dataclasses import replace
from functools import cache
from pathlib import Path

import jsonschema
import numpy as np

import edge_agent
from edge_agent.engine import Engine, Policy
from edge_agent.features.activity import Activity
from edge_agent.files import PACKAGED_MODEL
from edge_agent.flows.record import ACK, ARP, ARP_REPLY, ARP_REQUEST, FIN, FLOW, PSH, SYN, TCP, joined, pack_addresses
from edge_agent.incidents.alerts import Origin
from edge_agent.inference.backends import load_detector
from edge_agent.offline import analysed
from edge_agent.site.site import Site

POLICY = Policy(Origin("test"))
SCHEMA = jsonschema.Draft202012Validator(
    json.loads(Path(edge_agent.__file__).with_name("alert.schema.json").read_text())
)
MINUTE, HOUR, DAY = 60, 3600, 86400
T0 = 1_800_000_000.0
WHOLE = SYN | ACK | PSH | FIN
UNANSWERED = {"src_packets": 1, "src_bytes": 44, "src_flags": SYN, "dest_packets": 0, "dest_bytes": 0, "dest_flags": 0}


@cache
def detector():
    return load_detector(PACKAGED_MODEL, "cpu")


def flows(times, source, destination, port=502, **fields):
    """Complete little TCP connections, unless `fields` say otherwise. Addresses may be lists."""
    made = np.zeros(len(times), FLOW)
    made["start"] = made["end"] = T0 + np.asarray(times, float)
    made["emitted"] = np.floor(made["end"]) + 1
    for end, addresses in (("src", source), ("dest", destination)):
        made[f"{end}_hi"], made[f"{end}_lo"] = pack_addresses(
            [addresses] if isinstance(addresses, str) else addresses
        ).T
    usual = {"proto": TCP, "src_port": 40000 + np.arange(len(made)) % 20000, "dest_port": port, "src_packets": 5}
    usual |= {"dest_packets": 4, "src_bytes": 280, "dest_bytes": 230, "src_flags": WHOLE, "dest_flags": WHOLE}
    for name, value in (usual | fields).items():
        made[name] = value
    return made


def merged(*parts):
    all_flows = joined(parts)
    return all_flows.take(np.argsort(all_flows["emitted"], kind="stable"))


def observed(*parts):
    return Activity().observe(merged(*parts))


def plant(start, end, period=10):
    """An HMI that polls three controllers, which report to a broker."""
    times = np.arange(start, end, period)
    polls = [flows(times + number, "10.0.0.2", f"10.0.0.1{number}") for number in (1, 2, 3)]
    return merged(*polls, *(flows(times[::3] + 5, f"10.0.0.1{number}", "10.0.0.3", 1883) for number in (1, 2, 3)))


def scan(start, count=200, rate=50, source="10.0.0.11", victim="10.0.0.12"):
    return flows(start + np.arange(count) / rate, source, victim, 1 + np.arange(count) % 1000, **UNANSWERED)


def arp(times, address, mac, asked="10.0.0.99", operation=ARP_REQUEST, **fields):
    usual = {"src_port": 0, "src_packets": 1, "src_bytes": 28, "dest_packets": 0, "dest_bytes": 0, "dest_flags": 0}
    if "dest_mac" in fields:
        usual |= {"dest_packets": 1, "dest_bytes": 28, "dest_flags": ARP_REPLY}
    return flows(times, address, asked, 0, proto=ARP, src_mac=mac, src_flags=operation, **usual | fields)


def engine_for(site=None, incidents=(), **policy):
    return Engine(detector(), replace(POLICY, **policy), copy.deepcopy(site) or Site(), incidents)


def in_pieces(*parts, pieces=1):
    """Cut at whole seconds, as every source does."""
    traffic = merged(*parts)
    cuts = np.searchsorted(traffic["emitted"], np.linspace(*traffic["emitted"][[0, -1]], pieces + 1)[1:-1])
    return [piece for piece in np.split(traffic, np.unique(cuts)) if len(piece)]


def feed(engine, *parts):
    """The events of some more traffic."""
    traffic = merged(*parts)
    return engine.step(traffic, traffic["emitted"][-1]).events


def run(*parts, site=None, pieces=1, **policy):
    """The events of this traffic, on a copy of the site or on one that teaches itself."""
    steps = analysed(engine_for(site, **policy), in_pieces(*parts, pieces=pieces))
    return [event for step in steps for event in step.events]


def alerts_in(events):
    alerts = [event for event in events if event["event_type"] == "alert"]
    for alert in alerts:
        SCHEMA.validate(alert)
    return alerts


def opened(events):
    """The kind and the subject of each incident."""
    incidents = [alert["incident"] for alert in alerts_in(events)]
    return [*{each["id"]: (each["kind"], each["subject"]["address"]) for each in incidents}.values()]
