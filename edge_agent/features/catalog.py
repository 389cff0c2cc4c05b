"""Every feature, declared once.

A *measure* describes a flow or the activity around it, on any network. A *deviation* says how the flow differs from
the site's baseline, and is 0 if it doesn't. A *trait* is context: what kind of flow it is, and how settled its
device's habits are. A model names those that it rebuilds and those that only condition it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

BURST_SECONDS = 10.0  # the horizons over which activity fades
TREND_SECONDS = 1800.0
DAY_SECONDS = 12 * 3600.0
VISIT_GAP_SECONDS = 45.0  # a longer pause separates two visits


@dataclass(frozen=True)
class Measure:
    name: str
    unit: str
    words: str  # follows the source's address in an alert
    horizon: float = 0.0
    tolerance: float = 0.5  # the least spread assumed around the site's range, as a natural logarithm


MEASURES = (
    Measure("packets_sent", "packets", "sent {n} packets to {peer} on {service} in one flow of {span}"),
    Measure("bytes_sent", "bytes", "sent {n} bytes to {peer} on {service} in one flow of {span}"),
    Measure("bytes_received", "bytes", "received {n} bytes from {peer} on {service} in one flow of {span}"),
    Measure("size_sent", "bytes", "sent packets of {n} bytes to {peer} on {service}", tolerance=0.15),
    Measure("size_received", "bytes", "received packets of {n} bytes from {peer} on {service}", tolerance=0.15),
    Measure("duration", "seconds", "talked to {peer} on {service} for {n} s", tolerance=1.0),
    Measure("flow_burst", "flows", "opened {n} flows on {service} within 10 s", BURST_SECONDS),
    Measure("flow_trend", "flows", "opened {n} flows to {peer} on {service} within 30 min", TREND_SECONDS),
    Measure("packet_burst", "packets", "sent {n} packets to {peer} on {service} within 10 s", BURST_SECONDS),
    Measure("byte_trend", "bytes", "sent {n} bytes to {peer} on {service} within 30 min", TREND_SECONDS),
    Measure("visits", "visits", "came back to {peer} on {service} {n} times within 12 h", DAY_SECONDS),
    Measure("hosts_contacted", "hosts", "reached {n} hosts on {service} within 30 min", TREND_SECONDS, 0.3),
    Measure("ports_contacted", "ports", "tried {n} ports on {peer} within 30 min", TREND_SECONDS, 0.3),
    Measure("target_burst", "services", "tried {n} hosts and ports within 10 s", BURST_SECONDS),
    Measure("failures", "flows", "had {n} flows on {service} refused or unanswered within 30 min", TREND_SECONDS),
    Measure("sources", "hosts", "is one of {n} sources that reached {peer} within 10 s", BURST_SECONDS),
    Measure("new_sources", "hosts", "is one of {n} addresses that turned up within 10 s", BURST_SECONDS),
    Measure("address_claims", "claims", "was claimed {n} times by {mac}, which isn't its owner", TREND_SECONDS, 0.2),
)
MEASURE_NAMES = tuple(measure.name for measure in MEASURES)
GROWING = ("bytes_sent", "bytes_received", "byte_trend", "flow_trend", "hosts_contacted", "ports_contacted")

NOVELTIES = {
    "new_device": "is a new device here, and talked to {peer} on {service}",
    "new_peer": "talked to {peer} for the first time, on {service}",
    "new_service": "used {service} for the first time, with {peer}",
    "new_channel": "used {service} with {peer} for the first time",
    "new_site_service": "used {service} with {peer}; no device here has used it before",
    "new_site_peer": "talked to {peer} on {service}; no device here has talked to it before",
}
DEVIATIONS = (*(f"odd_{name}" for name in MEASURE_NAMES), *NOVELTIES)

SERVICE_TRAITS = ("tcp", "udp", "icmp", "arp", "upkeep", "web", "sharing", "control", "reply", "dynamic_port")
FLOW_TRAITS = (*SERVICE_TRAITS, "to_group", "to_outside", "from_outside", "answered", "failed", "opened", "continued")
HABIT_TRAITS = (
    "usage",
    "service_peers",
    "peer_churn",
    "device_services",
    "device_peers",
    "peer_serves",
    "device_outside",
    "site_outside",
    "usually_opens",
    "size_spread",
    "baseline_span",
    "baseline_is_brief",
)

FEATURES = (*DEVIATIONS, *MEASURE_NAMES, *FLOW_TRAITS, *HABIT_TRAITS)
# A flow's row also has the head of its habit, which takes a measure to measure * (1 + stretch) + shift: the number of
# spreads by which it's above the usual high.
COLUMNS = (*FEATURES, *(f"{part}_{name}" for part in ("stretch", "shift") for name in MEASURE_NAMES))


def deviations_in(names: Sequence[str]) -> list[str]:
    """Those that are named, or whose measure is."""
    return [name for name in DEVIATIONS if name in names or name.removeprefix("odd_") in names]
