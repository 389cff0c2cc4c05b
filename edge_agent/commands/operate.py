"""The commands that change something, on a state folder or a fleet."""

import json
import logging
from pathlib import Path
from typing import Any

import click

from edge_agent.commands.asking import Moment, Span, ask, asks, client_of, is_remote, sensors_of, show_lines
from edge_agent.control import verbs

log = logging.getLogger(__name__)

_PATH = click.Path(path_type=Path, readable=False)


@click.command()
@click.argument("file", type=_PATH)
def keygen(file: Path) -> None:
    """Make an operator's key pair: the private key in FILE, and a line for each gateway's config."""
    from edge_agent.control.decide import local_operator
    from edge_agent.control.keys import generate

    print(f"operator_key = [{json.dumps(generate(file, local_operator()), ensure_ascii=False)}]")
    log.info("Add that line to each gateway's config. Keep %s secret, and give it as --signing-key.", file)


@click.command()
@click.argument("incident")
@asks("model", "backend", "windows", is_change=True)
def accept(incident: str, **given: Any) -> None:
    """Say that what an incident's alerts named is normal for that device."""
    answers = ask(given, verbs.Accept(incident))
    show_lines(answers, lambda done: ["Now normal here:", *(f"  {words}" for words in done["allowed"])], is_log=True)


@click.command()
@click.argument("rule")
@click.option("--for", "span", type=Span("1s"), required=True, help="As in 2h or 30d; at most 366d.")
@click.option("--from", "start", type=Moment(), help="For a window that is still to come. By default, now.")
@click.option("--reason", required=True, help="For the audit trail.")
@asks(is_change=True)
def mute(rule: str, span: float, start: float | None, reason: str, **given: Any) -> None:
    """Keep traffic out of incidents for a while. RULE is as in device=192.0.2.7,port=443, or all."""
    answers = ask(given, verbs.Mute(rule, span, reason, start))
    show_lines(answers, lambda done: ["Mute {number} holds from {start} to {end}.".format_map(done)], is_log=True)


@click.command()
@click.argument("which", metavar="NUMBER|RULE")
@asks(is_change=True)
def unmute(which: str, **given: Any) -> None:
    """Lift a mute early."""
    answers = ask(given, verbs.Unmute(which))
    show_lines(answers, lambda done: map("Lifted mute {number}, {rule}.".format_map, done), is_log=True)


@click.command()
@asks(is_change=True)
def relearn(**given: Any) -> None:
    """Have the agent learn the site anew. Incidents, and what was accepted, stay."""
    words = "The agent learns anew. `edge-agent restore profile` goes back."
    show_lines(ask(given, verbs.Relearn()), lambda _: [words], is_log=True)


@click.command()
@click.argument("bundle", type=_PATH)
@click.option("--name", help="What the model is called. By default, what its folder is.")
@click.option("--force", is_flag=True, help="Only check that it runs, not that it is no worse.")
@click.option("--first", type=click.IntRange(0), default=2, show_default=True, help="Sensors that get it first.")
@click.option("--soak", type=Span(), default="5m", show_default=True, help="How long it runs on those alone.")
@asks("backend", is_change=True)
def rollout(bundle: Path, name: str | None, force: bool, first: int, soak: float, **given: Any) -> None:
    """Make a model bundle the site's model, unless it is worse there. A running agent refits to it by itself."""
    from edge_agent.control.rollout import TRIAL_SECONDS
    from edge_agent.control.stages import roll_out_in_stages
    from edge_agent.inference.bundle import Bundle, name_in

    verb = verbs.Rollout(Bundle.load(bundle).files, name or name_in(bundle), force)
    if is_remote(given):
        sensors, wait = sensors_of(given, verb), given["wait"] or TRIAL_SECONDS
        answers = roll_out_in_stages(client_of(given), sensors, verb, first, soak, wait, given["expires"])
    else:
        answers = ask(given, verb)
    words = f"Rolled out {verb.model_name}. `edge-agent restore model` goes back."
    show_lines(answers, lambda done: [*(f"It {check}." for check in done["checks"]), words], is_log=True)


@click.command()
@click.argument("what", type=click.Choice(["profile", "model"]))
@asks(is_change=True)
def restore(what: Any, **given: Any) -> None:
    """Undo the last accept, calibrate or relearn, or swap the model with the previous one."""
    show_lines(ask(given, verbs.Restore(what)), lambda _: [f"Restored the previous {what}."], is_log=True)


COMMANDS = (keygen, accept, mute, unmute, relearn, rollout, restore)
