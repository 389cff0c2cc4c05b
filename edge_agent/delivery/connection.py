"""One MQTT connection, driven by one thread with blocking calls.

paho's own queue and reconnection are not used: a new client for each connection means that nothing is
resent behind the caller's back, and every failure becomes a `BrokerError` that an operator can act on.
"""

import logging
import random
import select
import socket
import ssl
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import paho.mqtt.client as mqtt
from paho.mqtt.enums import CallbackAPIVersion, MQTTProtocolVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

from edge_agent.delivery.broker import Broker

log = logging.getLogger(__name__)

KEEPALIVE_S = 30
CONNECT_TIMEOUT_S = 10
ANSWER_TIMEOUT_S = 30
MAX_RETRY_DELAY_S = 30
_X509_NAME_MISMATCHES = (62, 64)  # OpenSSL's codes for a wrong host name and a wrong IP address

Endpoints = tuple[str, int, str, int]  # local address and port, remote address and port


class BrokerError(Exception):
    """The connection could not be made, or has ended. The message gives the cause, then the remedy."""


class RefusedError(BrokerError):
    """The broker turned down one message or subscription. The connection is still good."""


class _OldBrokerError(BrokerError):
    pass


@dataclass
class Login:
    """What stays the same from one connection to the next."""

    broker: Broker
    client_id: str
    will: tuple[str, str] | None = None  # a topic and its retained payload
    keep_session_s: int = 0
    attempts: deque[Endpoints] = field(default_factory=lambda: deque(maxlen=64))

    def connect(self) -> "Connection":
        try:
            return Connection(self, mqtt.MQTTv5)
        except _OldBrokerError:
            connection = Connection(self, mqtt.MQTTv311)
            log.warning(
                "%s speaks only MQTT 3.1.1, which acknowledges even messages that its ACL discards. "
                "Check with `edge-agent watch` that events arrive.",
                self.broker,
            )
            return connection


def retry_delays() -> Iterator[float]:
    """Growing waits, jittered so that a fleet does not return all at once."""
    delay = 0.5
    while True:
        yield delay * random.uniform(0.5, 1)
        delay = min(2 * delay, MAX_RETRY_DELAY_S)


class _Client(mqtt.Client):
    attempts: deque[Endpoints]

    def _create_socket_connection(self) -> socket.socket:
        """Binds before connecting, so that the endpoints are on record before a capture can see the SYN."""
        failure = OSError("no address")
        for family, _, _, _, remote in socket.getaddrinfo(self.host, self.port, type=socket.SOCK_STREAM):
            try:
                return self._dial(family, remote)
            except OSError as error:
                failure = error
        raise failure

    def _dial(self, family: int, remote: tuple) -> socket.socket:
        with socket.socket(family, socket.SOCK_DGRAM) as route:
            route.connect(remote)  # sends nothing; only picks the source address
            address, _, *scope = route.getsockname()
        with socket.socket(family) as tcp:
            tcp.bind((address, 0, *scope))
            self.attempts.append((address, tcp.getsockname()[1], remote[0], remote[1]))
            tcp.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            tcp.settimeout(CONNECT_TIMEOUT_S)
            tcp.connect(remote)
            return tcp.dup()


