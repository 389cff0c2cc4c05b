"""What the buttons do. Those that command a sensor wait for its answer, and say what it was."""

import sqlite3
import time

from flask import Blueprint, Response, abort, flash, redirect, request, session, url_for
from flask.typing import ResponseReturnValue

from edge_agent.control import verbs
from edge_agent.control.messages import Answer
from edge_agent.desk.access import local_address
from edge_agent.desk.context import desk, incident_row, sensor_named
from edge_agent.desk.questions import answer_of
from edge_agent.desk.queue import PAGE_SIZE
from edge_agent.text import printable

MUTE_LENGTHS = {3600: "1 hour", 4 * 3600: "4 hours", 86_400: "1 day", 7 * 86_400: "1 week", 30 * 86_400: "30 days"}

actions = Blueprint("actions", __name__)


def _back() -> ResponseReturnValue:
    return redirect(local_address(request.form.get("back")), 303)


def _answer(sensor: str, verb: verbs.AnyVerb) -> Answer:
    ask = desk().ask or abort(409, "The desk can't command sensors, as it was started without --signing-key.")
    if desk().db.row("SELECT 1 FROM sensors WHERE name = ? AND refuses_commands", sensor):
        return Answer(sensor, "refused", error="it takes no commands, as its config has no operator_key")
    return answer_of(ask, sensor, verb, session["operator"])


def _command(sensor: str, verb: verbs.AnyVerb, success: str) -> Answer:
    answer = _answer(sensor, verb)
    desk().questions.outdate(sensor)
    if answer.is_done:
        flash(success, "good")
    else:  # short, as it travels in the cookie
        flash(
            printable(f"Not confirmed by {sensor}: {answer.error}", 300), "warn" if answer.state == "queued" else "bad"
        )
    return answer


def _record(incident: sqlite3.Row, verb: str, standing: str, answer: Answer, note: str = "") -> None:
    db = desk().db
    what = {"verb": verb, "note": printable(note), "outcome": answer.state, "answer": printable(answer.error)}
    who = {"sensor": incident["sensor"], "incident": incident["number"], "operator": session["operator"]}
    db.insert("actions", "ABORT", time=time.time(), **who, **what)
    if answer.is_done:
        db.update("incidents", {"number": incident["number"]}, standing=standing)


def _mute_in_form() -> verbs.Mute:
    rule, reason = (request.form.get(field, "").strip() for field in ("rule", "reason"))
    seconds = request.form.get("seconds", 0, int)
    if not (rule and reason and seconds in MUTE_LENGTHS):
        abort(400, "A mute needs a rule, a length and a reason.")
    return verbs.Mute(rule, seconds, reason)


@actions.post("/incidents/<sensor>/<id>/accept")
def accept(sensor: str, id: str) -> ResponseReturnValue:
    incident = incident_row(sensor, id)
    if request.form.get("news") != str(incident["news"]):
        flash("Not accepted, as it alerted again meanwhile. Read what is new first.", "warn")
        return _back()
    answer = _command(sensor, verbs.Accept(id), f"Accepted. {sensor} now takes this as normal for the device.")
    with desk().db.changing():
        _record(incident, "accept", "accepted", answer, "; ".join(answer.result.allowed) if answer.is_done else "")
    return _back()


@actions.post("/incidents/<sensor>/<id>/mute")
def mute_incident(sensor: str, id: str) -> ResponseReturnValue:
    incident, verb = incident_row(sensor, id), _mute_in_form()
    length = MUTE_LENGTHS[int(verb.seconds)]
    answer = _command(sensor, verb, f"Muted on {sensor} for {length}.")
    with desk().db.changing():
        _record(incident, "mute", "muted", answer, f"{verb.rule} for {length}: {verb.reason}")
    return _back()


@actions.post("/incidents/mark")
def mark() -> ResponseReturnValue:
    """Moves incidents out of the queue or back into it. Their sensors aren't told."""
    db, standing = desk().db, "todo" if request.form.get("as") == "todo" else "done"
    seen = [text.partition("/") for text in request.form.getlist("incident")[:PAGE_SIZE]]
    query = "SELECT * FROM incidents WHERE number = ? AND standing != 'accepted'"
    marked = 0
    with db.changing():
        for number, _, news in seen:
            # An alert that came since the page was drawn has been read by nobody.
            if (incident := db.row(query, number)) and (standing == "todo" or str(incident["news"]) == news):
                _record(incident, standing, standing, Answer(incident["sensor"], "done"), request.form.get("note", ""))
                marked += 1
    if marked < len(seen):
        flash(f"{len(seen) - marked} of {len(seen)} had changed meanwhile, and stayed as they were.", "warn")
    elif marked:
        where = "Marked as done" if standing == "done" else "Back in the queue"
        flash(f"{where}: {marked} incident{'s' * (marked != 1)}.", "good")
    return _back()


@actions.get("/incidents/<sensor>/<id>/packets.pcap")
def packets(sensor: str, id: str) -> ResponseReturnValue:
    incident_row(sensor, id)
    answer = _answer(sensor, verbs.Evidence(id))
    if not answer.is_done:
        flash(printable(f"No packets from {sensor}: {answer.error}", 300), "bad")
        return redirect(url_for("pages.incident", sensor=sensor, id=id), 303)
    disposition = {"Content-Disposition": f'attachment; filename="{sensor}-{id}.pcap"'}
    return Response(answer.result.pcap, headers=disposition, mimetype="application/vnd.tcpdump.pcap")


@actions.post("/sensors/<name>/mute")
def mute(name: str) -> ResponseReturnValue:
    verb = _mute_in_form()
    _command(sensor_named(name).name, verb, f"Muted on {name} for {MUTE_LENGTHS[int(verb.seconds)]}.")
    return _back()


@actions.post("/sensors/<name>/unmute")
def unmute(name: str) -> ResponseReturnValue:
    _command(sensor_named(name).name, verbs.Unmute(request.form.get("mute", "")), "The mute is lifted.")
    return _back()
