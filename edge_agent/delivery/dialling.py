"""Opens paho's socket from a port chosen beforehand, so that a connection is on record before a capture sees it."""

import socket
import ssl
from collections import deque
from typing import Any, cast

import paho.mqtt.client as mqtt

from edge_agent.delivery.broker import Broker

Endpoints = tuple[str, int, str, int]  # local address and port, remote address and port


def dial(client: mqtt.Client, broker: Broker, attempts: deque[Endpoints], **connect_options: Any) -> None:
    """Tries each of the broker's addresses, and sends CONNECT to the first that answers. Raises OSError."""
    if broker.tls:
        client.tls_set_context(cast(ssl.SSLContext, _TlsForName(broker.tls, broker.host)))
    client.on_socket_open = lambda _client, _data, sock: cast(socket.socket, sock).setsockopt(
        socket.IPPROTO_TCP, socket.TCP_NODELAY, 1
    )
    failure = OSError("no address")
    for family, _, _, _, remote in socket.getaddrinfo(broker.host, broker.port, type=socket.SOCK_STREAM):
        try:
            address, port = _local_end(family, remote)
            attempts.append((address, port, str(remote[0]), broker.port))
            host, _ = socket.getnameinfo(cast(Any, remote), socket.NI_NUMERICHOST)  # keeps an IPv6 address's zone
            client.connect(host, broker.port, bind_port=port, **connect_options)
            return
        except ssl.SSLError, ConnectionResetError:  # the broker was reached
            raise
        except OSError as error:
            failure = error
    raise failure


def explain(error: OSError, broker: Broker) -> str:
    """The cause of an error of `dial`, then the remedy."""
    if isinstance(error, ssl.SSLCertVerificationError):
        if error.verify_code in (62, 64):  # OpenSSL's codes for a wrong host name and a wrong IP address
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


def _local_end(family: int, remote: tuple) -> tuple[str, int]:
    with socket.socket(family, socket.SOCK_DGRAM) as route, socket.socket(family) as free:
        route.connect(remote)  # sends nothing; only picks the source address
        free.bind(("", 0))
        return route.getsockname()[0], free.getsockname()[1]


class _TlsForName:
    """paho is given an address, but the certificate must be checked against the name in the URL."""

    check_hostname = True

    def __init__(self, context: ssl.SSLContext, name: str) -> None:
        self._context, self._name = context, name

    def wrap_socket(self, sock: socket.socket, **options: Any) -> ssl.SSLSocket:
        options["server_hostname"] = self._name
        return self._context.wrap_socket(sock, **options)
