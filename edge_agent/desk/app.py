"""The Flask application: the pages behind the login, and how an open page stays up to date."""

import secrets
import sqlite3
import time
from typing import Any

from flask import Flask, Response, g, render_template, request, session, url_for
from flask.typing import ResponseReturnValue
from werkzeug.exceptions import HTTPException, ServiceUnavailable

from edge_agent.desk import queue
from edge_agent.desk.access import protect
from edge_agent.desk.actions import MUTE_LENGTHS, actions
from edge_agent.desk.context import Desk, is_refresh, page_number
from edge_agent.desk.pages import pages
from edge_agent.views.html import FILTERS, template_settings

REDRAW_S = 10  # even if nothing has changed, as ages grow and sensors become overdue
_ARGUMENTS = {"show", "sensor", "kind", "severity", "text", "order", "condition", "id", "page"}


def create_app(desk: Desk, token: str) -> Flask:
    app = Flask("edge_agent.desk")
    app.extensions["desk"] = desk
    app.jinja_options = template_settings("edge_agent.desk")
    app.jinja_env.filters.update(FILTERS, ago=_ago, span=_span, clock=_clock)
    app.jinja_env.globals.update(
        here=_here,
        page_number=page_number,
        is_refresh=is_refresh,
        to_do=lambda: queue.to_do(desk.db),
        desk=desk,
        PAGE_SIZE=queue.PAGE_SIZE,
        STANDINGS=queue.STANDINGS,
        MUTE_LENGTHS=MUTE_LENGTHS,
    )
    protect(app, token)
    app.register_blueprint(pages)
    app.register_blueprint(actions)
    run = secrets.token_hex(4)

    @app.get("/shared.css")
    def shared_style() -> Response:
        return Response(render_template("shared.css"), mimetype="text/css")

    @app.before_request
    def spare_unchanged_page() -> ResponseReturnValue | None:
        g.revision = f"{run}-{desk.db.revision}-{int(time.time() // REDRAW_S)}-{bool(desk.trouble())}"
        return ("", 204) if request.headers.get("X-Shown") == g.revision else None

    @app.errorhandler(HTTPException)
    def explain(error: HTTPException) -> ResponseReturnValue:
        return render_template("error.html", error=error, is_bare="operator" not in session), error.code or 500

    @app.errorhandler(sqlite3.Error)
    def explain_disk(error: sqlite3.Error) -> ResponseReturnValue:
        trouble = ServiceUnavailable(f"Can't use {desk.db.path}: {error}. Check the disk.")
        return render_template("error.html", error=trouble, is_bare=True), 503

    return app


def _here(**changes: Any) -> str:
    """This page's address with some arguments changed, or left out by None."""
    kept: dict[str, Any] = {key: value for key, value in request.args.items() if value and key in _ARGUMENTS}
    return url_for(request.endpoint or "pages.fleet", **kept | changes | (request.view_args or {}))


def _span(seconds: float) -> str:
    for unit, size in (("days", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds // size:,.0f} {unit}"
    return "1 min" if seconds >= 60 else "< 1 min"


def _ago(then: float) -> str:
    seconds = time.time() - then
    return "just now" if abs(seconds) < 60 else f"{_span(seconds)} ago" if seconds > 0 else f"in {_span(-seconds)}"


def _clock(eve_time: str | None) -> str:
    return eve_time[:16].replace("T", " ") if eve_time else ""
