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
from edge_agent.delivery.connection import BrokerError, Connection, Login, retry_delays
from edge_agent.delivery.outbox import MAX_EVENT_BYTES
from edge_agent.delivery.sensor import topic
from edge_agent.errors import UserError
from edge_agent.views.text import printable

log = logging.getLogger(__name__)

MAX_SENSORS = 10_000
MAX_REMEMBERED_EVENTS = 100_000
KEEP_SESSION_S = 600  # the broker holds events this long for a watcher that lost its connection


def watch(broker: Broker, out: TextIO | None = None, stop: threading.Event | None = None) -> None:
    """Writes to `out` (standard output) until interrupted or stopped. Only the first connection must succeed."""
    stop = stop or threading.Event()
    login = Login(broker, f"cda-adn-watch-{secrets.token_hex(4)}", keep_session_s=KEEP_SESSION_S)
    fleet, delays, last_error = Fleet(), None, ""
    while not stop.is_set():
        try:
            with contextlib.closing(login.connect()) as connection:
                connection.subscribe(topic("+", "+"))
                log.info("Watching %s.", broker)
                delays, last_error = retry_delays(), ""
                _show(connection, fleet, out or sys.stdout, stop)
        except BrokerError as error:
            if delays is None:
                raise UserError(str(error)) from None
            if str(error) != last_error:
                log.warning("%s Trying again.", error)
            last_error = str(error)
            stop.wait(next(delays))


def _show(connection: Connection, fleet: "Fleet", out: TextIO, stop: threading.Event) -> None:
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
        self._seen: OrderedDict[str, object] = OrderedDict()

    def line(self, topic_name: str, payload: bytes) -> str | None:
        _, sensor, leaf = topic_name.split("/")
        sensor = printable(sensor, 64)
        reader = {
            "alerts": self._alert,
            "health": self._health,
            "status": self._status,
            "availability": self._availability,
        }.get(leaf)
        if reader is None or not payload:  # an empty payload clears a retained topic
            return None
        try:
            if len(payload) > MAX_EVENT_BYTES:
                raise ValueError("too large")
            described = reader(sensor, payload)
        except (ValueError, LookupError, TypeError, ArithmeticError, RecursionError):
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
        return (label, text) if self._is_new(sensor, incident["id"], incident["sequence"]) else None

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
        digest = hashlib.blake2s(ascii(identity).encode(), digest_size=16).hexdigest()
        return _remember(self._seen, digest, True, MAX_REMEMBERED_EVENTS)


def _remember(table: OrderedDict[str, object], key: str, value: object, limit: int) -> bool:
    """Stores the value, forgetting the oldest past `limit`. True if that changed anything."""
    changed = table.get(key) != value
    table[key] = value
    if len(table) > limit:
        table.popitem(last=False)
    return changed
