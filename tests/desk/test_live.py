"""An operator's browser, the desk, Mosquitto and two live agents, all in network namespaces."""

import contextlib
import ctypes
import shutil
import sys
from pathlib import Path

import pytest

from edge_agent.control.keys import generate
from tests.broker import Mosquitto, wait_for
from tests.browser import chromium
from tests.commands.cli import EDGE_AGENT
from tests.desk.rig import running
from tests.desk.visitor import Visitor
from tests.live.conftest import learned  # noqa: F401 - a fixture
from tests.live.test_service import Running
from tests.testbed import HOSTS, unavailable
from tests.testbed.network import HOST_INTERFACE, Network

pytestmark = [pytest.mark.live, pytest.mark.skipif(bool(unavailable()), reason=unavailable())]


@contextlib.contextmanager
def inside(namespace):
    """Puts this thread, and the programs that it starts, on a test host."""
    setns = ctypes.CDLL(None).setns
    with Path("/proc/thread-self/ns/net").open() as home, Path("/run/netns", namespace).open() as host:
        assert setns(host.fileno(), 0) == 0
        try:
            yield
        finally:
            assert setns(home.fileno(), 0) == 0


def introduce(net, *hosts):
    """So that no ARP request comes at a time of the kernel's choosing, and the bridge floods no first frame."""
    for host in hosts:
        entries = [f"{net.address(other)} lladdr 02:00:00:00:00:{HOSTS[other]:02x}" for other in hosts if other != host]
        commands = "\n".join(f"neighbour add {entry} dev {HOST_INTERFACE}" for entry in entries)
        net.run(host, "ip", "-batch", "-", input=commands)
        card = f"02:00:00:00:00:{HOSTS[host]:02x}"
        net.run("sensor", "bridge", "fdb", "replace", card, "dev", f"to-{host}", "master", "static")


def scan(net, attacker, victim, ports):
    program = f"import socket\nfor port in {ports}: socket.socket().connect_ex(('{net.address(victim)}', port))"
    net.run(attacker, sys.executable, "-ISc", program)


def test_an_incident_arrives_is_examined_and_accepted(learned, tmp_path):  # noqa: F811
    public_key = generate(tmp_path / "key", "plant")
    with contextlib.ExitStack() as stack:
        hosts = {host: HOSTS[host] for host in ("broker", "plc1", "plc2", "hmi", "camera")}
        net = stack.enter_context(Network(hosts))
        introduce(net, *hosts)
        stack.enter_context(inside(net.namespace("broker")))
        broker = stack.enter_context(Mosquitto(tmp_path, host="0.0.0.0"))
        url, camera = f"mqtt://{net.address('broker')}:{broker.port}", net.address("camera")
        agents = {}
        for name, host, interface in (("plant", "sensor", net.interface), ("cell", "plc2", HOST_INTERFACE)):
            state = shutil.copytree(learned, tmp_path / name)
            options = ("--state", state, "--mqtt", url, "--sensor", name, "--operator-key", public_key)
            agents[name] = Running(
                net, host, *EDGE_AGENT, "--iface", interface, *options, "--mute", f"port={broker.port}"
            )
        options = ("--state", tmp_path, "--mqtt", url, "--signing-key", tmp_path / "key")
        desk = stack.enter_context(running(tmp_path / "desk.log", *options))
        browser = stack.enter_context(chromium(tmp_path))
        ada = Visitor(browser, desk.url, (tmp_path / "desk/token").read_text().strip())
        for agent in agents.values():
            agent.until(lambda agent=agent: "Watching" in agent.log)
        ada.see("#glance a", "2\nWatching")

        ada.open("/incidents?text=" + camera)
        ada.see("#queue", "No incident fits")
        scan(net, "camera", "plc1", range(2000, 2040))
        ada.see(".queue tr", "Port scan")  # without a reload
        ada.follow(".what a")
        ada.see(".habits tr", "Reported")
        assert (camera, net.address("plc1")) in ada.download_packets(tmp_path)

        def accept():
            ada.follow("#accept button")  # which the desk refuses if an update has just come
            return "Accepted." in ada.see(".note[role=status]")

        wait_for(accept)
        ada.see(".story", "Closed, as ada (key plant) accepted it")

        ada.open("/incidents")
        scan(net, "camera", "plc1", range(2000, 2040))
        scan(net, "hmi", "plc2", range(3000, 3040))  # both sensors see this, and so have judged what came before
        for name in agents:
            ada.see(f".queue tr:has([href='/sensors/{name}'])", net.address("hmi"))
        assert not [text for text in ada.texts(".queue .what") if camera in text]
        scan(net, "camera", "hmi", range(20, 60))
        assert net.address("hmi") in ada.see(".queue .what", camera)

        ada.open("/sensors/plant/devices")
        ada.see(".diagram", camera)
        assert browser.get_log("browser") == []
