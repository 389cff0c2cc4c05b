"""The `edge-agent` process on real interfaces, with real brokers, all in network namespaces."""

import json
import os
import random
import signal
import socket
import sys
import time
from itertools import count
from pathlib import Path

import pytest

from edge_agent.control.decide import stored
from edge_agent.site.folder import StateFolder
from tests.broker import Mosquitto, wait_for
from tests.commands.cli import EDGE_AGENT, edge, error_of, events_in, openings, subjects
from tests.live.test_agent import seconds
from tests.testbed import Testbed, unavailable
from tests.testbed.network import Network

pytestmark = [pytest.mark.live, pytest.mark.skipif(bool(unavailable()), reason=unavailable())]

PASSWORD = "correct-horse"
_numbers = count()


class Running:
    """A program on a test host, with its output in files."""

    def __init__(self, bed, host, *command, env=None):
        self._out, self._err = (bed.folder / f"{next(_numbers)}.log" for _ in range(2))
        with self._out.open("w") as out, self._err.open("w") as err:
            self.process = bed.popen(host, *command, stdout=out, stderr=err, env=os.environ | (env or {}))

    @property
    def out(self):
        return self._out.read_text()

    @property
    def log(self):
        return self._err.read_text()

    @property
    def events(self):
        return events_in(self.out)

    @property
    def health(self):
        return [event["health"]["kind"] for event in self.events if "health" in event]

    def until(self, condition):
        wait_for(lambda: condition() or self.process.poll() is not None, 180)
        assert condition(), self.log
        return self

    def stop(self):
        self.process.terminate()
        assert self.process.wait(60) == 0, self.log
        assert "Traceback" not in self.log


def start(bed, state, *options, iface="br0", mqtt="off", prefix=(), env=None):
    """Returns once the agent tells systemd that it is ready."""
    address = bed.folder / f"notify-{next(_numbers)}"
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(str(address))
        options = ("--iface", iface, "--state", state, "--mqtt", mqtt, "--sensor", "gw", *options)
        agent = Running(
            bed, "sensor", *prefix, *EDGE_AGENT, *options, env={"NOTIFY_SOCKET": str(address), **(env or {})}
        )
        systemd.settimeout(180)
        assert [systemd.recv(99), systemd.recv(99)] == [b"READY=1", b"WATCHDOG=1"]
    return agent


def subscribe(bed, port=1883):
    """A lasting session beside the broker, which adds no traffic to the link."""
    session = ("-p", port, "-q", 1, "-c", "-i", "test")
    bed.run("broker", "mosquitto_sub", *session, "-t", "cda-adn/gw/alerts", "-E")
    return Running(bed, "broker", "mosquitto_sub", *session, "-t", "cda-adn/gw/alerts")


def status_of(state):
    return StateFolder(state).read_status()


def broker_on(bed, place, folder, **options):
    return Mosquitto(folder, prefix=["ip", "netns", "exec", bed.namespace(place)], **options)


@pytest.fixture
def net():
    with Network({"broker": 10, "camera": 50}) as net:
        yield net


def send_udp(net, host, address, datagrams=5):
    program = f"import socket\nfor n in range({datagrams}): socket.socket(type=2).sendto(b'x', ('{address}', 2000 + n))"
    net.run(host, sys.executable, "-ISc", program)


def flows_seen(state, proto):
    habits = stored(StateFolder(state)).profile.site.habits.all
    return habits["recent_count"][habits["service"] >> 17 == proto].sum()


def test_it_learns_and_a_subscriber_gets_one_incident_for_a_scan(tmp_path):
    state, capture = tmp_path / "state", tmp_path / "seen.pcap"
    with Testbed(speed=12) as bed:
        subscriber = subscribe(bed)
        other = ("--iface", "br0", "--state", tmp_path / "other")
        calibrate = Running(bed, "sensor", *EDGE_AGENT, "calibrate", *other)
        agent = start(bed, state, "--metrics", 9100, mqtt=bed.mqtt_url)
        assert "learning (" in edge("status", "--state", state).stdout
        second = bed.run("sensor", *EDGE_AGENT, "--iface", "br0", "--state", state, check=False)
        assert "another agent is using" in error_of(second)
        agent.until(lambda: "Watching br0" in agent.log)
        assert "Learning on br0" in agent.log
        assert calibrate.process.wait(120) == 0, calibrate.log
        with bed.capture(capture):
            bed.scan("camera", "plc1")
        agent.until(lambda: status_of(state)["open_incidents"])

        scrape = "import urllib.request as r; print(r.build_opener(r.ProxyHandler({})).open('http://127.0.0.1:9100/metrics').read())"
        assert "cda_adn_open_incidents 1.0" in bed.run("sensor", sys.executable, "-ISc", scrape).stdout
        assert "ip.addr == 192.168.77.50" in edge("report", "--state", state).stdout
        from_file = events_in(edge("--read", capture, "--state", tmp_path / "other").stdout)
        agent.stop()
        wait_for(lambda: subscriber.events == [event for event in agent.events if "alert" in event])
        [alert] = openings(subscriber.events)
    from_file = [event for event in from_file if event["src_ip"] != bed.address("sensor")]  # the agent's own MQTT
    assert subjects([alert]) == subjects(from_file) == [bed.address("camera")]
    assert seconds(alert["timestamp"]) - seconds(alert["incident"]["start"]) <= 5
    assert (status_of(state)["state"], status_of(state)["counters"]["kernel_drops"]) == ("stopped", 0)


