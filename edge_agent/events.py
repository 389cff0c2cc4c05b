"""What all of the agent's Suricata EVE events have in common, and its health events."""

from datetime import UTC, datetime
from typing import Any

TIME_FORMAT = "%Y-%m-%dT%H:%M:%S.%f%z"

Event = dict[str, Any]


def eve_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime(TIME_FORMAT)


def envelope(event_type: str, time: float, sensor: str, interface: str | None) -> Event:
    where = {"in_iface": interface} if interface else {}
    return {"timestamp": eve_time(time), "event_type": event_type, "host": sensor, **where}


def health_event(time: float, sensor: str, interface: str | None, kind: str, message: str) -> Event:
    return {**envelope("health", time, sensor, interface), "health": {"kind": kind, "message": message}}