class Connection:
    def __init__(self, login: Login, protocol: MQTTProtocolVersion) -> None:
        self.received: deque[mqtt.MQTTMessage] = deque()
        self._broker = broker = login.broker
        self._answer: ReasonCode | None = None  # one request is open at a time
        self._why_closed = " before accepting it. Check whether it expects mqtts:// or a client certificate"
        self._client = client = _Client(
            CallbackAPIVersion.VERSION2, login.client_id, protocol=protocol, reconnect_on_failure=False
        )
        client.attempts = login.attempts
        client.connect_timeout = CONNECT_TIMEOUT_S
        client.on_connect = client.on_publish = lambda _client, _data, _id, reason, _extra: self._answered(reason)
        client.on_subscribe = lambda _client, _data, _id, reasons, _extra: self._answered(reasons[0])
        client.on_disconnect = lambda _client, _data, flags, reason, _extra: self._ended(flags, reason)
        client.on_message = lambda _client, _data, message: self.received.append(message)
        if broker.username:
            client.username_pw_set(broker.username, broker.password)  # type: ignore[arg-type]
        if broker.tls:
            client.tls_set_context(broker.tls)
        if login.will:
            client.will_set(*login.will, qos=1, retain=True)
        session: dict = {}
        if protocol == mqtt.MQTTv5:
            session = {"clean_start": not login.keep_session_s, "properties": Properties(PacketTypes.CONNECT)}
            session["properties"].SessionExpiryInterval = login.keep_session_s
        try:
            self._check_login(self._ask(lambda: client.connect(broker.host, broker.port, KEEPALIVE_S, **session)))
        except BrokerError:
            self.close()
            raise
        self._why_closed = ". Unless it is restarting, check that no other sensor has the same name"

    def publish(self, topic: str, payload: bytes | str, *, retain: bool = False) -> None:
        """Returns once the broker has accepted the message."""
        self._check_granted(self._ask(lambda: self._client.publish(topic, payload, 1, retain)), f"messages to {topic}")

    def subscribe(self, topic: str) -> None:
        self._check_granted(self._ask(lambda: self._client.subscribe(topic, 1)), f"a subscription to {topic}")

    def poll(self, timeout: float, wake: socket.socket | None = None) -> None:
        """Sleeps until the broker speaks, `wake` is readable or the time is up, and serves the connection."""
        client, sock = self._client, self._client.socket()
        if sock is None:
            raise BrokerError(f"{self._broker} closed the connection{self._why_closed}.")
        decrypted = isinstance(sock, ssl.SSLSocket) and sock.pending()  # select cannot see these bytes
        readers = [sock, wake] if wake else [sock]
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
            raise BrokerError(f"{self._broker} sent something that is not valid MQTT. Check its port.") from error

    def close(self) -> None:
        """Drops the connection without a goodbye, so that the broker publishes the will."""
        if sock := self._client.socket():
            sock.close()

    def disconnect(self) -> None:
        self._client.disconnect()
        self.close()

    def _ask(self, request: Callable[[], object]) -> ReasonCode:
        self._answer = None
        try:
            request()
        except OSError as error:
            raise BrokerError(_explain(error, self._broker)) from None
        deadline = time.monotonic() + ANSWER_TIMEOUT_S
        while self._answer is None:
            if time.monotonic() > deadline:
                raise BrokerError(f"{self._broker} did not answer in {ANSWER_TIMEOUT_S} s. Check its load and port.")
            self.poll(1)
        return self._answer

    def _answered(self, reason: ReasonCode) -> None:
        self._answer = reason

    def _ended(self, flags: mqtt.DisconnectFlags, reason: ReasonCode) -> None:
        if flags.is_disconnect_packet_from_server and reason.is_failure:
            self._why_closed = f" ({reason}). See the broker's log"

    def _check_login(self, answer: ReasonCode) -> None:
        if answer == "Unsupported protocol version":
            raise _OldBrokerError(f"{self._broker} refused the MQTT version. Use a broker with MQTT 5 or 3.1.1.")
        if answer.is_failure:
            raise BrokerError(f"{self._broker} refused the login ({answer}). Check the user name and password.")

    def _check_granted(self, answer: ReasonCode, what: str) -> None:
        if answer.is_failure:
            raise RefusedError(f"{self._broker} refuses {what} ({answer}). Check the broker's ACL and limits.")


def _explain(error: OSError, broker: Broker) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        if error.verify_code in _X509_NAME_MISMATCHES:
            return f"The certificate of {broker} is for another host name. Put a name that it lists in the URL."
        return (
            f"The certificate of {broker} is not trusted ({error.verify_message}). "
            "Give its CA with --mqtt-ca, and check this machine's clock."
        )
    if isinstance(error, ssl.SSLError | ConnectionResetError) and broker.tls:
        return f"The TLS handshake with {broker} failed. Check that the port speaks TLS, and the client certificate."
    if isinstance(error, socket.gaierror):
        return f"Cannot find the host name of {broker} ({error.strerror}). Check the URL and DNS."
    return f"Cannot reach {broker} ({error.strerror or 'timed out'}). Check that the broker runs there."
