"""Devices as the operator sees them."""

from edge_agent.events import Event, envelope
from edge_agent.incidents.alerts import Origin
from edge_agent.inventory.devices import Inventory
from edge_agent.inventory.records import BACK, GONE, NEW

_STATES = {NEW: "new", BACK: "back", GONE: "silent"}


def device_events(inventory: Inventory, origin: Origin, since: float) -> list[Event]:
    return [
        {
            **envelope("device", change["time"], origin.sensor, origin.interface),
            "device": {"state": _STATES[change["what"]], **inventory.facts(change["device"])},
        }
        for change in inventory.take_changes()
        if change["time"] >= since
    ]
