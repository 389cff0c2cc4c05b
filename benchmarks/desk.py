"""The desk with 1,000 simulated sensors and 100,000 incidents. Needs Mosquitto and Chromium.

python -m benchmarks.desk
"""

import http.client
import json
import os
import random
import statistics
import tempfile
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from benchmarks.live import cpu_seconds
from benchmarks.measure import print_table
from edge_agent.control import verbs
from edge_agent.control.keys import generate
from edge_agent.control.messages import command_in
from edge_agent.delivery.broker import Broker
from edge_agent.delivery.connection import BrokerError, Connection, Login
from edge_agent.delivery.sensor import ANSWERS, COMMANDS, topic
from edge_agent.desk.database import Database
from edge_agent.desk.intake import Intake, Message
from edge_agent.events import Event, eve_time
from edge_agent.incidents.kinds import KINDS
from tests.broker import Mosquitto, wait_for
from tests.browser import chromium
from tests.delivery.examples import STATUS, alert
from tests.desk.rig import running
from tests.desk.visitor import Visitor

SENSORS = [f"gateway-{number:04}" for number in range(1000)]
INCIDENTS = 100_000
DEVICES, LINKS, HABITS, MINUTES = 1000, 5000, 2000, 5000  # in an answer; the last three are a sensor's limits
REPEATS = 20
STREAM_RATE = 200  # alerts a second, during the restarts
PAGES = {
    "Fleet": "/",
    "Queue": "/incidents",
    "Queue, one kind, worst first": "/incidents?kind=port_scan&severity=2&order=worst",
    "Queue, last page of all": "/incidents?show=all&page=2000",
    "Queue, searched for one address": "/incidents?text=10.0.3.77",
    "Queue, searched for a word that all have": "/incidents?text=reached",
    "Incident": "/incidents/gateway-0000/0000000000000000",
    "Sensor": "/sensors/gateway-0000",
    "Devices": "/sensors/gateway-0000/devices",
    "Device": "/sensors/gateway-0000/device?id=0",
}


def _address(number: int) -> str:
    return f"10.0.{number % DEVICES // 250}.{number % 250 + 1}"


def _alert(number: int) -> Message:
    generator, now = random.Random(number), time.time()
    kind, address = generator.choice(KINDS), _address(generator.randrange(DEVICES))
    sentence = f"{address} reached {number} hosts on TCP port 23 within 30 min; usually at most 2"
    facts = {"kind": kind.name, "subject": {"role": "source", "address": address}, "end": eve_time(now)}
    event = alert(f"{number:016x}", sentence, start=eve_time(now - 30), **facts) | {"timestamp": eve_time(now)}
    event["alert"]["severity"] = kind.severity
    return Message(topic(SENSORS[number % len(SENSORS)], "alerts"), json.dumps(event).encode())


def _device(number: int) -> Event:
    services = [f"TCP port {port}" for port in (80, 443, 502, 1883)]
    names = {"id": str(number), "name": f"device-{number}", "vendor": "Example Controls", "role": "controller"}
    return names | {"address": _address(number), "flows": number, "services": services, "offers": services}


