"""`edge-agent desk`."""

import gc
import signal
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import click

from edge_agent.commands.options import BROKER, options, rank
from edge_agent.commands.settings import broker_of
from edge_agent.errors import UserError
from edge_agent.startup import USUAL_GC_THRESHOLD


@click.command()
@click.option("--demo", is_flag=True, help="Show made-up sensors. It needs no broker, and keeps nothing.")
@click.option(
    "--listen",
    metavar="[HOST:]PORT",
    default="23237",
    envvar="CDA_ADN_LISTEN",
    show_default=True,
    help="On loopback unless HOST is given.",
)
@options("state", *BROKER, "signing_key", "eve", state={"help": "The history and the login token go in its desk/."})
def desk(demo: bool, listen: str, **given: Any) -> None:
    """Serve web pages for working through a fleet's incidents."""
    if not (find_spec("flask") and find_spec("waitress")):
        raise UserError("the desk needs its extra; install it with: pip install 'cda-adn[desk]'")
    from edge_agent.control.client import Client
    from edge_agent.control.keys import load_signing_key
    from edge_agent.delivery.eve import EveLog
    from edge_agent.desk.serve import serve_demo, serve_fleet

    gc.set_threshold(*USUAL_GC_THRESHOLD)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    is_logged = rank("eve") == 0 if demo else given["eve"]  # a config file must not get made-up alerts into a SIEM
    eve = EveLog(given["eve"]) if is_logged else None
    if demo:
        with tempfile.TemporaryDirectory(prefix="cda-adn-desk-", ignore_cleanup_errors=True) as folder:
            serve_demo(Path(folder), listen, eve)
    elif broker := broker_of(given):
        client = Client(broker, load_signing_key(given["signing_key"]), "desk") if given["signing_key"] else None
        serve_fleet(given["state"] / "desk", listen, broker, client, eve)
    else:
        raise click.UsageError("desk needs a broker: give --mqtt URL, or --demo.")
