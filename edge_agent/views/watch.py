"""A live view of every sensor on a broker, a line for each change. It is also the example of a consumer."""

import contextlib
import hashlib
import json
import logging
import secrets
import sys
import threading
import time
from collections import OrderedDict
from typing import TextIO

from edge_agent.delivery.broker import Broker
from edge_agent.delivery.connection import Backoff, BrokerError, Connection, Login
from edge_agent.delivery.outbox import MAX_EVENT_BYTES
from edge_agent.delivery.sensor import topic
from edge_agent.errors import UserError
from edge_agent.text import printable

log = logging.getLogger(__name__)

MAX_SENSORS = 10_000
MAX_REMEMBERED_EVENTS = 100_000
KEEP_SESSION_S = 600  # the broker holds events this long for a watcher that lost its connection


def watch(broker: Broker, out: TextIO | None = None, stop: threading.Event | None = None) -> None:
    """Writes to `out` (standard output) until interrupted or stopped. Only the first connection must succeed."""
    stop = stop or threading.Event()
    login = Login(broker, f"cda-adn-watch-{secrets.token_hex(4)}", keep_session_s=KEEP_SESSION_S)
    fleet, backoff, has_begun, last_error = Fleet(), Backoff(), False, ""
    while not stop.is_set():
        connection = None
        try:
            with contextlib.closing(login.connect()) as connection:
                connection.subscribe(topic("+", "+"))
                log.info("Watching %s.", broker)
                has_begun, last_error = True, ""
                _show(connection, fleet, out or sys.stdout, stop)
        except BrokerError as error:
            if not has_begun:
                raise UserError(str(error)) from None
            if str(error) != last_error:
                log.warning("%s Trying again.", error)
            last_error = str(error)
            stop.wait(backoff.after(connection))


def _show(connection: Connection, fleet: Fleet, out: TextIO, stop: threading.Event) -> None:
    while not stop.is_set():
        while connection.received:
            message = connection.received.popleft()
            if line := fleet.line(message.topic, bytes(message.payload)):
                print(time.strftime("%H:%M:%S"), line, file=out, flush=True)
        connection.poll(0.5)
    connection.disconnect()


class Fleet:
    """Turns messages into lines, leaving out repeats. Anyone on the broker can publish, so nothing is trusted."""

    def __init__(self) -> None:
        self._online: OrderedDict[str, object] = OrderedDict()
        self._states: OrderedDict[str, object] = OrderedDict()
        self._closed: OrderedDict[str, object] = OrderedDict()
        self._seen: OrderedDict[str, object] = OrderedDict()

    def line(self, topic_name: str, payload: bytes) -> str | None:
        _, sensor, leaf = topic_name.split("/")
        sensor = printable(sensor, 64)
        reader = {
            "alerts": self._alert,
            "health": self._health,
            "devices": self._device,
            "status": self._status,
            "availability": self._availability,
        }.get(leaf)
        if reader is None or not payload:  # an empty payload clears a retained topic
            return None
        try:
            if len(payload) > MAX_EVENT_BYTES:
                raise ValueError("too large")
            described = reader(sensor, payload)
        except ValueError, LookupError, TypeError, ArithmeticError, RecursionError:
            described = "unreadable", f"{leaf}: {payload[:80].decode(errors='replace')}"
        if described is None:
            return None
        label, text = described
        return f"{sensor:<24} {printable(label, 20):<10} {printable(text)}"

    def _alert(self, sensor: str, payload: bytes) -> tuple[str, str] | None:
        event = json.loads(payload)
        incident = event["incident"]
        label = {"open": "ALERT", "update": "update", "close": "closed"}[incident["state"]]
        text = (
            f"{event['alert']['signature']} [incident {incident['id']}, {incident['flows']:,} flows, "
            f"score {incident['score']:.3g}, threshold {incident['threshold']:.3g}, at {event['timestamp']}]"
        )
        # Delivery is at least once: these three fields tell a repeat.
        if not self._is_new(sensor, incident["id"], incident["sequence"]):
            return None
        key = _digest(sensor, incident["id"])
        if label == "closed":
            _remember(self._closed, key, True, MAX_REMEMBERED_EVENTS)
        elif self._closed.pop(key, False) and label == "update":  # the behaviour has come back
            label = "REOPENED"
        return label, text

    def _device(self, sensor: str, payload: bytes) -> tuple[str, str] | None:
        device = json.loads(payload)["device"]
        state = device["state"]
        names = ", ".join(str(device[key]) for key in ("address", "name", "mac", "vendor") if device.get(key))
        since = f", last seen at {device['last_seen']}" if state == "silent" and device.get("last_seen") else ""
        return ("device", f"{state}: {names or device['id']}{since}") if self._is_new(sensor, payload) else None

    def _health(self, sensor: str, payload: bytes) -> tuple[str, str] | None:
        health = json.loads(payload)["health"]
        text = f"{health['kind']}: {health['message']}"
        return ("health", text) if self._is_new(sensor, payload) else None

    def _status(self, sensor: str, payload: bytes) -> tuple[str, str] | None:
        status = json.loads(payload)
        state = printable(status["state"], 20)
        tenths = int(10 * float(status["progress"])) if state == "learning" else None
        text = f"{status['interface']}, {status['devices']} devices, {status['open_incidents']} open incidents"
        if tenths is not None:
            text = f"{status['progress']:.0%} done, {text}"
        return (state, text) if _remember(self._states, sensor, (state, tenths), MAX_SENSORS) else None

    def _availability(self, sensor: str, payload: bytes) -> tuple[str, str] | None:
        online = {b"online": True, b"offline": False}[payload]
        if not _remember(self._online, sensor, online, MAX_SENSORS):
            return None
        return payload.decode(), f"{sum(map(bool, self._online.values()))} of {len(self._online)} sensors online"

    def _is_new(self, *identity: object) -> bool:
        return _remember(self._seen, _digest(*identity), True, MAX_REMEMBERED_EVENTS)


def _digest(*identity: object) -> str:
    return hashlib.blake2s(ascii(identity).encode(), digest_size=16).hexdigest()


def _remember(table: OrderedDict[str, object], key: str, value: object, limit: int) -> bool:
    """Stores the value, forgetting the oldest past `limit`. True if that changed anything."""
    changed = table.get(key) != value
    table[key] = value
    if len(table) > limit:
        table.popitem(last=False)
    return changed
