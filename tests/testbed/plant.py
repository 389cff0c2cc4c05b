"""A small plant on the test network: its servers, its normal traffic and two bounded attacks."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from tests.testbed.network import HOST_INTERFACE, Network, wait_until

HOSTS = {
    "gateway": 1,
    "broker": 10,
    "plc1": 21,
    "plc2": 22,
    "hmi": 30,
    "meter1": 41,
    "meter2": 42,
    "meter3": 43,
    "camera": 50,
}
TOOLS = ("ip", "ss", "mosquitto", "mosquitto_pub", "mosquitto_sub", "mbpoll", "dnsmasq", "nmap", "dumpcap")
MAX_SPEED, MAX_PORTS, MAX_PACKETS, MAX_SECONDS = 20, 10_000, 200_000, 60


def unavailable():
    """Why the testbed can't run here, or an empty string."""
    if sys.platform != "linux" or os.geteuid():
        return "the testbed needs root on Linux"
    missing = [tool for tool in TOOLS if not shutil.which(tool)]
    return f"the testbed needs {', '.join(missing)}" if missing else ""


def _program(name):
    return sys.executable, "-IS", Path(__file__).with_name("programs") / f"{name}.py"


def _check_bounds(count, most, rate):
    if not (0 < count <= most and count <= rate * MAX_SECONDS):
        raise ValueError(f"{count} at {rate} a second is past the limits of {most} and {MAX_SECONDS} s")


class Testbed(Network):
    """Normal traffic runs from entry to exit, at about 7 flows a second times `speed`; 0 starts only the servers."""

    __test__ = False

    def __init__(self, speed=1):
        if not 0 <= speed <= MAX_SPEED:
            raise ValueError(f"speed must be from 0 to {MAX_SPEED}")
        super().__init__(HOSTS)
        self.speed = speed
        self.mqtt_url = f"mqtt://{self.address('broker')}:1883"

    def _build(self):
        super()._build()
        self._start_servers()
        if self.speed:
            self._start_clients()

    def _start(self, host, *command):
        self.popen(host, *command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)

    def _start_servers(self):
        config = self.folder / "mosquitto.conf"
        config.write_text("listener 1883\nallow_anonymous true\nlog_dest stdout\n")
        self._start("broker", "mosquitto", "-c", config)
        records = [f"--host-record={host}.plant.test,{self.address(host)}" for host in HOSTS]
        standalone = ["--keep-in-foreground", "--conf-file=/dev/null", "--no-resolv", "--no-hosts", "--pid-file="]
        self._start("gateway", "dnsmasq", *standalone, "--log-facility=/dev/null", *records)
        for plc in ("plc1", "plc2"):
            self._start(plc, *_program("modbus_server"))
        for host, port in (("broker", 1883), ("gateway", 53), ("plc1", 502), ("plc2", 502)):
            wait_until(lambda host=host, port=port: f":{port} " in self.run(host, "ss", "-Hltn").stdout, host)

    def _start_clients(self):
        broker, plc1, plc2 = map(self.address, ("broker", "plc1", "plc2"))

        def client(host, name, *job):
            """Look `name` up every second, and run the job's command once in its period."""
            self._start(host, *_program("client"), self.speed, self.address("gateway"), f"{name}.plant.test", *job)

        for number, meter in enumerate(("meter1", "meter2", "meter3")):
            publish = ["mosquitto_pub", "-h", broker, "-i", meter, "-q", number % 2, "-t", f"plant/{meter}/power"]
            client(meter, "broker", 2, *publish, "-m", '{"watts": READING}')
        client("hmi", "plc2", 1, "mbpoll", "-1", "-c", 12, plc2)
        client("camera", "gateway")
        self._start("hmi", "mbpoll", "-l", int(1000 / self.speed), "-o", 10, "-c", 8, plc1)
        self._start("hmi", "mosquitto_sub", "-h", broker, "-i", "hmi", "-t", "plant/#")

    def scan(self, attacker="camera", victim="plc1", ports=1000, rate=500):
        """An nmap SYN scan of ports 1 to `ports`. Returns nmap's report when it is over."""
        _check_bounds(ports, MAX_PORTS, rate)
        limits = ["--min-rate", rate, "--max-rate", rate, "--max-retries", 1]
        return self.run(attacker, "nmap", "-n", "-sS", f"-p1-{ports}", *limits, self.address(victim)).stdout

    def write(self, attacker="hmi", victim="plc1", register=104):
        """One Modbus write with mbpoll, which counts registers from 1."""
        self.run(attacker, "mbpoll", "-1", "-r", register + 1, self.address(victim), 9999)

    def flood(self, attacker="meter3", victim="broker", port=1883, packets=2000, rate=1000, forged=True):
        """A SYN flood, from the attacker's address or from 198.18.0.0/15, to which no host has a route."""
        _check_bounds(packets, MAX_PACKETS, rate)
        sources = "198.18.0.0/15" if forged else self.address(attacker)
        self.run(attacker, *_program("syn_flood"), HOST_INTERFACE, sources, self.address(victim), port, packets, rate)
