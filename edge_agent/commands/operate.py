"""The commands of daily work, on a state folder or a fleet."""

import json as json_text
import logging
import time
from pathlib import Path
from typing import Any

import click

from edge_agent.commands.options import BROKER, MODEL, options
from edge_agent.commands.settings import broker_of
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
    """Say that what an incident's alerts named is normal for that device."""
    from edge_agent.control import decide

    allowed = decide.accept(StateFolder(given["state"]), incident, decide.local_operator())
    log.info("Now normal here:")
    for words in allowed:
        log.info("  %s", words)


@click.command()
@options("state")
def relearn(state: Path) -> None:
    """Have the agent learn the site anew. Incidents, and what was accepted, stay."""
    from edge_agent.control import decide

    decide.install(StateFolder(state), None, decide.local_operator())
    log.info("The agent learns anew. `edge-agent restore profile` goes back.")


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
    """Undo the last accept, calibrate or relearn, or swap the model with the previous one."""
    if what == "profile":
        from edge_agent.control import decide

        decide.restore(StateFolder(state), decide.local_operator())
    else:
        StateFolder(state).restore_model()
    log.info("Restored the previous %s.", what)


@click.command()
@click.argument("file", type=click.Path(path_type=Path, readable=False))
def keygen(file: Path) -> None:
    """Make an operator's key pair: the private key in FILE, and a line for each gateway's config."""
    from edge_agent.control.decide import local_operator
    from edge_agent.control.keys import generate

    print(f"operator_key = [{json_text.dumps(generate(file, local_operator()), ensure_ascii=False)}]")
    log.info("Add that line to each gateway's config. Keep %s secret, and give it as --signing-key.", file)


COMMANDS = (keygen, status, watch, accept, relearn, rollout, restore)
