"""The made-up sensors, in place of a broker: a past day, and then an incident now and again."""

import itertools
import json
import threading
import time
from collections.abc import Sequence

from edge_agent.control.messages import Answer
from edge_agent.control.verbs import AnyVerb
from edge_agent.delivery.sensor import topic
from edge_agent.desk.demo.cast import PLOTS, SITES
from edge_agent.desk.demo.sensor import MadeUpSensor
from edge_agent.desk.intake import Intake, Message
from edge_agent.errors import UserError
from edge_agent.events import envelope, eve_time, health_event

INCIDENT_EVERY_S = 45
_PAST_MINUTES = (1300, 1100, 870, 640, 420, 300, 190, 130, 75, 48, 31, 24, 18, 16, 14)
_LEAVES = {"alert": "alerts", "health": "health", "device": "devices"}


class MadeUpFleet:
    def __init__(self, intake: Intake) -> None:
        now = time.time()
        names = [f"{site}-{number + 1}" for site, count in SITES.items() for number in range(count)]
        self._sensors = {name: MadeUpSensor(name, number, now - 9 * 86_400) for number, name in enumerate(names, 1)}
        self._intake, self._lock = intake, threading.Lock()
        watching = [sensor for sensor in self._sensors.values() if sensor.condition == "watching"]
        self._scenes = zip(itertools.cycle(watching[::4]), itertools.cycle(PLOTS))
        for number, minutes in enumerate(_PAST_MINUTES):
            sensor, id = self._begin(now - 60 * minutes)
            if minutes > 17:
                verdict = {"accepted": {"by": "ada", "at": eve_time(now - 60 * minutes + 300)}}
                sensor.close(id, now - 60 * minutes + 300, **(verdict if number in (2, 4) else {}))
        for minutes, name, state, device in (
            (260, "packing-2", "new", "meter-2"),
            (55, "bottling-4", "silent", "meter-1"),
        ):
            then, sensor = now - 60 * minutes, self._sensors[name]
            sensor.unsent.append(
                envelope("device", then, name, None) | {"device": sensor.device(device, then) | {"state": state}}
            )
        blind = self._sensors["cold-store-3"]
        blind.unsent.append(health_event(now - 840, blind.name, "eth0", "blind", "eth0 is down. Check its cable."))
        self._publish()

    def run(self, stop: threading.Event) -> None:
        while not stop.wait(INCIDENT_EVERY_S):
            with self._lock:
                self._begin(time.time())
                self._publish()

    def ask(self, sensors: Sequence[str], verb: AnyVerb, operator: str) -> list[Answer]:
        with self._lock:
            answers = [self._answer(self._sensors[name], verb, operator) for name in sensors]
            if not verb.is_query:
                self._publish()
        return answers

    def _answer(self, sensor: MadeUpSensor, verb: AnyVerb, operator: str) -> Answer:
        if sensor.condition == "offline":
            return Answer(sensor.name, "unanswered", error="offline")
        try:
            return Answer(sensor.name, "done", json.loads(json.dumps(sensor.perform(verb, operator))))
        except UserError as error:
            return Answer(sensor.name, "failed", error=str(error))

    def _begin(self, now: float) -> tuple[MadeUpSensor, str]:
        sensor, plot = next(self._scenes)
        return sensor, sensor.begin(plot, now)

    def _publish(self) -> None:
        now, events, messages = time.time(), [], []
        for name, sensor in self._sensors.items():
            is_offline = sensor.condition == "offline"
            status = json.dumps(sensor.status(now - 7800 * is_offline)).encode()
            messages.append(Message(topic(name, "status"), status, is_retained=True))
            messages.append(Message(topic(name, "availability"), b"offline" if is_offline else b"online"))
            events += sensor.unsent
            sensor.unsent.clear()
        for event in sorted(events, key=lambda event: event["timestamp"]):
            messages.append(Message(topic(event["host"], _LEAVES[event["event_type"]]), json.dumps(event).encode()))
        self._intake.take(messages, now)
