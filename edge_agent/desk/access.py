"""Who may use the desk: a token for logging in, a signed cookie after that, and no request from another site."""

import hmac
import secrets
from datetime import timedelta
from pathlib import Path

from flask import Blueprint, Flask, Response, abort, current_app, redirect, render_template, request, session, url_for
from flask.sessions import SecureCookieSessionInterface
from flask.typing import ResponseReturnValue

from edge_agent.errors import UserError
from edge_agent.files import replacing
from edge_agent.text import printable

SESSION_LIFETIME = timedelta(hours=12)
MIN_TOKEN_LENGTH = 24  # too long to guess, so logins need no limit on their rate
MAX_REQUEST_BYTES = 64 << 10
MAX_NAME_LENGTH = 40

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}

access = Blueprint("access", __name__)


def token_in(path: Path) -> str:
    """Makes one if there is none."""
    if not path.exists():
        with replacing(path, private=True) as file:
            file.write(f"{secrets.token_urlsafe(24)}\n".encode())
    token = path.read_text(errors="replace").strip()
    if len(token) < MIN_TOKEN_LENGTH:
        raise UserError(f"the token in {path} has under {MIN_TOKEN_LENGTH} characters; delete it to get a new one")
    return token


class _Cookies(SecureCookieSessionInterface):
    def get_cookie_secure(self, app: Flask) -> bool:
        """The browser knows of a proxy's TLS, which this server can't see."""
        return (request.origin or "").startswith("https://")


def protect(app: Flask, token: str) -> None:
    app.session_interface = _Cookies()
    app.config.update(
        TOKEN=token,
        SECRET_KEY=_derived(token, "sessions"),  # so a new token ends every session
        SESSION_COOKIE_NAME=f"desk-{_derived(token, 'cookie')[:8]}",  # two desks on one host share their cookies
        SESSION_COOKIE_SAMESITE="Lax",
        SESSION_REFRESH_EACH_REQUEST=False,
        PERMANENT_SESSION_LIFETIME=SESSION_LIFETIME,
        MAX_CONTENT_LENGTH=MAX_REQUEST_BYTES,
    )
    app.register_blueprint(access)


def _derived(token: str, purpose: str) -> str:
    return hmac.digest(token.encode(), purpose.encode(), "sha256").hex()


def _matches(field: str, secret: str) -> bool:
    return hmac.compare_digest(request.form.get(field, "").strip().encode(), secret.encode())


def local_address(wanted: str | None) -> str:
    """Where to go next, if that is a page of this desk."""
    is_local = wanted and wanted[0] == "/" and wanted[1:2] != "/" and "\\" not in wanted and wanted.isprintable()
    return wanted if wanted and is_local else url_for("pages.fleet")


@access.before_app_request
def _check() -> ResponseReturnValue | None:
    is_change = request.method not in ("GET", "HEAD")
    if is_change and request.headers.get("Sec-Fetch-Site", "same-origin") != "same-origin":
        abort(403, "Another site sent this request, so it was refused.")
    if request.endpoint in ("static", "shared_style", "access.login"):
        return None
    if "operator" not in session:
        return redirect(url_for("access.login", next=None if is_change else request.full_path.rstrip("?")), 303)
    if is_change and not _matches("proof", session["proof"]):
        abort(403, "This form is from another login or another site. Reload the page, and try again.")
    return None


@access.after_app_request
def _add_headers(response: Response) -> Response:
    response.headers.update(_HEADERS)
    response.headers.setdefault("Cache-Control", "no-store")
    return response


@access.route("/login", methods=["GET", "POST"])
def login() -> ResponseReturnValue:
    if request.method != "POST":
        return render_template("login.html")
    if not _matches("token", current_app.config["TOKEN"]):
        return render_template("login.html", is_refused=True), 403
    session.clear()
    session.permanent = True
    session["operator"] = printable(request.form.get("name", "").strip(), MAX_NAME_LENGTH) or "operator"
    session["proof"] = secrets.token_urlsafe(24)
    return redirect(local_address(request.args.get("next")), 303)


@access.post("/logout")
def logout() -> ResponseReturnValue:
    session.clear()
    return redirect(url_for("access.login"), 303)
