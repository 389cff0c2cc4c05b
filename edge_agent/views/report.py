"""The report: one HTML page that needs no network and runs no script."""

import math
from datetime import datetime

import jinja2

from edge_agent.events import TIME_FORMAT
from edge_agent.views.chart import Chart, utc
from edge_agent.views.text import printable
from edge_agent.views.wireshark import display_filter


def render_report(title: str, devices: list[dict], timeline: list[dict], threshold: float, alerts: list[dict]) -> str:
    """`alerts` holds events in order, of which the latest of each incident is shown."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("edge_agent.views", ""),
        autoescape=True,
        finalize=printable,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(utc=utc, number=_number)
    latest = {alert["incident"]["id"]: alert for alert in alerts if alert.get("event_type") == "alert"}
    incidents = [_incident(alert) for alert in latest.values()]
    return environment.get_template("report.html").render(
        title=title,
        devices=sorted(devices, key=lambda device: -device["flows"]),
        timeline=timeline,
        threshold=threshold,
        chart=Chart.around(timeline, threshold) if timeline else None,
        incidents=incidents,
        first_incident_of={incident["subject"]["address"]: n for n, incident in reversed([*enumerate(incidents, 1)])},
    )


def _incident(alert: dict) -> dict:
    incident = alert["incident"]
    subject = incident.get("subject") or {"role": "source", "address": alert["src_ip"]}
    start, end = (datetime.strptime(incident[key], TIME_FORMAT).timestamp() for key in ("start", "end"))
    return incident | {
        "subject": subject,
        "start": start,
        "end": end,
        "signature": alert["alert"]["signature"],
        "flow": f"{alert['proto']} {_endpoint(alert, 'src')} → {_endpoint(alert, 'dest')}",
        "community_id": alert.get("community_id"),
        "filter": display_filter(subject["role"], subject["address"], start, end),
    }


def _endpoint(alert: dict, side: str) -> str:
    address, port = alert[f"{side}_ip"], alert.get(f"{side}_port")
    if port is None:
        return address
    return f"[{address}]:{port}" if ":" in address else f"{address}:{port}"


def _number(value: float) -> str:
    if math.isnan(value):
        return "none"
    return f"{value:,.0f}" if 100 <= abs(value) < 1e12 else f"{value:.3g}"
