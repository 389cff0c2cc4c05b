"""Accepting, muting, replacing the profile, and taking each back. A running agent follows within a second."""

import getpass
import logging
import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from edge_agent.errors import UserError
from edge_agent.incidents.incident import Incident
from edge_agent.incidents.mute import Rule
from edge_agent.site.folder import StateFolder
from edge_agent.site.site import Site
from edge_agent.store.codec import Profile
from edge_agent.store.decisions import PROFILE_ACTIONS, Action, Decision, TimedMute, mutes_in, verdicts
from edge_agent.store.store import Contents, Store, Transaction

log = logging.getLogger(__name__)

MAX_MUTES = 200  # each is tried on every flow


def local_operator() -> str:
    try:
        return os.environ.get("SUDO_USER") or getpass.getuser()
    except KeyError, OSError:  # a user without a name, as in a container
        return f"uid {os.getuid()}"


def stored(state: StateFolder, with_profile: bool = True) -> Contents:
    """With the verdicts that no agent has taken up yet. It writes nothing."""
    contents = Store(state).load(with_profile)
    if contents.is_damaged:
        log.warning("%s is damaged, so its backup stands in where it can.", state.database)
    for case, verdict in verdicts(contents.decisions).items():
        if (incident := contents.incidents.get(case)) and (verdict or incident.state == "accepted"):
            contents.incidents[case] = replace(incident, state="accepted" if verdict else "closed", verdict=verdict)
    return contents


def find_incident(state: StateFolder, name: str) -> Incident:
    """By its id, or by the start of that."""
    incidents = stored(state, with_profile=False).incidents.values()
    found = [incident for incident in incidents if name and incident.name.startswith(name.lower())]
    if len(found) != 1:
        cause = "more than one incident starts with" if found else f"{state.path} holds no incident"
        raise UserError(f"{cause} {name!r}; give the incident.id of an alert from this sensor")
    return found[0]


def accept(state: StateFolder, name: str, operator: str) -> list[str]:
    """Returns the behaviours that are allowed from now on, in words."""
    incident = find_incident(state, name)
    with _deciding(state) as transaction:
        _record(transaction, "accept", operator, incident.id)
    return covered(incident)


def covered(incident: Incident) -> list[str]:
    """What accepting it allows, in words."""
    return [*dict.fromkeys(behaviour.words for behaviour in incident.named.values())]


def mute(state: StateFolder, rule: str, start: float, end: float, reason: str, operator: str) -> TimedMute:
    Rule.parse(rule)
    with _deciding(state) as transaction:
        if sum(each.end > min(start, time.time()) for each in mutes_in(transaction.decisions())) >= MAX_MUTES:
            raise UserError(f"there are {MAX_MUTES} mutes already; lift some with edge-agent unmute")
        number = _record(transaction, "mute", operator, rule=rule, start=start, end=end, reason=reason)
    return TimedMute(number, operator, rule, start, end, reason)


def unmute(state: StateFolder, name: str, now: float, operator: str) -> list[TimedMute]:
    """By number, or by rule, which is the same on every sensor of a fleet."""
    with _deciding(state) as transaction:
        mutes = mutes_in(transaction.decisions())
        lifted = [each for each in mutes if each.end > now and name in (str(each.number), each.rule)]
        if not lifted:
            raise UserError(f"there is no mute {name!r}; give a number or a rule from edge-agent mutes")
        for each in lifted:
            _record(transaction, "unmute", operator, mute=each.number, rule=each.rule)
    return lifted


def record(state: StateFolder, action: Action, operator: str, **details: Any) -> None:
    """For the audit trail only."""
    with _deciding(state) as transaction:
        _record(transaction, action, operator, **details)


def install(state: StateFolder, site: Site | None, operator: str) -> None:
    """Makes `site` the profile, or with none has the agent learn anew. Incidents and verdicts stay."""
    with _deciding(state) as transaction:
        transaction.swap_profiles()
        transaction.put_profile(Profile(site) if site else None)
        _record(transaction, "calibrate" if site else "relearn", operator)


def restore(state: StateFolder, operator: str) -> None:
    """Undoes the latest verdict or change of profile, which may itself be an undoing."""
    nothing = UserError(f"{state.path} holds no previous profile; calibrate a new one")
    if not state.has_profile:
        raise nothing
    with _deciding(state) as transaction:
        undoable = [each for each in transaction.decisions() if each.incident or each.action in PROFILE_ACTIONS]
        latest = next(reversed(undoable), None)
        if latest and latest.incident:
            _record(transaction, "withdraw" if latest.verdict else "accept", operator, latest.incident)
        elif transaction.has_previous_profile():
            transaction.swap_profiles()
            _record(transaction, "restore", operator)
        else:
            raise nothing


@contextmanager
def _deciding(state: StateFolder) -> Iterator[Transaction]:
    state.create()
    store = Store(state)
    try:
        with state.editing():
            contents = store.load(with_profile=False)
            if contents.is_damaged or contents.is_migrated or not store.is_profile_intact():
                store.rewrite(store.load())
            with store.changing() as transaction:
                yield transaction
            store.back_up()
    except sqlite3.Error as error:
        raise UserError(f"can't write to {state.database}: {error}; check the disk and its free space") from error


def _record(transaction: Transaction, action: Action, operator: str, incident: int = 0, **details: Any) -> int:
    number = 1 + max((decision.number for decision in transaction.decisions()), default=0)
    transaction.add_decisions([Decision(number, action, operator, time.time(), incident, details or None)])
    return number
