"""Small hand-made flow arrays."""

from functools import cache

import numpy as np

from edge_agent.features.activity import Activity
from edge_agent.files import PACKAGED_MODEL
from edge_agent.flows.record import ACK, FIN, FLOW, PSH, SYN, TCP, joined, pack_addresses
from edge_agent.inference.backends import load_detector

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
