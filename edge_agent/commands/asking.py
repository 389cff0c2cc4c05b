"""Puts a verb to the state folder or, over MQTT, to sensors, and shows each answer."""

import json
import logging
import math
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from datetime import datetime
from typing import TYPE_CHECKING, Any

import click

from edge_agent.commands.options import BROKER, options, rank
from edge_agent.commands.settings import Given, broker_of
from edge_agent.errors import UserError
from edge_agent.site.folder import StateFolder
from edge_agent.text import printable
from edge_agent.views.answers import Row, table_lines, write_csv

if TYPE_CHECKING:
    from edge_agent.control.client import Client
    from edge_agent.control.messages import Answer
    from edge_agent.control.verbs import AnyVerb

log = logging.getLogger(__name__)

MALFORMED = (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError)
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_SENSORS = {"multiple": True, "help": "Over MQTT: a sensor, a pattern such as 'line-*', or all. May be repeated."}
_URL = {"help": "Ask sensors through this broker, not the state folder."}


class Span(click.ParamType):
    name = "span"

    def __init__(self, shortest: str = "0s", longest: str = "366d") -> None:
        self._bounds = shortest, longest

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        shortest, seconds, longest = map(_seconds, (self._bounds[0], str(value), self._bounds[1]))
        if not shortest <= seconds <= longest:
            self.fail("give a span from {} to {}, written as 90s, 30m, 2h or 7d.".format(*self._bounds), param, ctx)
        return seconds


def _seconds(span: str) -> float:
    parts = re.fullmatch(r"(\d{1,9}(?:\.\d+)?)([smhd]?)", span)
    return float(parts[1]) * _UNITS.get(parts[2], 1) if parts else math.nan


class Moment(click.ParamType):
    """As ISO 8601 has it. Without an offset, it is this machine's local time."""

    name = "time"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        with suppress(ValueError, OverflowError, OSError):
            if 0 <= (seconds := datetime.fromisoformat(value).timestamp()) <= 2**33:
                return seconds
        return self.fail("write it as 2027-01-04T09:30, with Z or an offset unless it is local time.")


def asks(*names: str, is_change: bool = False) -> Callable[[Any], Any]:
    """The options of a command that works both ways."""

    def decorate(command: Any) -> Any:
        if is_change:
            help_text = "How long the command waits for a sensor that is offline; at most 7d."
            command = click.option("--expires", type=Span("1s", "7d"), default="1d", show_default=True, help=help_text)(
                command
            )
        command = click.option("--wait", type=Span(), help="For answers. [default: 30s; 10m for rollout]")(command)
        return options("state", *names, *BROKER, "sensor", "signing_key", sensor=_SENSORS, mqtt=_URL)(command)

    return decorate


def is_remote(given: Given) -> bool:
    """A gateway's own config has `mqtt` and `sensor` too, but no signing key, and means the state folder."""
    if (given["mqtt"] or "").lower() in ("off", "false") and rank("sensor") > 0:
        return False
    return min(rank("mqtt"), rank("sensor")) == 0 or rank("signing_key") < rank("state")


def client_of(given: Given) -> Client:
    from edge_agent.control.client import Client
    from edge_agent.control.decide import local_operator
    from edge_agent.control.keys import load_signing_key

    if given["signing_key"] is None or (broker := broker_of(given)) is None:
        raise click.UsageError("Asking sensors needs a broker and --signing-key FILE; edge-agent keygen makes one.")
    return Client(broker, load_signing_key(given["signing_key"]), local_operator())


def sensors_of(given: Given, verb: AnyVerb) -> list[str]:
    if not (given["sensor"] or verb.is_query):
        raise click.UsageError("Say which sensors are to change: --sensor NAME, or --sensor all.")
    return [name.strip() for names in given["sensor"] for name in names.split(",")] or ["all"]


def ask(given: Given, verb: AnyVerb) -> list[Answer]:
    """The state folder's answer has no sensor's name."""
    if is_remote(given):
        sensors = sensors_of(given, verb)
        limits = {"wait": given["wait"], "valid": given.get("expires")}
        return client_of(given).ask(sensors, verb, **{name: span for name, span in limits.items() if span is not None})
    from edge_agent.control.decide import local_operator
    from edge_agent.control.gateway import Gateway
    from edge_agent.control.messages import Answer
    from edge_agent.control.verbs import checked

    gateway = Gateway(StateFolder(given["state"]), given.get("backend", "auto"))
    return [Answer("", "done", gateway.perform(checked(verb), local_operator()))]


def show_rows(
    given: Given,
    answers: Sequence[Answer],
    columns: Sequence[str],
    items: Callable[[Any], Iterable[Row]] = list,
    flat: Callable[[Any], Row] = dict,
) -> None:
    """One table, CSV or JSON array for all. A result has `items`, and `flat` makes each a row of a table."""

    def read(answer: Answer) -> list[Row]:
        named = {"sensor": answer.sensor} if answer.sensor else {}
        return [named | (item if given["json"] else flat(item)) | named for item in items(answer.result)]

    found, troubles = _read_each(answers, read)
    rows = [row for part in found for row in part]
    if given["json"]:
        print(json.dumps(rows))
    elif given["csv"]:
        write_csv(rows, sys.stdout)
    elif rows:
        print("\n".join(table_lines(rows, ("sensor", *columns))))
    elif found:
        log.info("None.")
    _conclude(answers, troubles)


def show_lines(answers: Sequence[Answer], lines: Callable[[Any], Iterable[str]], is_log: bool = False) -> None:
    def read(answer: Answer) -> list[str]:
        return [f"{answer.sensor}: " * bool(answer.sensor) + printable(line, 2000) for line in lines(answer.result)]

    found, troubles = _read_each(answers, read)
    for line in (line for part in found for line in part):
        log.info("%s", line) if is_log else print(line)
    _conclude(answers, troubles)


def whoever_has_it(answers: Sequence[Answer]) -> Sequence[Answer]:
    """For a query about one incident or device, which the other sensors naturally don't know."""
    return [answer for answer in answers if answer.is_done] or answers


def _read_each(answers: Sequence[Answer], read: Callable[[Answer], Any]) -> tuple[list[Any], dict[str, str]]:
    found, troubles = [], {}
    for answer in answers:
        try:
            if answer.is_done:
                found.append(read(answer))
            elif answer.state != "queued":
                troubles[answer.sensor] = f"{answer.state}: {answer.error}"
        except MALFORMED:
            troubles[answer.sensor] = "its answer is unreadable"
    return found, troubles


def _conclude(answers: Sequence[Answer], troubles: dict[str, str]) -> None:
    for answer in answers:
        if answer.state == "queued":
            log.info("%s: %s.", answer.sensor, answer.error)
    lines = [f"{sensor}: {trouble}" for sensor, trouble in troubles.items()]
    if lines and len(answers) == 1:
        raise UserError(lines[0])
    for line in lines:
        log.warning("%s", line)
    if lines:
        raise UserError(f"{len(lines)} of {len(answers)} sensors didn't do it")
