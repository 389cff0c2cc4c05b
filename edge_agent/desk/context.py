"""What the pages work with, and the few steps that several of them share."""

import sqlite3
import time
from collections.abc import Callable
from dataclasses import dataclass

from flask import abort, current_app, request, session

from edge_agent.control.verbs import AnyVerb
from edge_agent.desk import fleet
from edge_agent.desk.database import Database
from edge_agent.desk.questions import Ask, Known, Questions

FRESH_S = 20.0  # opening a page asks the sensor again if its answer is older
FRESH_WHILE_OPEN_S = 300.0


@dataclass(frozen=True)
class Desk:
    db: Database
    questions: Questions
    ask: Ask | None  # None without a signing key
    trouble: Callable[[], str]
    is_demo: bool = False


def desk() -> Desk:
    return current_app.extensions["desk"]


def is_refresh() -> bool:
    """The page's own script is asking whether it has changed."""
    return "X-Shown" in request.headers


def sensor_named(name: str) -> fleet.Sensor:
    found = fleet.sensors(desk().db, time.time(), name)
    return found[0] if found else abort(404, "The desk knows no sensor of that name.")


def incident_row(sensor: str, id: str) -> sqlite3.Row:
    row = desk().db.row("SELECT * FROM incidents WHERE sensor = ? AND id = ?", sensor, id)
    return row or abort(404, "The desk holds no such incident.")


def look_up(sensor: fleet.Sensor, verb: AnyVerb, max_age: float = FRESH_WHILE_OPEN_S) -> Known:
    max_age = max_age if is_refresh() else min(max_age, FRESH_S)
    return desk().questions.look_up(sensor, verb, session["operator"], max_age)


def page_number() -> int:
    return min(max(request.args.get("page", 1, int), 1), 10**6)
