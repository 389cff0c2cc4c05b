"""Runs `edge-agent` as a user would."""

import json
import os
import subprocess
import sys
from pathlib import Path

import jsonschema

import edge_agent

EDGE_AGENT = (sys.executable, "-m", "edge_agent")
_SCHEMA = json.loads(Path(edge_agent.__file__).with_name("alert.schema.json").read_text())


def edge(*arguments, status=0, env=None, **options):
    """Never for live capture, which belongs in a test namespace."""
    command = [*EDGE_AGENT, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | (env or {}), timeout=300, **options)
    assert done.returncode == status, done.stderr
    return done


def error_of(done):
    """The one line that a failed command leaves."""
    [line] = [line for line in done.stderr.splitlines() if not line.startswith("First run")]
    assert line.startswith("error: ") and done.returncode and not done.stdout
    return line


def openings(events):
    """The first alert of each incident. Checks all alerts against the schema."""
    alerts = [event for event in events if event["event_type"] == "alert"]
    for alert in alerts:
        jsonschema.validate(alert, _SCHEMA)
    return [alert for alert in alerts if alert["incident"]["state"] == "open"]


def subjects(events):
    """Whom each incident is about, by its latest alert."""
    latest = {event["incident"]["id"]: event["incident"] for event in events if "incident" in event}
    return [latest[alert["incident"]["id"]]["subject"]["address"] for alert in openings(events)]


def events_in(text):
    return [json.loads(line) for line in text.split("\n")[:-1]]