def test_what_was_printed_is_delivered_through_kills_and_broker_restarts(net, state, tmp_path):
    """CDA_ADN_TEST_KILLS=20 runs the long form."""
    generator, printed = random.Random(0), []
    with broker_on(net, "broker", tmp_path, host="0.0.0.0") as broker:
        subscriber, url = subscribe(net, broker.port), f"mqtt://{net.address('broker')}:{broker.port}"
        for life in range(int(os.environ.get("CDA_ADN_TEST_KILLS", 2))):
            agent = start(net, state, mqtt=url)
            scans = Path(__file__).parents[1] / "testbed/programs/scans.py"
            stream = Running(net, "camera", sys.executable, "-IS", scans, "bed0", life)
            agent.until(lambda agent=agent: openings(agent.events))
            time.sleep(generator.uniform(0, 1))
            broker.restart()
            time.sleep(generator.uniform(0, 1.5))
            for program in (agent, stream):
                program.process.kill()
                program.process.wait()
            printed += [event for event in agent.events if "alert" in event]
            assert status_of(state)["state"] == "stopped"
        start(net, state, mqtt=url)
        wait_for(lambda: not {*map(json.dumps, printed)} - {*subscriber.out.split("\n")}, 120)
    arrivals = [event for event in map(json.loads, dict.fromkeys(subscriber.out.splitlines())) if event in printed]
    assert arrivals == printed
    assert len({(alert["incident"]["id"], alert["incident"]["sequence"]) for alert in printed}) == len(printed)
    print(f"{len(printed)} alerts printed, {len(subscriber.events)} messages received")


def test_refused_logins_are_explained_and_alerts_stay_queued(net, state, tmp_path):
    with broker_on(net, "sensor", tmp_path, tls=True, users={"gw": PASSWORD}) as broker:
        trust = ("--mqtt-ca", broker.ca_file)
        for words, host, password, options in [
            ("refused the login", "localhost", "wrong-" + PASSWORD, trust),
            ("is not trusted", "localhost", PASSWORD, ()),
            ("is for another host name", "127.0.0.1", PASSWORD, trust),
            ("Connected to", "localhost", PASSWORD, trust),
        ]:
            agent = start(net, state, *options, mqtt=f"mqtts://gw:{password}@{host}:{broker.port}")
            agent.until(lambda agent=agent, words=words: words in agent.log)
            if "wrong" in password:
                send_udp(net, "camera", net.address("broker"), 50)
            agent.stop()  # at once, so the alert comes from the flush
            shown = edge("status", "--state", state).stdout
            assert PASSWORD not in agent.log + agent.out + shown + (state / "status.json").read_text()
            assert (words in shown and " 0 waiting" not in shown) or words == "Connected to"
    assert status_of(state)["mqtt"]["queued"] == 0


def test_only_its_own_connections_are_left_out_even_through_an_outage(net, tmp_path):
    state = tmp_path / "state"
    hurry = (
        "import itertools, runpy, edge_agent.delivery.connection as c; c.retry_delays = lambda: itertools.repeat(.1)"
    )
    impatient = (sys.executable, "-c", f"{hurry}; import sys; del sys.argv[1:4]; runpy.run_module('edge_agent')")
    with broker_on(net, "broker", tmp_path, host=net.address("broker")) as broker:
        agent = start(net, state, mqtt=broker.url, prefix=impatient)
        agent.until(lambda: "Connected" in agent.log)
        net.run("sensor", "mosquitto_pub", "-L", f"{broker.url}/other", "-n")
        broker.stop()
        resets = lambda: int(net.run("broker", "awk", "/^Tcp: [0-9]/ {print $15}", "/proc/net/snmp").stdout)  # noqa: E731
        wait_for(lambda: resets() > 70)  # more attempts than the agent remembers
        broker.start()
        agent.until(lambda: agent.log.count("Connected") == 2)
        agent.stop()
    assert flows_seen(state, 6) == 1
    assert status_of(state)["counters"]["packets"] > 140


def test_the_interface_goes_down_disappears_and_returns(net, tmp_path):
    def link(*commands):
        net.run("sensor", "ip", "-batch", "-", input="\n".join(commands))

    make = ("link add v0 type veth peer name v1", "link set v1 up", "link set v0 up", "addr add 192.0.2.1/24 dev v0")
    link(*make)
    agent = start(net, tmp_path, iface="v0")
    for number, commands in enumerate((["link set v0 down"], ["link set v0 up"], ["link delete v0"], make)):
        link(*commands)
        agent.until(lambda number=number: agent.health[-1:] == [("blind", "recovered")[number % 2]])
    assert "is down" in agent.log
    link("neighbour add 192.0.2.2 lladdr 02:00:00:00:00:02 dev v0")
    send_udp(net, "sensor", "192.0.2.2")
    agent.stop()
    assert flows_seen(tmp_path, 17) == 5


