"""The broker's messages, through a lasting session. Each is acknowledged only once it is on the disk."""

import contextlib
import logging
import sqlite3
import threading
import time

from edge_agent.delivery.broker import Broker
from edge_agent.delivery.connection import Backoff, BrokerError, Connection, Login, Terms
from edge_agent.delivery.sensor import topic
from edge_agent.desk.intake import Intake, Message

log = logging.getLogger(__name__)

KEEP_SESSION_S = 7 * 86_400
MAX_BATCH = 500
GATHER_S = 0.005  # a pause this long ends a batch
MAX_RETRY_S = 2.0  # the desk is one client, so it needn't hold back as a fleet must

# The broker retains the latest state, and old ones would only crowd events out of the session's queue.
_SUBSCRIPTIONS = {"alerts": 1, "health": 1, "devices": 1, "status": 0, "availability": 0}


class _Session(Connection):
    def __init__(self, login: Login) -> None:
        super().__init__(login, Terms())
        self._client.manual_ack_set(True)  # in time, as a poll reads one packet, and the last was the CONNACK

    def subscribe_to(self, leaf: str, qos: int) -> None:
        name = topic("+", leaf)
        self._request(f"a subscription to {name}", lambda: self._client.subscribe(name, qos))

    def hand_over(self, intake: Intake) -> None:
        self.poll(0.25)
        before, deadline = 0, time.monotonic() + 0.25
        while before < len(self.received) < MAX_BATCH and time.monotonic() < deadline:
            before = len(self.received)
            self.poll(GATHER_S)
        if self.received:
            intake.take([Message(each.topic, bytes(each.payload), each.retain) for each in self.received], time.time())
        while self.received:
            message = self.received.popleft()
            self._client.ack(message.mid, message.qos)


class Feed:
    def __init__(self, broker: Broker, client_id: str, intake: Intake) -> None:
        self.trouble = f"Connecting to {broker}."  # empty while all is well
        self.connections = 0
        self._login, self._intake = Login(broker, client_id, keep_session_s=KEEP_SESSION_S), intake

    def run(self, stop: threading.Event) -> None:
        backoff = Backoff()
        while not stop.is_set():
            session = None
            try:
                with contextlib.closing(_Session(self._login)) as session:
                    self._follow(session, stop)
            except BrokerError as error:
                is_old = error.reason == "Unsupported protocol version"
                self._report(f"{self._login.broker} lacks MQTT 5, which the desk needs." if is_old else str(error))
            except (sqlite3.Error, OSError) as error:
                self._report(f"Can't store events: {error}. Check the disk; the broker keeps them meanwhile.")
            except Exception as error:  # the pages must never look calm while nothing comes in
                self._report(f"Taking in events failed unexpectedly ({error!r}). The broker keeps them meanwhile.")
            stop.wait(min(backoff.after(session), MAX_RETRY_S))

    def _follow(self, session: _Session, stop: threading.Event) -> None:
        for leaf, qos in _SUBSCRIPTIONS.items():
            session.subscribe_to(leaf, qos)
        session.hand_over(self._intake)
        log.info("Connected to %s.", self._login.broker)
        self.trouble, self.connections = "", self.connections + 1
        while not stop.is_set():
            session.hand_over(self._intake)
        session.disconnect()

    def _report(self, trouble: str) -> None:
        if trouble != self.trouble:
            log.warning("%s Trying again.", trouble)
        self.trouble = trouble
