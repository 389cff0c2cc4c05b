"""Starts the desk's threads and its web server."""

import fcntl
import ipaddress
import logging
import socket
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import waitress

from edge_agent.control.client import Client
from edge_agent.control.messages import Answer
from edge_agent.control.verbs import AnyVerb
from edge_agent.delivery.broker import Broker
from edge_agent.delivery.eve import EveLog
from edge_agent.desk.access import MAX_REQUEST_BYTES, token_in
from edge_agent.desk.app import create_app
from edge_agent.desk.catch_up import catch_up
from edge_agent.desk.context import Desk
from edge_agent.desk.database import Database
from edge_agent.desk.feed import Feed
from edge_agent.desk.intake import Intake
from edge_agent.desk.questions import WORKERS, Ask, Questions
from edge_agent.errors import UserError
from edge_agent.files import private_folder

log = logging.getLogger(__name__)

REQUEST_THREADS = 16  # a button waits in one for its sensor's answer

Job = Callable[[threading.Event], None]  # runs until the event is set


def serve_fleet(folder: Path, address: str, broker: Broker, client: Client | None, eve: EveLog | None) -> None:
    with _listening(address) as listener, _owning(folder):
        db = Database(folder / "history.db")
        intake = Intake(db, eve.write) if eve else Intake(db)
        feed = Feed(broker, db.client_id, intake)
        jobs: list[Job] = [feed.run]
        ask: Ask | None = partial(_ask_as, client) if client else None
        if ask:
            jobs.append(partial(catch_up, db, feed, intake, ask))
        else:
            log.info("Without --signing-key, the desk shows what sensors publish, but can't ask or command them.")
        _serve(Desk(db, Questions(db, ask), ask, lambda: feed.trouble), listener, jobs)


def _ask_as(client: Client, sensors: Sequence[str], verb: AnyVerb, operator: str) -> list[Answer]:
    return replace(client, operator=operator).ask(sensors, verb)


def serve_demo(folder: Path, address: str, eve: EveLog | None) -> None:
    from edge_agent.desk.demo.fleet import MadeUpFleet

    with _listening(address) as listener:
        db = Database(folder / "history.db")
        fleet = MadeUpFleet(Intake(db, eve.write) if eve else Intake(db))
        _serve(Desk(db, Questions(db, fleet.ask), fleet.ask, lambda: "", is_demo=True), listener, [fleet.run])


def _serve(desk: Desk, listener: socket.socket, jobs: list[Job]) -> None:
    """Until Ctrl-C or SystemExit. What was acknowledged is on the disk, so there is nothing to save."""
    token_file = desk.db.path.with_name("token")
    token = token_in(token_file)
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)
    server = waitress.create_server(
        create_app(desk, token),
        sockets=[listener],
        threads=REQUEST_THREADS,
        max_request_body_size=MAX_REQUEST_BYTES,
        ident="cda-adn",
        asyncore_use_poll=True,
    )
    stop = threading.Event()
    for job in (*jobs, *[desk.questions.work] * WORKERS):
        threading.Thread(target=job, args=(stop,), daemon=True).start()
    host, port = listener.getsockname()[:2]
    url = f"http://{f'[{host}]' if ':' in host else host}:{port}"
    if desk.is_demo or sys.stderr.isatty():  # and so not into a service's log
        log.info("The desk is at %s/login#%s", url, token)
    else:
        log.info("The desk is at %s and its login token is in %s", url, token_file)
    if not ipaddress.ip_address(host).is_loopback:
        log.warning("Other machines can reach the desk, and it has no TLS. Put a proxy with TLS in front of it.")
    try:
        server.run()
    finally:
        stop.set()


def _listening(address: str) -> socket.socket:
    host, _, port = address.rpartition(":")
    if not (port.isdecimal() and len(port) <= 5 and int(port) <= 65535):
        raise UserError(f"the address {address[:80]!a} is not valid; give --listen a port, or host:port")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host.strip("[]") or "127.0.0.1", int(port)), family=family)
    except (OSError, TypeError) as error:  # TypeError is for a host name that can't be encoded
        cause = str(getattr(error, "strerror", error)).partition(" (")[0]
        raise UserError(f"can't listen on {address[:80]!a}: {cause}; choose another with --listen") from None


@contextmanager
def _owning(folder: Path) -> Iterator[None]:
    """Two desks in one folder would share a session, and take it from each other."""
    try:
        folder.parent.mkdir(0o700, parents=True, exist_ok=True)
        private_folder(folder)
        lock = (folder / "lock").open("a")
    except OSError as error:
        raise UserError(f"can't write to {folder}: {error.strerror}; choose another folder with --state") from None
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UserError(f"another desk is using {folder}; stop it, or give each its own --state") from None
        yield
