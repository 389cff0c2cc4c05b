"""The queries of daily work, on a state folder or a fleet."""

import base64
import json
import logging
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from edge_agent.commands.asking import (
    MALFORMED,
    Moment,
    Span,
    ask,
    asks,
    is_remote,
    show_lines,
    show_rows,
    whoever_has_it,
)
from edge_agent.commands.options import BROKER, options
from edge_agent.commands.settings import Given, broker_of, open_output
from edge_agent.control import verbs
from edge_agent.errors import UserError
from edge_agent.site.folder import StateFolder
from edge_agent.text import printable
from edge_agent.views import answers as shown
from edge_agent.views.status import CRITICAL, UNKNOWN, health_of, status_lines

if TYPE_CHECKING:
    from edge_agent.control.messages import Answer

log = logging.getLogger(__name__)

_FLEET_STATUS = ("state", "version", "model_name", "interface", "devices", "open_incidents", "mutes")


@click.command()
@asks("json")
@click.option("--check", is_flag=True, help="One line, and exit with 0 (well), 1 (warning), 2 (critical) or 3.")
def status(check: bool, **given: Any) -> None:
    """Show whether the agent is learning or watching, and its counters."""
    if check:
        sys.exit(_check(given))
    elif is_remote(given):
        show_rows(given | {"csv": False}, ask(given, verbs.Status()), _FLEET_STATUS, lambda facts: [facts])
    else:
        facts = StateFolder(given["state"]).read_status()
        print(json.dumps(facts) if given["json"] else "\n".join(status_lines(facts, time.time())))


def _check(given: Given) -> int:
    try:
        if is_remote(given):
            found = {f"{each.sensor}: ": _health_in(each) for each in ask(given, verbs.Status())}
        else:
            found = {"": health_of(StateFolder(given["state"]).read_status(), time.time())}
    except (UserError, OSError, *MALFORMED) as error:
        found = {"": (UNKNOWN, f"UNKNOWN: {error}")}
    for sensor, (_, words) in sorted(found.items(), key=lambda each: -each[1][0]):
        print(printable(sensor + words))
    return max(level for level, _ in found.values())


def _health_in(answer: Answer) -> tuple[int, str]:
    return health_of(answer.result, None) if answer.is_done else (CRITICAL, f"CRITICAL: {answer.error}")


@click.command()
@options(*BROKER)
def watch(**given: Any) -> None:
    """Follow a whole fleet's alerts and health from the broker."""
    from edge_agent.views.watch import watch as follow

    if (broker := broker_of(given)) is None:
        raise click.UsageError("watch needs a broker: give --mqtt URL.")
    follow(broker)


@click.command()
@click.argument("incident", required=False)
@asks("json", "csv")
def incidents(incident: str | None, **given: Any) -> None:
    """List the incidents, or show one. The start of its id is enough."""
    answers = ask(given, verbs.Incidents(incident))
    answers = list(whoever_has_it(answers)) if incident else answers
    if incident and not (given["json"] or given["csv"]):
        show_lines(answers, lambda found: shown.incident_lines(found[0]))
    else:
        show_rows(given, answers, shown.INCIDENTS, flat=shown.incident_row)


@click.command()
@click.argument("device", required=False)
@asks("json", "csv")
def devices(device: str | None, **given: Any) -> None:
    """List the site's devices, or the habits of one: by address, MAC address, name or id."""

    def lines(found: Any) -> Iterator[str]:
        yield from shown.fact_lines(found["device"])
        yield ""
        yield from shown.table_lines(found["habits"], shown.HABITS)

    if device is None:
        show_rows(given, ask(given, verbs.Devices()), shown.DEVICES)
    elif given["json"] or given["csv"]:
        show_rows(given, whoever_has_it(ask(given, verbs.Habits(device))), shown.HABITS, lambda found: found["habits"])
    else:
        show_lines(whoever_has_it(ask(given, verbs.Habits(device))), lines)


@click.command()
@click.argument("device")
@click.option("--around", type=Moment(), help="Such as an incident's start. By default, the time up to now.")
@click.option("--span", type=Span("1m", "1d"), default="30m", show_default=True, help="How much time, from 1m to 1d.")
@asks("json", "csv")
def history(device: str, around: float | None, span: float, **given: Any) -> None:
    """Show what a device or an address did, and what was done to it, minute by minute."""

    def rows(found: Any) -> Any:
        if found["left_out"]:
            log.warning("Those minutes had no room for %d flows, of any device.", int(found["left_out"]))
        return found["rows"]

    show_rows(given, whoever_has_it(ask(given, verbs.History(device, around, span))), shown.HISTORY, rows)


@click.command()
@click.argument("incident")
@asks("output")
def evidence(incident: str, output: Path | None, **given: Any) -> None:
    """Write an incident's packets as a pcap."""
    if output is None and sys.stdout.isatty():
        raise click.UsageError("A pcap isn't for a terminal: give --output FILE, or pipe it to tshark -r -.")
    answers = whoever_has_it(ask(given, verbs.Evidence(incident)))
    if len(answers) > 1 and answers[0].is_done:
        raise UserError(f"{len(answers)} sensors have such an incident; choose one with --sensor")

    def write(found: Any) -> list[str]:
        pcap = base64.b64decode(found["pcap"])
        with open_output(output, ()) as out:
            out.write(pcap)
        return [f"Wrote {len(pcap):,} bytes of incident {found['incident']}."]

    show_lines(answers, write, is_log=True)


@click.command()
@asks("json", "csv")
def mutes(**given: Any) -> None:
    """List the mutes that are in force or still to come, other than the config's."""
    show_rows(given, ask(given, verbs.Mutes()), shown.MUTES)


@click.command()
@asks("json", "csv")
def audit(**given: Any) -> None:
    """List who has changed what, and when."""
    show_rows(given, ask(given, verbs.Audit()), shown.AUDIT)


COMMANDS = (status, watch, incidents, devices, history, evidence, mutes, audit)
