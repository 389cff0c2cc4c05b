"""Asks sensors for their incidents, for what no session holds: those from before the desk's first start, and those
that a broker lost in a crash or dropped from a full queue."""

import json
import logging
import sqlite3
import threading
import time

from edge_agent.control import verbs
from edge_agent.delivery.sensor import topic
from edge_agent.desk import fleet
from edge_agent.desk.database import Database
from edge_agent.desk.feed import MAX_BATCH, Feed
from edge_agent.desk.intake import Intake, Message
from edge_agent.desk.questions import Ask
from edge_agent.errors import UserError

log = logging.getLogger(__name__)

AT_ONCE = 25  # sensors
PAUSE_S = 1.0
RETRY_S = 900.0
OPERATOR = "desk"


def catch_up(db: Database, feed: Feed, intake: Intake, ask: Ask, stop: threading.Event) -> None:
    """Once for each sensor and connection to the broker."""
    due: dict[str, float] = {}
    connection = feed.connections
    while not stop.wait(PAUSE_S):
        if connection != feed.connections:
            connection, due = feed.connections, {}
        now = time.monotonic()
        names = [name for name in fleet.reachable(db, time.time()) if due.get(name, now) <= now][:AT_ONCE]
        if feed.trouble or not names:
            continue
        due |= dict.fromkeys(names, now + RETRY_S)
        try:
            for answer in ask(names, verbs.Incidents(), OPERATOR):
                if answer.is_done and isinstance(answer.result, list):
                    alerts = [
                        Message(topic(answer.sensor, "alerts"), json.dumps(each).encode()) for each in answer.result
                    ]
                    for first in range(0, len(alerts), MAX_BATCH):
                        intake.take(alerts[first : first + MAX_BATCH], time.time())
                    due[answer.sensor] = float("inf")
        except (UserError, sqlite3.Error, RecursionError) as error:
            log.warning("Can't catch up on the incidents of %d sensors: %s", len(names), error)
