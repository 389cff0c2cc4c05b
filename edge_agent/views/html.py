"""What the report and the desk share: the templates' settings, and an alert as they show it."""

import math
from datetime import datetime
from typing import Any

import jinja2
from markupsafe import Markup

from edge_agent.events import Event
from edge_agent.text import printable
from edge_agent.views.chart import utc
from edge_agent.views.wireshark import display_filter

SEVERITIES = {1: "High", 2: "Medium", 3: "Low"}
_ABBREVIATIONS = {"arp": "ARP", "dns": "DNS", "hmi": "HMI", "mqtt": "MQTT", "plc": "PLC"}


def template_settings(*packages: str) -> dict[str, Any]:
    """For a Jinja environment that finds the templates of `packages`, and then the shared ones."""
    return {
        "loader": jinja2.ChoiceLoader([jinja2.PackageLoader(name) for name in (*packages, "edge_agent.views")]),
        "autoescape": True,
        "finalize": _as_text,
        "trim_blocks": True,
        "lstrip_blocks": True,
    }


def _as_text(value: object) -> str:
    if isinstance(value, Markup):  # a macro's output, whose values have been through here
        return value
    return "" if value is None else printable(value)


def epoch(time: str) -> float:
    """Of an EVE time. `strptime` takes ten times as long."""
    parsed = datetime.fromisoformat(f"{time[:-2]}:{time[-2:]}")
    if parsed.tzinfo is None:
        raise ValueError(f"the time {time!r} has no zone")
    return parsed.timestamp()


def incident_of(alert: Event) -> dict[str, Any]:
    incident = alert["incident"]
    subject = incident.get("subject") or {"role": "source", "address": alert["src_ip"]}
    start, end = epoch(incident["start"]), epoch(incident["end"])
    return incident | {
        "subject": subject,
        "start": start,
        "end": end,
        "signature": alert["alert"]["signature"],
        "severity": alert["alert"]["severity"],
        "techniques": alert["alert"].get("metadata", {}).get("mitre_technique_id", []),
        "flow": f"{alert['proto']} {_endpoint(alert, 'src')} → {_endpoint(alert, 'dest')}",
        "community_id": alert.get("community_id"),
        "filter": display_filter(subject["role"], subject["address"], start, end),
    }


def _endpoint(alert: Event, side: str) -> str:
    address, port = alert[f"{side}_ip"], alert.get(f"{side}_port")
    if port is None:
        return address
    return f"[{address}]:{port}" if ":" in address else f"{address}:{port}"


def _number(value: float) -> str:
    if math.isnan(value):
        return "none"
    return f"{value:,.0f}" if 100 <= abs(value) < 1e12 else f"{value:.3g}"


def label(name: str) -> str:
    """As in "ARP spoofing" for arp_spoofing."""
    words = " ".join(_ABBREVIATIONS.get(word, word) for word in (name or "").split("_"))
    return words[:1].upper() + words[1:]


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


FILTERS = {
    "utc": utc,
    "number": _number,
    "label": label,
    "counted": _counted,
    "severity": lambda level: SEVERITIES.get(level, SEVERITIES[3]),
}
