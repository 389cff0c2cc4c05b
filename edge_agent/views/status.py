"""The agent's status, for a terminal."""

from collections.abc import Iterator
from typing import Any

from edge_agent.views.text import printable


def status_lines(status: dict[str, Any], now: float) -> Iterator[str]:
    state = status["state"]
    if status["progress"] < 1 or state == "learning":
        state += f" ({status['progress']:.0%} of the way to a first profile)"
    rows = {"state": state}
    for name in ("sensor", "interface", "backend", "model", "devices", "habits", "open_incidents", "threshold"):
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
