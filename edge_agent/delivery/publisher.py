"""Delivers events and status to the broker from a thread of its own, so that the caller never waits for the network.

One event is in flight at a time. That keeps the order, and shows which one the broker has refused.
"""

import contextlib
import json
import logging
import secrets
import socket
import threading
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from pathlib import Path

from edge_agent.delivery.broker import Broker
from edge_agent.delivery.connection import Backoff, BrokerError, ClosedError, Connection, Login, RefusedError, Terms
from edge_agent.delivery.dialling import Endpoints
from edge_agent.delivery.home_assistant import BIRTH_TOPIC, DISCOVERY_TOPICS, LAST_ALERT, discovery_messages
from edge_agent.delivery.mailbox import KEEP_SESSION_S, MAX_COMMAND_BYTES, Mailbox
from edge_agent.delivery.outbox import Outbox
from edge_agent.delivery.refusals import Refusals
from edge_agent.delivery.sensor import ANSWERS, COMMANDS, check_sensor_name, topic
from edge_agent.events import health_event

log = logging.getLogger(__name__)

CLOSE_TIMEOUT_S = 2
OVERFLOW_REPEAT_S = 600
_IDLE_S = 2
_LEAVES = {"alert": "alerts", "health": "health", "device": "devices"}  # each event type's topic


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
        self._errors: dict[str, str] = {}  # standing problems, by topic, "connection" or "name"
        self._refusals, self._terms = Refusals(), Terms()
        self._retained_due: dict[str, bytes] = {}  # by topic
        self._last_alert: dict[str, str] = {}  # by its topic
        self._subscriptions_due: list[str] = []
        self.mailbox = Mailbox()
        self.mailbox.wake = self._wake
        self._commands = topic(sensor, COMMANDS)
        self._brief_connections = 0
        self._health_lock = threading.Lock()
        self._unshown: deque[dict] = deque(maxlen=64)
        self._drops_shown, self._overflow_due = self._outbox.announced, 0.0
        self._stopping = threading.Event()
        self._wake_reader, self._wake_writer = socket.socketpair()
        self._wake_reader.setblocking(False)
        self._wake_writer.setblocking(False)
        self._thread = threading.Thread(target=self._run, name="mqtt", daemon=True)

    def __enter__(self) -> Publisher:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._connected:
            self.drain(CLOSE_TIMEOUT_S)
        self._stopping.set()
        self._wake()
        self._thread.join(CLOSE_TIMEOUT_S)
        self._outbox.close()

    def send(self, events: list[dict]) -> None:
        """Queues the events, and returns once they are on disk."""
        if events:
            self._outbox.put(
                (_LEAVES.get(event.get("event_type", ""), "health"), json.dumps(event).encode()) for event in events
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
        backoff = Backoff()
        with self._wake_reader, self._wake_writer:
            while not self._stopping.is_set():
                connection = None
                try:
                    self._tend_outbox()
                    self._login.keep_session_s = KEEP_SESSION_S * self.mailbox.is_open
                    self._login.largest_packet = (MAX_COMMAND_BYTES + 1024) * self.mailbox.is_open
                    with contextlib.closing(self._login.connect()) as connection:
                        self._serve(connection)
                except BrokerError as error:
                    if self._refusals.explain_disconnection():
                        backoff.reset()  # the refused topic waits, so the others needn't
                    else:
                        self._report("connection", f"{error} Events stay queued.")
                        if connection and isinstance(error, ClosedError):
                            self._suspect_namesake(error)
                except Exception as error:  # if this thread ended, nothing would be delivered again
                    self._report("connection", f"MQTT delivery failed unexpectedly ({error!r}).")
                if connection:  # the broker won't send these again
                    self._receive(connection)
                self._connected = False
                self._stopping.wait(backoff.after(connection))

    def _suspect_namesake(self, error: ClosedError) -> None:
        """Not every broker says that it has given the session to another client."""
        self._brief_connections += not (error.reason or self._refusals)
        if not self._guest and (error.reason == "Session taken over" or self._brief_connections >= 3):
            advice = f"Check whether another agent is named {self._sensor}, and give each its own --sensor."
            self._report("name", f"{self._login.broker} ends this sensor's sessions. {advice}")

    def _serve(self, connection: Connection) -> None:
        self._begin(connection)
        while not self._stopping.is_set():
            with contextlib.suppress(BlockingIOError):
                self._wake_reader.recv(4096)
            if connection.is_stable:
                self._brief_connections = 0
                self._errors.pop("name", None)
            if self.mailbox.is_open != bool(self._login.keep_session_s):  # it takes another kind of session
                connection.disconnect()
                return
            self._receive(connection)
            self._tend_outbox()
            self._note_status()
            # Where a request may cost the connection, the events go before it does.
            steps = [self._publish_next_event, self._publish_next_retained, self._subscribe]
            steps = [*(steps if self._refusals else reversed(steps)), self._publish_next_answer]
            is_busy = any(step(connection) for step in steps)
            if not is_busy and not connection.received:
                connection.poll(_IDLE_S, self._wake_reader)
        for name in (*self._discovery, topic(self._sensor, "availability")):
            self._retained_due.pop(name, None)
        self._note_status()
        self._retain(topic(self._sensor, "availability"), "offline")
        while self._publish_next_retained(connection):
            pass
        connection.disconnect()

    def _receive(self, connection: Connection) -> None:
        while connection.received:
            message = connection.received.popleft()
            with contextlib.suppress(UnicodeError):  # of a topic, which only a faulty broker would send
                if message.topic == self._commands:
                    self.mailbox.receive(bytes(message.payload), message.retain)
                elif message.payload == b"online":  # Home Assistant has restarted
                    self._introduce()

    def _begin(self, connection: Connection) -> None:
        self._errors.pop("connection", None)
        self._connected = True
        self._subscriptions_due = [self._commands] * self.mailbox.is_open + [BIRTH_TOPIC] * bool(self._discovery)
        log.info("Connected to %s as sensor %s.", self._login.broker, self._sensor)
        if connection.terms != self._terms:
            self._terms = connection.terms
            self._refusals = Refusals()  # they were made under other rules
            for shortfall in connection.terms.shortfalls():
                log.warning("%s %s.", self._login.broker, shortfall)
        self._introduce()

    def _introduce(self) -> None:
        self._retained_due.clear()
        online = {topic(self._sensor, "availability"): "online"}
        for name, payload in (self._discovery | online | self._last_alert).items():
            self._retain(name, payload)
        self._status_is_new = True

    def _note_status(self) -> None:
        if self._status_is_new:
            self._status_is_new = False
            if status := self._status:
                # The caller's figures may date from before this connection.
                fresh = {"mqtt": self.stats()} if "mqtt" in status else {}
                self._retain(topic(self._sensor, "status"), json.dumps(status | fresh))

    def _retain(self, name: str, payload: str) -> None:
        if not self._guest:
            self._retained_due[name] = payload.encode()

    # Each of the next four makes one request, or returns False if it has none to make now.

    def _subscribe(self, connection: Connection) -> bool:
        for name in self._subscriptions_due:
            if self._refusals.room(name) >= 0:
                if self._attempt(name, 0, partial(connection.subscribe, name, shows_retain=True)):
                    self._subscriptions_due.remove(name)
                return True
        return False

    def _publish_next_answer(self, connection: Connection) -> bool:
        """One try only: an answer that comes late finds nobody waiting."""
        if not self.mailbox.answers:
            return False
        leaf, payload = self.mailbox.answers.popleft()
        if len(payload) <= self._refusals.room(subject := topic(self._sensor, f"{ANSWERS}/#")):
            self._attempt(subject, len(payload), lambda: connection.publish(topic(self._sensor, leaf), payload))
        return True

    def _publish_next_retained(self, connection: Connection) -> bool:
        for name, payload in self._retained_due.items():
            subject = DISCOVERY_TOPICS if name in self._discovery else name  # one rule of an ACL covers them all
            if self._refusals.room(subject) >= 0:
                if self._attempt(subject, 0, partial(connection.publish, name, payload, retain=True)):
                    del self._retained_due[name]
                return True
        return False

    def _publish_next_event(self, connection: Connection) -> bool:
        outbox, dropped = self._outbox, self._outbox.dropped
        room = {leaf: self._refusals.room(topic(self._sensor, leaf)) for leaf in _LEAVES.values()}
        if dropped > outbox.announced:
            # Sent past the queue, where it would soon be dropped itself.
            payload = json.dumps(self._overflow(dropped - outbox.announced)).encode()
            if len(payload) <= room["health"]:
                if self._publish_event(connection, "health", payload):
                    outbox.mark_announced(dropped)
                return True
        entry = outbox.oldest(room)
        if entry and self._publish_event(connection, entry.topic, entry.payload):
            outbox.remove(entry)
            if self._discovery and entry.topic == "alerts":
                self._last_alert = {topic(self._sensor, LAST_ALERT): entry.payload.decode()}
                self._retain(topic(self._sensor, LAST_ALERT), entry.payload.decode())
        return entry is not None

    def _publish_event(self, connection: Connection, leaf: str, payload: bytes) -> bool:
        name = topic(self._sensor, leaf)
        return self._attempt(name, len(payload), lambda: connection.publish(name, payload))

    def _attempt(self, subject: str, size: int, request: Callable[[], None]) -> bool:
        """False if it was refused. `size` is 0 where no smaller message could go in its place."""
        try:
            request()
        except RefusedError as error:
            self._refusals.refused(subject, size, error.reason)
            self._report(subject, str(error))
            return False
        except ClosedError as error:
            if self._refusals.dropped(subject, size, error.reason):
                cause = f"{self._login.broker} refuses {subject} by disconnecting ({error.reason or 'no reason given'})"
                self._report(subject, f"{cause}. Check the broker's ACL and size limits.")
            raise
        if self._refusals.accepted(subject, size):
            self._errors.pop(subject, None)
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
