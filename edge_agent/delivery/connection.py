"""One MQTT connection, driven by one thread with blocking calls.

paho's own queue and reconnection are not used: a new client for each connection means that nothing is
resent behind the caller's back, and every failure becomes a `BrokerError` that an operator can act on.
"""

import random
import select
import socket
import ssl
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import paho.mqtt.client as mqtt
from paho.mqtt.enums import CallbackAPIVersion, MQTTProtocolVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode
from paho.mqtt.subscribeoptions import SubscribeOptions

from edge_agent.delivery.broker import Broker
from edge_agent.delivery.dialling import Endpoints, dial, explain

KEEPALIVE_S = 30
CONNECT_TIMEOUT_S = 10
ANSWER_TIMEOUT_S = 30
MAX_RETRY_DELAY_S = 30
STABLE_S = 2 * MAX_RETRY_DELAY_S  # longer than any wait, or two agents with one name would reset each other's
_MAX_PACKET_BYTES = 2**28  # MQTT's own limit
_PUBLISH_OVERHEAD = 10  # the most that a PUBLISH adds to its topic and payload

_LOGIN_REMEDIES = {
    "Bad user name or password": "Check the user name and password",
    "Not authorized": "Check the user name and password, and that this client may connect",
    "Client identifier not valid": "Allow client ids that start with cda-adn-, or choose a shorter --sensor",
    "Server unavailable": "It may be starting or overloaded",
    "Server busy": "It is overloaded",
    "Quota exceeded": "Check its limit on connections",
    "Connection rate exceeded": "Check its limit on connections",
    "Packet too large": "Raise its packet size limit",
}


class BrokerError(Exception):
    """The connection could not be made, or has ended. The message gives the cause, then the remedy."""

    def __init__(self, message: str, reason: str = "") -> None:
        super().__init__(message)
        self.reason = reason  # MQTT's name for the broker's reason code, if it gave one


class ClosedError(BrokerError):
    """The broker ended the connection."""


class RefusedError(BrokerError):
    """The broker turned down one message or subscription. Some brokers then end the connection too."""


@dataclass(frozen=True)
class Terms:
    """What a connection may use."""

    protocol: MQTTProtocolVersion = mqtt.MQTTv5
    qos: int = 1
    retain: bool = True
    will: bool = True
    packet_bytes: int = _MAX_PACKET_BYTES

    def without_cause_of(self, reason: str) -> Terms:
        """What to ask for after a refused CONNECT. Only the will can be at fault for its QoS, retention or topic."""
        match reason:
            case "Unsupported protocol version":
                return replace(self, protocol=mqtt.MQTTv311)
            case "QoS not supported":
                return replace(self, qos=0)
            case "Retain not supported":
                return replace(self, retain=False)
            case "Not authorized" | "Topic name invalid":
                return replace(self, will=False)
        return self

    def within(self, connack: Properties) -> Terms:
        return replace(
            self,
            qos=min(self.qos, getattr(connack, "MaximumQoS", 1)),
            retain=self.retain and bool(getattr(connack, "RetainAvailable", True)),
            packet_bytes=getattr(connack, "MaximumPacketSize", _MAX_PACKET_BYTES),
        )

    def shortfalls(self) -> Iterator[str]:
        """Each completes a sentence about the broker."""
        if self.protocol != mqtt.MQTTv5:
            yield "speaks only MQTT 3.1.1, which may acknowledge messages that its ACL discards"
        if not self.qos:
            yield "allows only QoS 0, which doesn't tell of messages that its ACL discards"
        if not self.retain:
            yield "retains no messages, so a consumer that starts later doesn't see who is online"
        if not self.will:
            yield "refuses the will on the availability topic, so a dead sensor isn't marked offline"


