"""What only a sensor knows. A page shows the latest answer at once, while a newer one is fetched behind it."""

import json
import queue
import sqlite3
import threading
import time
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import msgspec

from edge_agent.control import verbs
from edge_agent.control.messages import Answer
from edge_agent.desk import messages
from edge_agent.desk.database import Database
from edge_agent.desk.fleet import Sensor
from edge_agent.errors import UserError

RETRY_S = 30.0
WORKERS = 6
MAX_WAITING = 100
MAX_REMEMBERED = 2000
NO_KEY = "Only the sensor knows this. To ask it, start the desk with --signing-key."

_SHAPES: dict[type, Any] = {
    verbs.Incidents: list[messages.Alert],
    verbs.Devices: list[messages.Device],
    verbs.Habits: messages.Habits,
    verbs.History: messages.History,
    verbs.Links: list[messages.Link],
    verbs.Mutes: list[messages.Mute],
    verbs.Evidence: messages.Evidence,
    verbs.Accept: messages.Allowed,
}


class Ask(Protocol):
    """`control.client.Client.ask`, in an operator's name."""

    def __call__(self, sensors: Sequence[str], verb: verbs.AnyVerb, operator: str) -> list[Answer]: ...


def answer_of(ask: Ask, sensor: str, verb: verbs.AnyVerb, operator: str) -> Answer:
    """Raises nothing, and its result has the verb's shape."""
    try:
        [answer] = ask([sensor], verb, operator)
        if answer.is_done and type(verb) in _SHAPES:
            return Answer(sensor, "done", messages.checked(answer.result, _SHAPES[type(verb)]))
    except UserError as error:
        return Answer(sensor, "failed", error=str(error))
    except ValueError as error:
        return Answer(sensor, "failed", error=f"its answer is unreadable: {error}")
    return answer


@dataclass(frozen=True)
class Known:
    result: Any  # None without an answer
    time: float | None
    trouble: str  # why there is no newer one


class Questions:
    def __init__(self, db: Database, ask: Ask | None) -> None:
        self._db, self._ask = db, ask
        self._waiting: queue.Queue[tuple[str, verbs.AnyVerb, str]] = queue.Queue(MAX_WAITING)
        self._asked: OrderedDict[tuple[str, verbs.AnyVerb], float] = OrderedDict()
        self._troubles: dict[tuple[str, verbs.AnyVerb], str] = {}
        self._lock = threading.Lock()

    def look_up(self, sensor: Sensor, verb: verbs.AnyVerb, operator: str, max_age: float) -> Known:
        if self._ask is None:
            trouble = NO_KEY
        elif sensor.condition == "offline":
            trouble = "The sensor is offline."
        elif sensor.refuses_commands:
            trouble = "The sensor answers no questions, as its config has no operator_key."
        else:
            trouble = self._refresh(sensor.name, verb, operator, max_age)
        row = self._db.row("SELECT * FROM answers WHERE sensor = ? AND question = ?", sensor.name, repr(verb))
        return Known(json.loads(row["answer"]), row["time"], trouble) if row else Known(None, None, trouble)

    def outdate(self, sensor: str) -> None:
        with self._lock:
            self._asked.update({key: -float("inf") for key in self._asked if key[0] == sensor})

    def _refresh(self, sensor: str, verb: verbs.AnyVerb, operator: str, max_age: float) -> str:
        key, now = (sensor, verb), time.monotonic()
        with self._lock:
            patience = min(max_age, RETRY_S) if self._troubles.get(key) else max_age
            if now - self._asked.get(key, -float("inf")) > patience and not self._waiting.full():
                self._waiting.put((sensor, verb, operator))
                self._asked[key] = now
                if len(self._asked) > MAX_REMEMBERED:
                    self._troubles.pop(self._asked.popitem(last=False)[0], None)
            return self._troubles.get(key, "")

    def work(self, stop: threading.Event) -> None:
        while self._ask and not stop.is_set():
            try:
                sensor, verb, operator = self._waiting.get(timeout=0.25)
            except queue.Empty:
                continue
            answer = answer_of(self._ask, sensor, verb, operator)
            self._troubles[sensor, verb] = "" if answer.is_done else f"Asking the sensor failed: {answer.error}"
            try:
                with self._db.changing():
                    if answer.is_done:
                        columns = {"sensor": sensor, "question": repr(verb), "time": time.time()}
                        text = json.dumps(msgspec.to_builtins(answer.result))
                        self._db.insert("answers", "REPLACE", answer=text, **columns)
            except sqlite3.Error as error:
                self._troubles[sensor, verb] = f"Can't store the sensor's answer: {error}. Check the disk."
