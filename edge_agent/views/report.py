"""The report: one HTML page that needs no network and runs no script."""

import jinja2

from edge_agent.views.chart import Chart
from edge_agent.views.html import FILTERS, incident_of, template_settings


def render_report(title: str, devices: list[dict], timeline: list[dict], threshold: float, alerts: list[dict]) -> str:
    """`alerts` holds events in order, of which the latest of each incident is shown."""
    environment = jinja2.Environment(**template_settings())
    environment.filters.update(FILTERS)
    latest = {alert["incident"]["id"]: alert for alert in alerts if alert.get("event_type") == "alert"}
    incidents = [incident_of(alert) for alert in latest.values()]
    numbers = {incident["subject"]["address"]: n for n, incident in reversed([*enumerate(incidents, 1)])}

    def first_incident_of(device: dict) -> int | None:
        addresses = {device["address"], *device.get("addresses", ())}
        return min((numbers[address] for address in addresses & numbers.keys()), default=None)

    return environment.get_template("report.html").render(
        title=title,
        devices=sorted(devices, key=lambda device: -device["flows"]),
        timeline=timeline,
        threshold=threshold,
        chart=Chart.around(timeline, threshold) if timeline else None,
        incidents=incidents,
        first_incident_of=first_incident_of,
    )
