"""What an incident's page derives from the history: its timeline, and the mutes that would fit it."""

import sqlite3
from typing import Any

from edge_agent.desk.database import Database
from edge_agent.events import Event
from edge_agent.views.html import epoch

MAX_RELATED = 10
NEARBY_S = 86_400

Entry = dict[str, Any]


def story_of(db: Database, incident: sqlite3.Row, alerts: list[Event]) -> list[Entry]:
    """Its alerts, what operators did about it, and the device's other incidents around then, in order of time."""
    start = epoch(alerts[0]["incident"]["start"])
    entries: list[Entry] = [{"type": "start", "time": start}]
    previous: Event | None = None
    for alert in alerts:
        sentence = alert["alert"]["signature"]
        entries.append(
            {
                "type": "alert",
                "time": epoch(alert["timestamp"]),
                "title": _title(alert, previous),
                "flows": alert["incident"]["flows"],
                "words": "" if previous and previous["alert"]["signature"] == sentence else sentence,
            }
        )
        previous = alert
    actions = db.rows("SELECT * FROM actions WHERE incident = ? ORDER BY number DESC LIMIT 50", incident["number"])
    related = db.rows(
        """SELECT *, end AS time FROM incidents WHERE sensor = ? AND subject = ? AND id != ? AND end BETWEEN ? AND ?
        ORDER BY abs(end - ?) LIMIT ?""",
        *(incident[key] for key in ("sensor", "subject", "id")),
        *(start - NEARBY_S, incident["end"] + NEARBY_S, start, MAX_RELATED),
    )
    entries += [{**row, "type": "action"} for row in actions] + [{**row, "type": "related"} for row in related]
    return sorted(entries, key=lambda entry: entry["time"])


def _title(alert: Event, previous: Event | None) -> str:
    incident = alert["incident"]
    if incident["accepted"]:
        return f"Closed, as {incident['accepted']['by']} accepted it"
    if incident["state"] == "update" and previous and previous["incident"]["state"] == "close":
        return "Came back"
    return {"open": "Opened", "update": "Updated", "close": "Closed"}[incident["state"]]


def mute_choices(alert: Event) -> dict[str, str]:
    """Rules and their words, the narrowest first."""
    subject, peer, port = alert["incident"]["subject"], alert["dest_ip"], alert["dest_port"]
    address = subject["address"]
    if subject["role"] == "victim":
        to_port = {} if port is None else {f"peer={address},port={port}": f"Anyone to {address}, port {port}"}
        return to_port | {f"peer={address}": f"Anyone to {address}"}
    choices = {}
    if port is not None and alert["incident"]["kind"] not in ("port_scan", "host_sweep"):
        choices[f"device={address},peer={peer},port={port}"] = f"{address} to {peer}, port {port}"
    if alert["incident"]["kind"] != "host_sweep":
        choices[f"device={address},peer={peer}"] = f"{address} to {peer}"
    return choices | {f"device={address}": f"{address} to anyone"}