def _result(verb: verbs.AnyVerb) -> Any:
    common = {"flows": 100, "standing": "normal", "service": "TCP port 502", "services": ["TCP port 502"]}
    match verb:
        case verbs.Devices():
            return [*map(_device, range(DEVICES))]
        case verbs.Links():
            return [common | {"source": str(n % DEVICES), "peer": str(n * n % 997)} for n in range(LINKS)]
        case verbs.Habits():
            habits = [common | {"direction": "out", "peer": _address(n)} for n in range(HABITS)]
            return {"device": _device(0), "habits": habits}
        case verbs.History(_, float(around)):
            minute = common | {"src_ip": _address(0), "bytes": 9000}
            times = [eve_time(around + 60 * (n % 30 - 15)) for n in range(MINUTES)]
            return {"rows": [minute | {"dest_ip": _address(n // 30), "time": times[n]} for n in range(MINUTES)]}
    return []


class Sensors:
    """They share one connection. Each sends its status once a minute, answers queries, and resends as an agent does."""

    def __init__(self, url: str) -> None:
        self.unsent: deque[Message] = deque()
        self._login, self._stop = Login(Broker.parse(url), "sensors"), threading.Event()

    @contextmanager
    def speaking(self) -> Iterator[None]:
        thread = threading.Thread(target=self._run)
        thread.start()
        try:
            yield
        finally:
            self._stop.set()
            thread.join()

    def _run(self) -> None:
        while not self._stop.wait(0.1):
            with suppress(BrokerError), closing(self._login.connect()) as connection:
                connection.subscribe(topic("+", COMMANDS))
                self._speak(connection)

    def _speak(self, connection: Connection) -> None:
        for name in SENSORS:
            connection.publish(topic(name, "availability"), b"online", retain=True)
        started, statuses = time.monotonic() - 60, 0
        while not self._stop.is_set():
            while statuses < (time.monotonic() - started) / 60 * len(SENSORS):
                status = json.dumps(STATUS | {"updated": time.time()}).encode()
                connection.publish(topic(SENSORS[statuses % len(SENSORS)], "status"), status, retain=True)
                statuses += 1
            while self.unsent:
                connection.publish(self.unsent[0].topic, self.unsent[0].payload)
                self.unsent.popleft()
            while connection.received:
                command = command_in(bytes(connection.received.popleft().payload))
                answer = {"sensor": command.sensor, "state": "done", "result": _result(command.request)}
                connection.publish(topic(command.sensor, f"{ANSWERS}/{command.id}/1/1"), json.dumps(answer).encode())
            connection.poll(0.01)


def _figures(seconds: list[float]) -> list[str]:
    return [f"{1000 * summary(seconds):,.0f}" for summary in (statistics.median, max)]


def _time_pages(visitor: Visitor, pid: int) -> Iterator[list[str]]:
    [cookie] = visitor.browser.get_cookies()
    with closing(http.client.HTTPConnection(visitor.url.removeprefix("http://"))) as connection:

        def load(path: str) -> tuple[float, bytes]:
            started = time.perf_counter()
            connection.request("GET", path, headers={"Cookie": f"{cookie['name']}={cookie['value']}"})
            page = (response := connection.getresponse()).read()
            assert response.status == 200, page
            return time.perf_counter() - started, page

        visitor.browser.get("about:blank")
        for name, path in PAGES.items():
            wait_for(lambda path=path: b"Asking" not in load(path)[1])
            before = cpu_seconds(pid)
            seconds = [load(path)[0] for _ in range(REPEATS)]
            yield [name, *_figures(seconds), f"{1000 * (cpu_seconds(pid) - before) / REPEATS:.0f}"]


def _time_alerts(visitor: Visitor, sensors: Sensors, numbers: Iterator[int]) -> list[str]:
    visitor.open("/incidents")
    delays = []
    for _ in range(REPEATS):
        time.sleep(random.random())
        started, number = time.perf_counter(), next(numbers)
        sensors.unsent.append(_alert(number))
        visitor.see(".queue tr:first-child .what", f"reached {number} hosts")
        delays.append(time.perf_counter() - started)
    return ["A new alert, until Chromium shows it", *_figures(delays), ""]


def measure(work: Path) -> None:
    (work / "desk").mkdir()
    db, numbers = Database(work / "desk/history.db"), iter(range(10**9))
    for _ in range(INCIDENTS // 10_000):
        Intake(db).take([_alert(next(numbers)) for _ in range(10_000)], time.time())
    generate(work / "key", "benchmark")
    with Mosquitto(work) as broker, (sensors := Sensors(broker.url)).speaking():
        options = ("--state", work, "--mqtt", broker.url, "--signing-key", work / "key")

        def stream(seconds: int) -> None:
            for _ in range(seconds * STREAM_RATE):
                sensors.unsent.append(_alert(next(numbers)))
                time.sleep(1 / STREAM_RATE)

        with running(work / "log", *options) as desk:
            with chromium() as browser:
                visitor = Visitor(browser, desk.url, (work / "desk/token").read_text().strip())
                visitor.see("#glance a", f"{len(SENSORS):,}\nWatching")
                rows = [*_time_pages(visitor, desk.process.pid), _time_alerts(visitor, sensors, numbers)]
            print_table("The desk", ["", "Median, ms", "Slowest, ms", "The desk's CPU, ms"], rows)
            stream(2)
            desk.process.kill()
        for _ in range(3):
            stream(1)
            with running(work / "log", *options) as desk:
                stream(3)
                broker.restart()
                stream(3)
                desk.process.kill()
        sent = next(numbers)

        def lost() -> int:
            return sent - db.row("SELECT count(*) FROM incidents")[0]

        with running(work / "log", *options), suppress(AssertionError):
            wait_for(lambda: not lost())
    print(f"{lost()} of {sent - INCIDENTS:,} alerts lost, through 4 kills of the desk and 3 restarts of the broker.")
    print(f"The history takes {db.path.stat().st_size / 1e6:.0f} MB. Load average: {os.getloadavg()[0]:.1f}.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        measure(Path(folder))
