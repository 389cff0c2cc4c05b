"""Logins, TLS and failures to connect, as a Publisher's user meets them."""

import logging
import select
import socket
import socketserver
import threading

import pytest

from edge_agent.delivery.broker import Broker
from edge_agent.delivery.publisher import Publisher
from tests.broker import Mosquitto, Subscriber, make_certificate, wait_for
from tests.delivery.examples import alert

pytestmark = pytest.mark.broker


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr("edge_agent.delivery.connection.retry_delays", lambda: iter(lambda: 0.02, None))


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        ("password", "refused the login"),
        ("ca", "is not trusted"),
        ("host", "for another host name"),
        ("no certificate", "client certificate"),
        ("no tls", "expects mqtts://"),
    ],
)
def test_a_mistake_is_logged_once_and_the_alert_waits(tmp_path, caplog, mistake, words):
    caplog.set_level(logging.DEBUG)
    with Mosquitto(tmp_path, users={"gw": "right-secret"}, tls=True, client_certificates=True) as broker:
        certificate, key = make_certificate(tmp_path, "gw", issuer=broker.ca_file)
        right = {
            "url": f"mqtts://gw:right-secret@localhost:{broker.port}",
            "ca_file": broker.ca_file,
            "cert_file": certificate,
            "key_file": key,
        }
        wrong = {
            "password": right | {"password": "wrong-secret"},
            "ca": right | {"ca_file": make_certificate(tmp_path, "other")[0]},
            "host": right | {"url": right["url"].replace("localhost", "127.0.0.1")},
            "no certificate": right | {"cert_file": None, "key_file": None},
            "no tls": {"url": right["url"].replace("mqtts", "mqtt")},
        }[mistake]
        with Publisher(Broker.parse(**wrong), "gw", tmp_path / "outbox.db") as publisher:
            publisher.send([alert()])
            wait_for(lambda: len(publisher.own_connections()) > 8)
            stats = publisher.stats()
        assert (stats["connected"], stats["queued"]) == (False, 1)
        assert words in stats["last_error"]
        assert caplog.text.count(stats["last_error"]) == 1
        assert "-secret" not in caplog.text
        mended = Publisher(Broker.parse(**right), "gw", tmp_path / "outbox.db")
        assert mended.stats()["queued"] == 1
        with mended:
            assert mended.drain(60)


@pytest.mark.parametrize("host", ["127.0.0.1", "::1"])
def test_own_connections_are_listed_before_they_are_made(tmp_path, monkeypatch, host):
    try:
        socket.create_server((host, 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError:
        pytest.skip("this machine has no IPv6 loopback")
    broker = Mosquitto(tmp_path, host=host)
    publisher, listed, connect = Publisher(Broker.parse(broker.url), "gw", None), [], socket.socket.connect

    def check_then_connect(sock, remote):
        if sock.type == socket.SOCK_STREAM and remote[1] == broker.port:
            listed.append((host, sock.getsockname()[1], host, broker.port) in publisher.own_connections())
        connect(sock, remote)

    monkeypatch.setattr(socket.socket, "connect", check_then_connect)
    with publisher:
        wait_for(lambda: "Cannot reach" in publisher.stats()["last_error"])
        with broker:
            wait_for(lambda: publisher.stats()["connected"])
            address, port, *_ = publisher.own_connections()[-1]
            wait_for(lambda: f"from {address}:{port} " in broker.log)
    assert len(listed) >= 2
    assert all(listed)


def test_a_broker_without_mqtt_5_is_used_with_a_warning(tmp_path, caplog):
    class RefuseVersion5(socketserver.BaseRequestHandler):
        def handle(self):
            if b"MQTT\x05" in self.request.recv(100, socket.MSG_PEEK):
                self.request.recv(1000)
                self.request.sendall(b"\x20\x02\x00\x01")
                return
            with socket.create_connection((broker.host, broker.port)) as upstream:
                other = {self.request: upstream, upstream: self.request}
                while data := (source := select.select(list(other), [], [])[0][0]).recv(65536):
                    other[source].sendall(data)

    with (
        Mosquitto(tmp_path) as broker,
        Subscriber(broker) as subscriber,
        socketserver.ThreadingTCPServer(("127.0.0.1", 0), RefuseVersion5) as old,
    ):
        threading.Thread(target=old.serve_forever, args=(0.02,), daemon=True).start()
        with Publisher(Broker(*old.server_address), "gw", None) as publisher:
            publisher.send([alert()])
            assert wait_for(subscriber.events) == [alert()]
        old.shutdown()
    assert "only MQTT 3.1.1" in caplog.text
