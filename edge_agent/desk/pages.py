"""The pages. They read the history, and never wait for a sensor."""

import json
import sqlite3
import time
from collections import Counter
from typing import Any

from flask import Blueprint, render_template, request

from edge_agent.control import verbs
from edge_agent.desk import activity, queue
from edge_agent.desk import fleet as health
from edge_agent.desk.context import FRESH_WHILE_OPEN_S, desk, incident_row, look_up, page_number, sensor_named
from edge_agent.desk.diagram import Diagram
from edge_agent.desk.story import mute_choices, story_of
from edge_agent.events import Event
from edge_agent.incidents.kinds import KIND_NAMED
from edge_agent.views.html import incident_of, label

MAX_TILES = 1500
MAX_NOTICES = 50

pages = Blueprint("pages", __name__)


def _this_page(rows: list[Any]) -> list[Any]:
    return rows[(page_number() - 1) * queue.PAGE_SIZE :][: queue.PAGE_SIZE]


@pages.get("/")
def fleet() -> str:
    db, condition, text = desk().db, request.args.get("condition"), request.args.get("text", "").strip().lower()
    everyone = health.sensors(db, time.time())
    chosen = [each for each in everyone if condition in (None, each.condition) and text in each.name.lower()]
    return render_template(
        "fleet.html",
        total=len(everyone),
        census=Counter(each.condition for each in everyone),
        tiles=sorted(everyone[:MAX_TILES], key=lambda each: each.name),
        sensors=_this_page(chosen),
        count=len(chosen),
        notices=db.rows("SELECT * FROM notices ORDER BY number DESC LIMIT 8"),
    )


@pages.get("/incidents")
def incidents() -> str:
    db, chosen = desk().db, queue.Filter.of(request.args)
    return render_template(
        "incidents.html",
        chosen=chosen,
        incidents=queue.listed(db, chosen, page_number()),
        counts=queue.counts(db, chosen),
        sensors=[*map(tuple, db.rows("SELECT name, name FROM sensors ORDER BY name"))],
        kinds=[(kind, label(kind)) for kind in sorted({*KIND_NAMED, chosen.kind} - {""})],
    )


@pages.get("/incidents/<sensor>/<id>")
def incident(sensor: str, id: str) -> str:
    db, row = desk().db, incident_row(sensor, id)
    stored = db.rows("SELECT event FROM alerts WHERE incident = ? ORDER BY sequence", row["number"])
    alerts = [json.loads(event) for [event] in stored]
    source = next(iter(health.sensors(db, time.time(), sensor)), health.Sensor(sensor, "offline"))
    shown = _as_the_sensor_has_it(source, row) or alerts[-1]
    facts, subject = incident_of(shown), row["subject"][:200] or "-"
    is_growing = time.time() < facts["start"] + 60 * activity.MINUTES
    history = look_up(source, activity.question(subject, facts["start"]), 60 if is_growing else FRESH_WHILE_OPEN_S)
    to_do = (
        "SELECT sensor, id FROM incidents WHERE standing = 'todo' AND news < ? AND news != ? ORDER BY news DESC LIMIT 1"
    )
    return render_template(
        "incident.html",
        row=row,
        sensor=source,
        incident=facts,
        behaviours=shown["incident"]["behaviours"],
        story=story_of(db, row, alerts),
        habits=look_up(source, verbs.Habits(subject)),
        history=history,
        strips=activity.strips(history.result["rows"], facts["start"]) if history.result else [],
        minutes=activity.MINUTES,
        rules=mute_choices(shown),
        next=db.row(to_do, row["news"], row["news"]) or db.row(to_do, 2**62, row["news"]),
    )


def _as_the_sensor_has_it(source: health.Sensor, row: sqlite3.Row) -> Event | None:
    """That says what accepting it allows, so an answer from before its latest alert won't do."""
    question = verbs.Incidents(row["id"])
    alerts = look_up(source, question).result
    if alerts and alerts[0]["incident"]["sequence"] < row["sequence"]:
        look_up(source, question, max_age=5)
        return None
    return alerts[0] if alerts else None


@pages.get("/sensors/<name>")
def sensor(name: str) -> str:
    db, source = desk().db, sensor_named(name)
    [status] = db.row("SELECT status FROM sensors WHERE name = ?", name) or [None]
    return render_template(
        "sensor.html",
        sensor=source,
        status=json.loads(status or "null"),
        mutes=look_up(source, verbs.Mutes()),
        notices=db.rows("SELECT * FROM notices WHERE sensor = ? ORDER BY number DESC LIMIT ?", name, MAX_NOTICES),
    )


@pages.get("/sensors/<name>/devices")
def devices(name: str) -> str:
    source, text = sensor_named(name), request.args.get("text", "").strip().lower()
    known, links = look_up(source, verbs.Devices()), look_up(source, verbs.Links())
    everyone = sorted(known.result or (), key=lambda device: -device["flows"])
    chosen = [device for device in everyone if text in _searched(device)] if text else everyone
    ids = {device["id"] for device in chosen}
    return render_template(
        "devices.html",
        sensor=source,
        known=known,
        links=links,
        devices=_this_page(chosen),
        count=len(chosen),
        by_id={device["id"]: device for device in everyone},
        diagram=Diagram.of([link for link in links.result or () if link["source"] in ids or link["peer"] in ids]),
    )


def _searched(device: dict[str, Any]) -> str:
    words = [device[key] or "" for key in ("name", "address", "mac", "vendor", "role")]
    return " ".join([*words, *device["addresses"], *device["offers"]]).lower()


@pages.get("/sensors/<name>/device")
def device(name: str) -> str:
    source, wanted = sensor_named(name), request.args.get("id", "")[:200] or "-"
    known = look_up(source, verbs.Habits(wanted))
    facts = known.result["device"] if known.result else {"address": wanted, "addresses": []}
    addresses = [facts["address"], *facts["addresses"][:100]]
    query = f"SELECT * FROM incidents WHERE sensor = ? AND subject IN ({', '.join('?' * len(addresses))})"
    return render_template(
        "device.html",
        sensor=source,
        known=known,
        device=facts,
        habits=_this_page(known.result["habits"] if known.result else []),
        incidents=desk().db.rows(f"{query} ORDER BY news DESC LIMIT 20", name, *addresses),
    )
