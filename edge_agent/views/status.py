"""The agent's status, for a terminal."""

from collections.abc import Iterator
from typing import Any

from edge_agent.text import printable

STALE_SECONDS = 300.0
OK, WARNING, CRITICAL, UNKNOWN = range(4)  # as Nagios and its kin read an exit status
_SHOWN = (
    "sensor", "version", "interface", "backend", "model_name", "model", "devices", "habits", "open_incidents",
    "threshold", "mutes", "commands",
)  # fmt: skip


def health_of(status: dict[str, Any], now: float | None) -> tuple[int, str]:
    """Without `now`, the status is known to be fresh. Incidents don't count: they are the sensor doing its job."""
    state, mqtt = status["state"], status.get("mqtt")
    if state in ("stopped", "blind"):
        return CRITICAL, f"CRITICAL: {state}"
    if state != "starting" and now is not None and (age := now - status.get("updated", now)) > STALE_SECONDS:
        return CRITICAL, f"CRITICAL: the status is {age:.0f} s old, so the agent is stuck or its disk is failing"
    if state != "watching":
        return WARNING, f"WARNING: {printable(state)}"
    if mqtt and (mqtt["last_error"] or not mqtt["connected"]):
        return WARNING, f"WARNING: {printable(mqtt['last_error'] or 'not connected to the broker')}"
    return OK, printable(f"OK: watching {status['devices']} devices, {status['open_incidents']} open incidents")


def status_lines(status: dict[str, Any], now: float) -> Iterator[str]:
    state = status["state"]
    if status["progress"] < 1 or state == "learning":
        state += f" ({status['progress']:.0%} of the way to a first profile)"
    rows = {"state": state}
    for name in _SHOWN:
        if status.get(name) is not None:
            rows[name] = status[name]
    rows |= {name: f"{count:,}" for name, count in status.get("counters", {}).items()}
    if mqtt := status.get("mqtt"):
        is_connected = mqtt["connected"] and status["state"] != "stopped"
        rows["broker"] = "connected" if is_connected else f"not connected. {mqtt['last_error']}"
        rows["queue"] = f"{mqtt['queued']:,} waiting, {mqtt['dropped']:,} dropped"
    if "updated" in status:
        rows["as of"] = f"{now - status['updated']:.0f} s ago"
    for name, value in rows.items():
        yield f"{name.replace('_', ' '):18} {printable(value)}"