@dataclass
class Login:
    """What stays the same from one connection to the next."""

    broker: Broker
    client_id: str
    will: tuple[str, str] | None = None  # a topic and its retained payload
    keep_session_s: int = 0
    largest_packet: int = 0  # that the broker may send; 0 for any
    attempts: deque[Endpoints] = field(default_factory=lambda: deque(maxlen=64))

    def connect(self) -> Connection:
        """Asks for the best terms each time, since the broker's settings may have changed, and then for less."""
        terms = Terms()
        while True:
            try:
                return Connection(self, terms)
            except BrokerError as error:
                less = terms.without_cause_of(error.reason)
                if less == terms or (self.will is None and less.protocol == terms.protocol):
                    raise
                terms = less


def retry_delays() -> Iterator[float]:
    """Growing waits, jittered so that a fleet does not return all at once."""
    delay = 0.5
    while True:
        yield delay * random.uniform(0.5, 1)
        delay = min(2 * delay, MAX_RETRY_DELAY_S)


class Backoff:
    """The waits between connections. Being let in doesn't shorten them; staying connected does."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._delays = retry_delays()

    def after(self, connection: Connection | None) -> float:
        if connection and connection.is_stable:
            self.reset()
        return next(self._delays)


class _Answer(NamedTuple):
    reason: ReasonCode
    properties: Properties

    def __str__(self) -> str:
        words = getattr(self.properties, "ReasonString", "")
        return f"{self.reason}: {words[:200]!a}" if words else str(self.reason)


class Connection:
    def __init__(self, login: Login, terms: Terms) -> None:
        self.received: deque[mqtt.MQTTMessage] = deque()
        self._broker = broker = login.broker
        self._answer: _Answer | None = None  # one request is open at a time
        self._ending: _Answer | None = None
        self._is_timed_out = False
        self._accepted_at: float | None = None
        self._client = client = mqtt.Client(
            CallbackAPIVersion.VERSION2,
            login.client_id,
            clean_session=None if terms.protocol == mqtt.MQTTv5 else not (login.keep_session_s and login.will),
            protocol=terms.protocol,
            reconnect_on_failure=False,
        )
        client.connect_timeout = CONNECT_TIMEOUT_S
        client.on_connect = client.on_publish = lambda _client, _data, _id, reason, extra: self._answered(reason, extra)
        client.on_subscribe = client.on_unsubscribe = lambda _client, _data, _id, reasons, extra: self._answered(
            reasons[0], extra
        )
        client.on_disconnect = lambda _client, _data, flags, reason, extra: self._ended(flags, reason, extra)
        client.on_message = lambda _client, _data, message: self.received.append(message)
        if broker.username:
            client.username_pw_set(broker.username, broker.password)  # type: ignore[arg-type]
        if login.will and terms.will:
            client.will_set(*login.will, qos=terms.qos, retain=terms.retain)
        session: dict = {}
        if terms.protocol == mqtt.MQTTv5:
            session = {"clean_start": not login.keep_session_s, "properties": Properties(PacketTypes.CONNECT)}
            session["properties"].SessionExpiryInterval = login.keep_session_s
            if login.largest_packet:
                session["properties"].MaximumPacketSize = login.largest_packet
        try:
            answer = self._ask(lambda: dial(client, broker, login.attempts, keepalive=KEEPALIVE_S, **session))
            if answer.reason.is_failure:
                remedy = _LOGIN_REMEDIES.get(str(answer.reason), "See the broker's log")
                raise BrokerError(f"{broker} refused the login ({answer}). {remedy}.", str(answer.reason))
        except BrokerError:
            self.close()
            raise
        self.terms = terms.within(answer.properties)
        self._accepted_at = time.monotonic()

    @property
    def is_stable(self) -> bool:
        return self._accepted_at is not None and time.monotonic() - self._accepted_at >= STABLE_S

    def room(self, topic: str) -> int:
        """The largest payload that the broker has said it takes."""
        return self.terms.packet_bytes - len(topic.encode()) - _PUBLISH_OVERHEAD

    def publish(self, topic: str, payload: bytes, *, retain: bool = False) -> None:
        """Returns once the broker has accepted the message."""
        what, terms = f"messages to {topic}", self.terms
        if len(payload) > self.room(topic):
            raise self._refusal(what, f"over its limit of {terms.packet_bytes} bytes", "Packet too large")
        self._request(what, lambda: self._client.publish(topic, payload, terms.qos, retain and terms.retain))
        if not terms.qos:
            # QoS 0 has no receipt, but any answer to a later request shows that the broker has read this far.
            self._ask(lambda: self._client.unsubscribe(topic))

    def subscribe(self, topic: str, *, shows_retain: bool = False) -> None:
        """Without `shows_retain`, or MQTT 5, only what was retained before the subscription has the retain flag."""
        is_v5 = self.terms.protocol == mqtt.MQTTv5
        wish: Any = (topic, SubscribeOptions(1, retainAsPublished=shows_retain) if is_v5 else 1)
        self._request(f"a subscription to {topic}", lambda: self._client.subscribe(wish))

    def poll(self, timeout: float, wake: socket.socket | None = None) -> None:
        """Sleeps until the broker speaks, `wake` is readable or the time is up, and serves the connection."""
        client, sock = self._client, self._client.socket()
        if sock is None:
            raise self._why_ended()
        decrypted = isinstance(sock, ssl.SSLSocket) and sock.pending()  # select cannot see these bytes
        readers = [sock, wake] if wake else [sock]
        timeout = min(timeout, client.keepalive / 4 or timeout)  # the broker may have asked for frequent pings
        readable, writable, _ = select.select(
            readers, [sock] if client.want_write() else [], [], 0 if decrypted else timeout
        )
        try:
            if decrypted or sock in readable:
                client.loop_read()
            if writable:
                client.loop_write()
            client.loop_misc()
        except Exception as error:  # paho's parser raises many kinds
            remedy = "Check its port" if self._accepted_at is None else "See its log"
            raise ClosedError(f"{self._broker} sent something that is not valid MQTT. {remedy}.") from error

    def close(self) -> None:
        """Drops the connection without a goodbye, so that the broker publishes the will."""
        if sock := self._client.socket():
            sock.close()

    def disconnect(self) -> None:
        self._client.disconnect()
        self.close()

    def _request(self, what: str, request: Callable[[], object]) -> None:
        answer = self._ask(request)
        if answer.reason.is_failure:
            raise self._refusal(what, str(answer), str(answer.reason))

    def _refusal(self, what: str, why: str, reason: str) -> RefusedError:
        remedy = "Raise its packet size limit" if reason == "Packet too large" else "Check the broker's ACL and limits"
        return RefusedError(f"{self._broker} refuses {what} ({why}). {remedy}.", reason)

    def _ask(self, request: Callable[[], object]) -> _Answer:
        self._answer = None
        try:
            request()
        except OSError as error:
            raise BrokerError(explain(error, self._broker)) from None
        deadline = time.monotonic() + ANSWER_TIMEOUT_S
        while self._answer is None:
            if time.monotonic() > deadline:
                raise BrokerError(f"{self._broker} did not answer in {ANSWER_TIMEOUT_S} s. Check its load and port.")
            self.poll(1)
        return self._answer

    def _answered(self, reason: ReasonCode, properties: Properties) -> None:
        self._answer = _Answer(reason, properties)

    def _ended(self, flags: mqtt.DisconnectFlags, reason: ReasonCode, properties: Properties) -> None:
        if flags.is_disconnect_packet_from_server and reason.is_failure:
            self._ending = _Answer(reason, properties)
        elif reason == "Keep alive timeout":
            self._is_timed_out = True

    def _why_ended(self) -> BrokerError:
        if self._is_timed_out:
            return BrokerError(f"{self._broker} stopped answering. Check the network and its load.")
        closed = f"{self._broker} closed the connection"
        if self._ending:
            return ClosedError(f"{closed} ({self._ending}). See the broker's log.", str(self._ending.reason))
        if self._accepted_at is None:
            return ClosedError(
                f"{closed} before accepting it. Check whether it expects mqtts:// or a client certificate."
            )
        return ClosedError(f"{closed}. Unless it is restarting, see its log.")
