"""A log for a SIEM to tail. A SIEM counts `alert` events and names rules by their signature, so here an incident has
one `alert`, under its kind's fixed name. Its later messages have the event type `incident`."""

import json
import logging
import os
from collections.abc import Iterable
from pathlib import Path

from edge_agent.errors import UserError
from edge_agent.events import Event

log = logging.getLogger(__name__)

_WORDS = {"arp": "ARP", "internet": "Internet"}


def for_siem(event: Event) -> Event:
    """Health and device events stay as they are."""
    if "incident" not in event:
        return event
    incident, alert = event["incident"], event["alert"]
    name = " ".join(_WORDS.get(word, word) for word in str(incident.get("kind", "anomaly")).split("_"))
    flow = {"start": incident["start"], "end": incident["end"]}
    shaped = event | {"flow": flow, "incident": incident | {"summary": alert["signature"]}}
    if incident["state"] == "open":
        return shaped | {"alert": alert | {"signature": f"CDA-ADN {name}"}}
    del shaped["alert"]
    shaped["incident"]["severity"] = alert["severity"]
    return shaped | {"event_type": "incident"}


class EveLog:
    """Opens the file for each batch, so it follows any kind of rotation without a signal. The caller drops repeats."""

    def __init__(self, path: Path) -> None:
        self.path, self._is_failing = path, False
        try:
            self._append(b"")
        except OSError as error:
            raise UserError(f"can't write to {path}: {error.strerror}; check --eve") from error

    def write(self, events: Iterable[Event]) -> None:
        """A failing disk is logged once, and ends nothing."""
        if lines := "".join(json.dumps(for_siem(event)) + "\n" for event in events):
            try:
                self._append(lines.encode())
                self._is_failing = False
            except OSError as error:
                if not self._is_failing:
                    log.warning("Can't write to %s: %s. It lacks events until that ends.", self.path, error.strerror)
                self._is_failing = True

    def _append(self, lines: bytes) -> None:
        with open(self.path, "ab", opener=lambda path, flags: os.open(path, flags, 0o640)) as file:
            file.write(b"\n" * self._is_failing + lines)  # a full disk may have cut the last line short