def test_a_full_disk_stops_nothing(net, state, tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    fill = 'mount -t tmpfs -o size=2m none "$0" && cp -r "$1"/* "$0" && shift; cat /dev/zero > "$0/filler"; exec "$@"'
    with broker_on(net, "broker", tmp_path, host="0.0.0.0") as broker:
        subscriber, url = subscribe(net, broker.port), f"mqtt://{net.address('broker')}:{broker.port}"
        agent = start(net, disk, mqtt=url, prefix=("unshare", "--mount", "sh", "-c", fill, disk, state))
        send_udp(net, "camera", net.address("broker"), 50)
        agent.until(lambda: subscriber.events and "disk_error" in agent.health)
        assert "No space left" in agent.log
        inside = Path(f"/proc/{agent.process.pid}/root{disk}")
        freed = time.time()
        (inside / "filler").unlink()
        agent.until(lambda: (inside / "site.db").stat().st_mtime > freed)
        agent.stop()


def test_sigterm_during_start_up_is_a_clean_exit(net, tmp_path):
    agent = Running(net, "sensor", *EDGE_AGENT, "--iface", "br0", "--state", tmp_path, "--mqtt", "off")
    maps = Path(f"/proc/{agent.process.pid}/maps")
    agent.until(lambda: "numpy" in maps.read_text())
    agent.process.send_signal(signal.SIGTERM)
    assert agent.process.wait(60) == 0
    assert "Traceback" not in agent.log


def test_one_line_errors(net, tmp_path):
    def error(*options, prefix=()):
        return error_of(net.run("sensor", *prefix, *EDGE_AGENT, "--state", tmp_path / "state", *options, check=False))

    assert r"no interface 'eth\x1b[2J'; choose one of lo, br0" in error("--iface", "eth\x1b[2J")
    assert "no interface" in error("calibrate", "--iface", "eth9")
    assert "CAP_NET_RAW" in error("--iface", "br0", prefix=("setpriv", "--bounding-set=-net_raw"))
    assert not (tmp_path / "state").exists()
    assert "model bundle" in error("--iface", "br0", "--model", tmp_path)


_COUNT_PACKETS = """
import fcntl, os, socket, struct, subprocess, sys, time
from edge_agent.capture.live import RingCapture, ScapyCapture
from edge_agent.live.tap import Tap
tun = os.open("/dev/net/tun", os.O_RDWR)
fcntl.ioctl(tun, 0x400454CA, struct.pack("16sH22x", b"tun0", 0x1001))
subprocess.run("ip address add 192.0.2.1/24 dev tun0; ip link set tun0 up", shell=True, check=True)
for opener in (RingCapture, ScapyCapture):
    for name, address in (("lo", "127.0.0.1"), ("tun0", "192.0.2.2"), ("br0", "192.168.77.10")):
        with Tap(name, opener) as tap, socket.socket(type=socket.SOCK_DGRAM) as sock:
            for _ in range(5):
                sock.sendto(bytes(1000), (address, 9))
            while tap.decoder.frames < 5:
                time.sleep(0.01)
        assert ("scapy" in sys.modules) == (opener is ScapyCapture), "it takes 30 MB"
        flows = tap.take(0).flows
        print(opener.__name__, name, *flows[flows["proto"] == 17][["src_packets", "src_bytes"]].tolist())
"""


def test_both_captures_read_ethernet_loopback_and_raw_ip(net):
    assert net.run("sensor", sys.executable, "-c", _COUNT_PACKETS).stdout.splitlines() == [
        f"{capture} {name} (5, 5140)" for capture in ("RingCapture", "ScapyCapture") for name in ("lo", "tun0", "br0")
    ]


def test_a_first_write_and_a_wide_subscription_reach_a_subscriber(state):
    with Testbed() as bed:
        subscriber = subscribe(bed)
        agent = start(bed, state, mqtt=bed.mqtt_url)
        bed.write("hmi", "plc1", 104)
        bed.run("meter1", "mosquitto_sub", "-h", bed.address("broker"), "-t", "#", "-E")

        def told(kind):
            return [alert for alert in subscriber.events if alert["incident"]["kind"] == kind]

        agent.until(lambda: told("unusual_write") and told("unusual_read"))
        agent.stop()
        (write, *_), (subscription, *_) = told("unusual_write"), told("unusual_read")
    assert "wrote holding register 104" in write["alert"]["signature"] and write["src_ip"] == bed.address("hmi")
    assert "subscribed to #" in subscription["alert"]["signature"] and subscription["src_ip"] == bed.address("meter1")
    assert seconds(write["timestamp"]) - seconds(write["incident"]["start"]) <= 5
