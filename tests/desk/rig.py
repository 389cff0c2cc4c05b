"""A desk in this process, without a broker, and one as the user starts it."""

import contextlib
import json
import re
import subprocess
import time

from edge_agent.desk.app import create_app
from edge_agent.desk.context import Desk
from edge_agent.desk.database import Database
from edge_agent.desk.intake import Intake, Message
from edge_agent.desk.questions import Questions
from tests.broker import wait_for
from tests.commands.cli import EDGE_AGENT

TOKEN = "a-token-that-is-long-enough"


class Rig:
    def __init__(self, folder, ask=None):
        self.db, self.passed_on = Database(folder / "history.db"), []
        self.intake = Intake(self.db, self.passed_on.extend)
        self.desk = Desk(self.db, Questions(self.db, ask), ask, lambda: "")
        self.app = create_app(self.desk, TOKEN)
        self.client = self.app.test_client()
        self.client.post("/login", data={"name": "ada", "token": TOKEN})

    def publish(self, leaf, *contents, sensor="gw", now=None):
        payloads = [each if isinstance(each, bytes) else json.dumps(each).encode() for each in contents]
        self.intake.take([Message(f"cda-adn/{sensor}/{leaf}", each) for each in payloads], now or time.time())

    def page(self, address, status=200):
        response = self.client.get(address)
        assert response.status_code == status
        return response.text

    def listed(self, query=""):
        return re.findall(r'class="what"><a href="/incidents/[^/]+/([^"]+)"', self.page(f"/incidents?{query}"))

    def press(self, address, **fields):
        with self.client.session_transaction() as session:
            fields["proof"] = session["proof"]
        return self.client.post(address, data=fields, follow_redirects=True)


class Running:
    def __init__(self, log, *options):
        self._log = log
        with log.open("w") as file:
            command = [*EDGE_AGENT, "desk", "--listen", 0, *options]
            self.process = subprocess.Popen([*map(str, command)], stderr=file)

    @property
    def log(self):
        return self._log.read_text()

    def until(self, pattern):
        wait_for(lambda: re.search(pattern, self.log) or self.process.poll() is not None)
        found = re.search(pattern, self.log)
        assert found, self.log
        return found[0]

    @property
    def url(self):
        return self.until(r"http://\S+(?=\s)")


@contextlib.contextmanager
def running(log, *options):
    desk = Running(log, *options)
    try:
        yield desk
    finally:
        desk.process.terminate()
        desk.process.wait(60)
    assert "Traceback" not in desk.log and desk.process.returncode in (0, -9), desk.log
