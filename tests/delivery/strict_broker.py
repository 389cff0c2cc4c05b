"""A front for Mosquitto on loopback that refuses in the ways that other brokers do."""

import contextlib
import select
import socket
import socketserver
import threading

CONNECT, CONNACK, PUBLISH, SUBSCRIBE, PINGREQ = 1, 2, 3, 8, 12
NOT_AUTHORIZED = b"\x87"


def read_packet(sock):
    """The type, the body and the whole."""
    head, size = sock.recv(1), 0
    while len(head) == 1 or head[-1] & 0x80:
        byte = sock.recv(1)
        size |= (byte[0] & 0x7F) << 7 * (len(head) - 1)
        head += byte
    body = sock.recv(size, socket.MSG_WAITALL) if size else b""
    return head[0] >> 4, body, head + body


def acknowledge_then_disconnect(kind, body):
    """As HiveMQ does."""
    if kind == SUBSCRIBE:
        return b"\x90\x04" + body[:2] + b"\x00" + NOT_AUTHORIZED + disconnect(kind, body)
    after_topic = 2 + int.from_bytes(body[:2], "big")
    return b"\x40\x03" + body[after_topic : after_topic + 2] + NOT_AUTHORIZED + disconnect(kind, body)


def disconnect(_kind, _body):
    return b"\xe0\x01" + NOT_AUTHORIZED


def hang_up(_kind, _body):
    return b""


@contextlib.contextmanager
def strict(broker, refuses, last_words, connack=None):
    """Yields its URL. When `refuses(kind, body)`, it sends `last_words(kind, body)` and ends the connection.

    `connack` takes the place of Mosquitto's.
    """

    class Front(socketserver.BaseRequestHandler):
        def handle(self):
            client = self.request
            with contextlib.suppress(OSError, IndexError), socket.create_connection((broker.host, broker.port)) as back:
                while True:
                    if back in select.select([client, back], [], [])[0]:
                        kind, _, packet = read_packet(back)
                        client.sendall(connack if connack and kind == CONNACK else packet)
                        continue
                    kind, body, packet = read_packet(client)
                    if refuses(kind, body):
                        client.sendall(last_words(kind, body))
                        return
                    back.sendall(packet)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Front) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"mqtt://127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()
