"""Sends a signed command to sensors, and collects their answers.

Answers aren't signed, and anyone whom the broker lets publish can make one up. Treat a result as untrusted JSON.
"""

import re
import secrets
import time
from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

import msgspec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from edge_agent.control.messages import LONGEST_VALIDITY, MAX_ANSWER_BYTES, Answer, Command, signed
from edge_agent.control.verbs import AnyVerb, checked
from edge_agent.delivery.broker import Broker
from edge_agent.delivery.connection import BrokerError, Connection, Login, RefusedError
from edge_agent.delivery.mailbox import MAX_COMMAND_BYTES
from edge_agent.delivery.sensor import ANSWERS, COMMANDS, SENSOR_NAME, check_sensor_name, topic
from edge_agent.errors import UserError

WAIT_SECONDS = 30.0
VALID_SECONDS = 86400.0
MAX_SENSORS = 10_000
_ROLL_CALL_SECONDS = 0.5  # without another retained message for this long, all have come
_MAX_COLLECTED_BYTES = 16 * MAX_ANSWER_BYTES


@dataclass(frozen=True)
class Client:
    """Each call has a connection of its own, so threads can share a client. Raises UserError if the broker fails."""

    broker: Broker
    key: Ed25519PrivateKey = field(repr=False)
    operator: str

    def ask(
        self, sensors: Sequence[str], verb: AnyVerb, *, wait: float = WAIT_SECONDS, valid: float = VALID_SECONDS
    ) -> list[Answer]:
        """An answer for each sensor, in order. A change waits `valid` seconds for a sensor that is offline."""
        if not 0 < valid <= LONGEST_VALIDITY:
            raise UserError(f"a command can stay valid for at most {LONGEST_VALIDITY // 86400} days")
        verb, names = checked(verb), self.find(sensors)
        now = time.time()
        command = Command(
            secrets.token_hex(16), "-", self.operator, now, now + (wait if verb.is_query else valid), verb
        )
        try:
            with closing(self._connect()) as connection:
                answers = _Exchange(connection, self.key, command, names).run(wait)
                connection.disconnect()
        except BrokerError as error:
            raise UserError(str(error)) from None
        return answers

    def find(self, sensors: Sequence[str]) -> list[str]:
        """Names stand for themselves. `all` and patterns such as `line-*` stand for sensors that the broker knows."""
        patterns = ["*" if name == "all" else name for name in sensors]
        known = self.roll_call() if any("*" in pattern for pattern in patterns) else {}
        names: list[str] = []
        for pattern in patterns:
            if "*" not in pattern:
                names.append(check_sensor_name(pattern))
            elif matches := sorted(name for name in known if fnmatchcase(name, pattern)):
                names += matches
            else:
                raise UserError(f"{self.broker} knows no sensor like {pattern!r}; name the sensors with --sensor")
        return [*dict.fromkeys(names)]

    def roll_call(self) -> dict[str, bool]:
        """Whether each sensor is online, by the broker's retained messages."""
        online: dict[str, bool] = {}
        try:
            with closing(self._connect()) as connection:
                connection.subscribe(topic("+", "availability"))
                started = heard = time.monotonic()
                while time.monotonic() < min(heard + _ROLL_CALL_SECONDS, started + WAIT_SECONDS):
                    connection.poll(0.05)
                    while connection.received:
                        message = connection.received.popleft()
                        heard = time.monotonic() if message.retain else heard
                        name = re.fullmatch(topic(f"({SENSOR_NAME})", "availability"), message.topic)
                        if name and message.payload and len(online) < MAX_SENSORS:
                            online[name[1]] = message.payload == b"online"
                connection.disconnect()
        except BrokerError as error:
            raise UserError(str(error)) from None
        return online

    def _connect(self) -> Connection:
        return Login(self.broker, f"cda-adn-operator-{secrets.token_hex(4)}").connect()


class _Exchange:
    def __init__(self, connection: Connection, key: Ed25519PrivateKey, command: Command, names: Iterable[str]) -> None:
        self._connection, self._key, self._command = connection, key, command
        self._answers: dict[str, Answer | None] = dict.fromkeys(names)
        self._parts: dict[str, list[bytes]] = {}
        self._offline: set[str] = set()
        self._challengers: set[str] = set()
        self._collected = 0

    def run(self, wait: float) -> list[Answer]:
        anyone = next(iter(self._answers)) if len(self._answers) == 1 else "+"
        self._connection.subscribe(topic(anyone, "availability"))
        self._connection.subscribe(topic(anyone, f"{ANSWERS}/{self._command.id}/#"))
        for sensor in self._answers:
            self._send(sensor)
        deadline = time.monotonic() + wait
        while self._is_waiting() and time.monotonic() < deadline:
            self._connection.poll(0.05)
        return [answer or self._in_place_of_answer(sensor, wait) for sensor, answer in self._answers.items()]

    def _is_waiting(self) -> bool:
        while self._connection.received:
            message = self._connection.received.popleft()
            with suppress(ValueError, RecursionError, msgspec.DecodeError):
                self._take(message.topic, bytes(message.payload))
        return any(answer is None and sensor not in self._offline for sensor, answer in self._answers.items())

    def _send(self, sensor: str, challenge: str = "") -> None:
        command = msgspec.structs.replace(self._command, sensor=sensor, challenge=challenge)
        payload = signed(command, self._key)
        if len(payload) > MAX_COMMAND_BYTES:
            raise UserError(f"the command is over {MAX_COMMAND_BYTES >> 20} MiB; copy the bundle to the gateway")
        try:
            self._connection.publish(topic(sensor, COMMANDS), payload)
        except RefusedError as error:
            self._answers[sensor] = Answer(sensor, "refused", error=str(error))

    def _take(self, name: str, payload: bytes) -> None:
        _, sensor, *rest = name.split("/")
        if sensor not in self._answers or self._answers[sensor]:
            return
        if rest == ["availability"]:
            (self._offline.add if payload == b"offline" else self._offline.discard)(sensor)
            return
        number, count = map(int, rest[-2:])
        if number == 1:
            self._parts[sensor] = []
        parts = self._parts.get(sensor, [])
        self._collected += len(payload) + 64
        if self._collected > _MAX_COLLECTED_BYTES:
            raise UserError(f"the answers are over {_MAX_COLLECTED_BYTES >> 20} MiB; ask fewer sensors at a time")
        if number == len(parts) + 1:  # or it is a repeat
            parts.append(payload)
            if number == count:
                self._heed(sensor, msgspec.json.decode(b"".join(self._parts.pop(sensor, parts)), type=Answer))

    def _heed(self, sensor: str, answer: Answer) -> None:
        if answer.state != "challenged":
            self._answers[sensor] = msgspec.structs.replace(answer, sensor=sensor)
        elif sensor not in self._challengers and time.time() < self._command.expires:
            self._challengers.add(sensor)
            self._send(sensor, str(answer.result)[:64])
        else:
            self._answers[sensor] = Answer(sensor, "refused", error=answer.error)

    def _in_place_of_answer(self, sensor: str, wait: float) -> Answer:
        is_query = self._command.request.is_query
        until = time.strftime("%Y-%m-%d %H:%M %Z", time.localtime(self._command.expires))
        if sensor in self._offline:
            later = f"offline; it gets the command if it takes commands and returns by {until}"
            return Answer(sensor, "unanswered" if is_query else "queued", error="offline" if is_query else later)
        cause = f"no answer in {wait:g} s; check its name, that its config has an operator_key, and the broker's ACL"
        return Answer(sensor, "unanswered", error=cause if is_query else f"{cause}. It may still act until {until}")
