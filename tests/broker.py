"""A real Mosquitto and a subscriber, for any test that needs a broker."""

import json
import os
import random
import shutil
import socket
import subprocess
import time
import uuid

import paho.mqtt.client as mqtt
import pytest

MOSQUITTO = shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin")


def wait_for(condition, timeout=60):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition did not come true in time"
        time.sleep(0.01)
    return value


def free_port():
    """Below the kernel's ephemeral range, so that no outgoing connection takes it while a broker restarts."""
    while True:
        port = random.SystemRandom().randrange(20_000, 32_000)
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
            return port


def make_certificate(folder, name, *, issuer=None, host="localhost"):
    """Writes NAME.crt and NAME.key. Without an issuer, it is a CA."""
    certificate, key = folder / f"{name}.crt", folder / f"{name}.key"
    command = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
    command += ["-subj", f"/CN={name}", "-days", "2", "-out", certificate, "-keyout", key]
    if issuer:
        command += ["-CA", issuer, "-CAkey", issuer.with_suffix(".key")]
        command += ["-addext", f"subjectAltName=DNS:{host}", "-addext", "basicConstraints=CA:FALSE"]
    else:
        command += ["-addext", "keyUsage=critical,keyCertSign"]
    subprocess.run(command, check=True, capture_output=True)
    return certificate, key


class Mosquitto:
    """A persistent broker; a context manager.

    `users` maps names to passwords, and `acl` is the text of an ACL file. With `tls`, `ca_file` signed a certificate
    for "localhost". `prefix` goes before the command, such as ["ip", "netns", "exec", NAME], with `host` there.
    `settings` are further lines of mosquitto.conf.
    """

    def __init__(
        self,
        folder,
        *,
        users=None,
        acl=None,
        tls=False,
        client_certificates=False,
        host="127.0.0.1",
        port=None,
        prefix=(),
        settings=(),
    ):
        if not MOSQUITTO:
            pytest.skip("mosquitto is not installed")
        self.host, self.port = host, port or free_port()
        self.folder = folder / f"mosquitto-{self.port}"
        self.folder.mkdir()
        self.url = (
            f"mqtts://localhost:{self.port}" if tls else f"mqtt://{f'[{host}]' if ':' in host else host}:{self.port}"
        )
        self._prefix, self._process = list(prefix), None
        settings = [
            "user root",  # only applies to root, who would otherwise become a user that cannot read the folder
            f"listener {self.port} {host}",
            f"allow_anonymous {'false' if users else 'true'}",
            "persistence true",
            f"persistence_location {self.folder}/",
            "max_queued_messages 100000",
            "set_tcp_nodelay true",
            *settings,
        ]
        if users:
            passwords = self.folder / "passwords"
            passwords.write_text("".join(f"{name}:{password}\n" for name, password in users.items()))
            subprocess.run(["mosquitto_passwd", "-U", passwords], check=True, capture_output=True)
            settings.append(f"password_file {passwords}")
        if acl is not None:
            (self.folder / "acl").write_text(acl)
            settings.append(f"acl_file {self.folder / 'acl'}")
        if tls:
            self.ca_file, _ = make_certificate(self.folder, "ca")
            certificate, key = make_certificate(self.folder, "server", issuer=self.ca_file)
            settings += [f"cafile {self.ca_file}", f"certfile {certificate}", f"keyfile {key}"]
            settings.append(f"require_certificate {'true' if client_certificates else 'false'}")
        (self.folder / "mosquitto.conf").write_text("\n".join(settings) + "\n")

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    @property
    def pid(self):
        return self._process.pid

    @property
    def log(self):
        """What the broker has logged since it last started."""
        return (self.folder / "log").read_text(errors="replace")

    def start(self):
        with (self.folder / "log").open("w") as log:
            command = [*self._prefix, MOSQUITTO, "-c", self.folder / "mosquitto.conf"]
            self._process = subprocess.Popen(command, stdout=log, stderr=log)
        wait_for(lambda: " running" in self.log or self._process.poll() is not None)
        assert self._process.poll() is None, self.log

    def stop(self):
        """A clean stop, in which Mosquitto saves its sessions."""

        def has_ended():
            self._process.terminate()  # again each time: a signal just after start-up can be missed
            return self._process.poll() is not None

        if self._process:
            wait_for(has_ended)

    def restart(self):
        self.stop()
        self.start()


class Subscriber:
    """A persistent session on a plain listener that reconnects by itself; a context manager."""

    def __init__(self, broker, topic="cda-adn/#"):
        self.messages = []
        self.client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2, uuid.uuid4().hex, clean_session=False)
        self.client.reconnect_delay_set(0.1, 0.5)
        self.client.on_message = lambda _client, _data, message: self.messages.append(message)
        granted = []
        self.client.on_subscribe = lambda *_: granted.append(True)
        self.client.connect(broker.host, broker.port)
        self.client.subscribe(topic, qos=1)
        self.client.loop_start()
        wait_for(lambda: granted)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.client.disconnect()
        self.client.loop_stop()

    def payloads(self, suffix):
        """The text of each message whose topic ends in `suffix`, in order of arrival."""
        return [message.payload.decode() for message in list(self.messages) if message.topic.endswith(suffix)]

    def events(self, suffix="/alerts"):
        return [json.loads(payload) for payload in self.payloads(suffix)]
