"""The commands of daily work, on a state folder or a fleet."""

import json as json_text
import logging
import time
from pathlib import Path
from typing import Any

import click

from edge_agent.commands.options import BROKER, MODEL, options
from edge_agent.commands.settings import broker_of, detector_of
from edge_agent.errors import UserError
from edge_agent.site.folder import StateFolder
from edge_agent.views.status import status_lines

log = logging.getLogger(__name__)


@click.command()
@options("state", "json")
def status(state: Path, json: bool) -> None:
    """Show whether the agent is learning or watching, and its counters."""
    facts = StateFolder(state).read_status()
    print(json_text.dumps(facts) if json else "\n".join(status_lines(facts, time.time())))


@click.command()
@options(*BROKER)
def watch(**given: Any) -> None:
    """Follow a whole fleet's alerts and health from the broker."""
    from edge_agent.views.watch import watch as follow

    if (broker := broker_of(given)) is None:
        raise click.UsageError("watch needs a broker: give --mqtt URL.")
    follow(broker)


@click.command()
@click.argument("incident")
@options(*MODEL)
def accept(incident: str, **given: Any) -> None:
    """Teach the site that an incident was normal."""
    from edge_agent.site.journal import Journal, accepting

    state = StateFolder(given["state"])
    entry = Journal(state.incidents).find(incident)
    with state.editing():
        if (profile := state.load_profile()) is None:
            raise UserError(f"{state.path} holds no profile; let the agent finish learning first")
        state.save_profile(accepting(detector_of(given), profile, entry, given["windows"]))
    log.info("Now normal here: %s", entry.alerts[-1]["alert"]["signature"])


@click.command()
@click.argument("bundle", type=click.Path(path_type=Path, readable=False))
@options("state", "backend")
def rollout(bundle: Path, state: Path, backend: str) -> None:
    """Make a model bundle this site's model. A running agent refits to it by itself."""
    from edge_agent.inference.backends import detector_for
    from edge_agent.inference.bundle import Bundle

    loaded = Bundle.load(bundle)
    detector_for(loaded, backend)
    StateFolder(state).roll_out(loaded)
    log.info("Rolled out %s. `edge-agent restore model` goes back.", bundle)


@click.command()
@click.argument("what", type=click.Choice(["profile", "model"]))
@options("state")
def restore(what: str, state: Path) -> None:
    """Swap the profile or the model with the previous one."""
    folder = StateFolder(state)
    (folder.restore_profile if what == "profile" else folder.restore_model)()
    log.info("Restored the previous %s.", what)


COMMANDS = (status, watch, accept, rollout, restore)
