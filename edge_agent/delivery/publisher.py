"""Delivers events and status to the broker from a thread of its own, so that the caller never waits for the network.

One event is in flight at a time. That keeps the order even when the broker refuses one and would take the next.
"""

import contextlib
import json
import logging
import secrets
import socket
import threading
import time
from collections import deque
from pathlib import Path

from edge_agent.delivery.broker import Broker
from edge_agent.delivery.connection import BrokerError, Connection, Endpoints, Login, RefusedError, retry_delays
from edge_agent.delivery.home_assistant import BIRTH_TOPIC, discovery_messages
from edge_agent.delivery.outbox import Outbox
from edge_agent.delivery.sensor import check_sensor_name, topic
from edge_agent.events import health_event

log = logging.getLogger(__name__)

REFUSED_RETRY_S = 10
CLOSE_TIMEOUT_S = 2
OVERFLOW_REPEAT_S = 600
_IDLE_S = 2


class Publisher:
    """Without `outbox_path` it is a guest beside the live agent of the same name.

    A guest has a client id of its own, queues in memory, and leaves the retained topics alone.
    """

    def __init__(self, broker: Broker, sensor: str, outbox_path: Path | None, *, home_assistant: bool = False) -> None:
        self._sensor = check_sensor_name(sensor)
        self._guest = outbox_path is None
        self._discovery = discovery_messages(sensor) if home_assistant and not self._guest else {}
        if self._guest:
            self._login = Login(broker, f"cda-adn-{sensor}-{secrets.token_hex(4)}")
        else:
            # With a fixed id, a connection left over from a power cut ends, will and all, before this one begins.
            self._login = Login(broker, f"cda-adn-{sensor}", will=(topic(sensor, "availability"), "offline"))
        self._outbox = Outbox(outbox_path)
        self._status: dict = {}
        self._status_is_new = False
        self._connected = False
        self._errors: dict[str, str] = {}  # standing problems, by topic or "connection"
        self._retry_at: dict[str, float] = {}  # when to try a refused topic again, by its last level
        self._health_lock = threading.Lock()
        self._unshown: deque[dict] = deque(maxlen=64)
        self._drops_shown, self._overflow_due = self._outbox.announced, 0.0
        self._stopping = threading.Event()
        self._wake_reader, self._wake_writer = socket.socketpair()
        self._wake_reader.setblocking(False)
        self._wake_writer.setblocking(False)
        self._thread = threading.Thread(target=self._run, name="mqtt", daemon=True)

    def __enter__(self) -> "Publisher":
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._connected and not self._retry_at:
            self.drain(CLOSE_TIMEOUT_S)
        self._stopping.set()
        self._wake()
        self._thread.join(CLOSE_TIMEOUT_S)
        self._outbox.close()

    def send(self, events: list[dict]) -> None:
        """Queues the events, and returns once they are on disk."""
        if events:
            self._outbox.put(
                ("alerts" if event.get("event_type") == "alert" else "health", json.dumps(event).encode())
                for event in events
            )
            self._wake()

    def take_health(self) -> list[dict]:
        """The publisher's own health events since the last call, for the caller to show. It sends them itself."""
        self._queue_notices()
        events = [self._unshown.popleft() for _ in range(len(self._unshown))]
        dropped, now = self._outbox.dropped, time.monotonic()
        if dropped > self._drops_shown and (now >= self._overflow_due or self._stopping.is_set()):
            events.append(self._overflow(dropped - self._drops_shown))
            self._drops_shown, self._overflow_due = dropped, now + OVERFLOW_REPEAT_S
        return events

    def set_status(self, status: dict) -> None:
        """Replaces the retained status. Only the latest is kept while the broker is away."""
        self._status = json.loads(json.dumps(status))  # a copy, and a bad value fails in the caller's thread
        self._status_is_new = True
        self._wake()

    def stats(self) -> dict:
        errors = self._errors.copy()
        error = errors.get("connection") or self._outbox.error or next(reversed(errors.values()), "")
        return {
            "connected": self._connected,
            "queued": len(self._outbox),
            "dropped": self._outbox.dropped,
            "last_error": error,
        }

    def drain(self, timeout: float) -> bool:
        """Waits for the broker to acknowledge every queued event. False if the time ran out."""
        deadline = time.monotonic() + timeout
        while len(self._outbox) and time.monotonic() < deadline:
            time.sleep(0.02)
        return not len(self._outbox)

    def own_connections(self) -> list[Endpoints]:
        """The latest connection attempts, oldest first. Each is listed before its first packet leaves."""
        return list(self._login.attempts.copy())

    def _wake(self) -> None:
        with contextlib.suppress(OSError):  # a full buffer wakes the thread just as well
            self._wake_writer.send(b"\0")

    def _run(self) -> None:
        delays = retry_delays()
        with self._wake_reader, self._wake_writer:
            while not self._stopping.is_set():
                try:
                    self._tend_outbox()
                    with contextlib.closing(self._login.connect()) as connection:
                        delays = retry_delays()
                        self._serve(connection)
                except BrokerError as error:
                    self._report("connection", f"{error} Events stay queued.")
                except Exception as error:  # if this thread ended, nothing would be delivered again
                    self._report("connection", f"MQTT delivery failed unexpectedly ({error!r}).")
                self._connected = False
                self._stopping.wait(next(delays))

    def _serve(self, connection: Connection) -> None:
        self._errors.pop("connection", None)
        self._retry_at.clear()
        self._connected = True
        log.info("Connected to %s as sensor %s.", self._login.broker, self._sensor)
        if self._discovery:
            try:
                connection.subscribe(BIRTH_TOPIC)
            except RefusedError as error:
                self._report(BIRTH_TOPIC, str(error))
        self._introduce(connection)
        while not self._stopping.is_set():
            with contextlib.suppress(BlockingIOError):
                self._wake_reader.recv(4096)
            while connection.received:
                if connection.received.popleft().payload == b"online":  # Home Assistant has restarted
                    self._introduce(connection)
            self._tend_outbox()
            self._publish_status(connection)
            if not self._publish_next_event(connection) and not connection.received:
                connection.poll(_IDLE_S, self._wake_reader)
        self._publish_status(connection)
        self._retain(connection, topic(self._sensor, "availability"), "offline")
        connection.disconnect()

    def _introduce(self, connection: Connection) -> None:
        for name, payload in {**self._discovery, topic(self._sensor, "availability"): "online"}.items():
            self._retain(connection, name, payload)
        self._status_is_new = True

    def _publish_status(self, connection: Connection) -> None:
        if self._status_is_new:
            self._status_is_new = False
            if status := self._status:
                # The caller's figures may date from before this connection.
                fresh = {"mqtt": self.stats()} if "mqtt" in status else {}
                self._retain(connection, topic(self._sensor, "status"), json.dumps(status | fresh))

    def _publish_next_event(self, connection: Connection) -> bool:
        """False if there was nothing to send. A refused topic rests, and does not hold up the other."""
        outbox, now = self._outbox, time.monotonic()
        resting = self._retry_at = {leaf: due for leaf, due in self._retry_at.items() if due > now}
        dropped = outbox.dropped
        if dropped > outbox.announced and "health" not in resting:
            # Sent past the queue, where it would be the first to be dropped.
            if self._publish_event(connection, "health", json.dumps(self._overflow(dropped - outbox.announced))):
                outbox.mark_announced(dropped)
            return True
        entry = outbox.oldest(except_topics=resting)
        if entry and self._publish_event(connection, entry.topic, entry.payload):
            outbox.remove(entry)
        return entry is not None

    def _publish_event(self, connection: Connection, leaf: str, payload: bytes | str) -> bool:
        accepted = self._publish(connection, topic(self._sensor, leaf), payload, retain=False)
        if not accepted:
            self._retry_at[leaf] = time.monotonic() + REFUSED_RETRY_S
        return accepted

    def _retain(self, connection: Connection, name: str, payload: str) -> None:
        if not self._guest:
            self._publish(connection, name, payload, retain=True)

    def _publish(self, connection: Connection, name: str, payload: bytes | str, *, retain: bool) -> bool:
        try:
            connection.publish(name, payload, retain=retain)
        except RefusedError as error:
            self._report(name, str(error))
            return False
        self._errors.pop(name, None)
        return True

    def _tend_outbox(self) -> None:
        self._outbox.save_if_due()
        self._queue_notices()

    def _queue_notices(self) -> None:
        with self._health_lock:
            while self._outbox.notices:
                event = self._health(*self._outbox.notices.popleft())
                self.send([event])
                self._unshown.append(event)

    def _overflow(self, count: int) -> dict:
        return self._health("queue_overflow", f"The MQTT queue overflowed, and {count} events were dropped.")

    def _health(self, kind: str, message: str) -> dict:
        return health_event(time.time(), self._sensor, self._status.get("interface"), kind, message)

    def _report(self, subject: str, message: str) -> None:
        """Logs a problem when it begins or changes, not at each retry."""
        if self._errors.get(subject) != message:
            log.warning(message)
            self._errors[subject] = message
