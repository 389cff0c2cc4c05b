"""Reads and writes a state folder's database. Whatever of it is damaged comes from its backup, or is left out."""

import logging
import shutil
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from edge_agent.errors import UserError
from edge_agent.events import Event
from edge_agent.files import replacing, swapping_in
from edge_agent.incidents.incident import Incident
from edge_agent.site.folder import StateFolder
from edge_agent.store import format_1
from edge_agent.store.codec import Profile, incident_of, json_in, parts_of, plain_incident, profile_of, sealed_json
from edge_agent.store.database import DAMAGE, reading, unseal, writing
from edge_agent.store.decisions import Decision

log = logging.getLogger(__name__)


@dataclass
class Contents:
    profile: Profile | None = None
    incidents: dict[int, Incident] = field(default_factory=dict)
    decisions: list[Decision] = field(default_factory=list)
    unsent: list[Event] = field(default_factory=list)  # stored with their incidents, but perhaps never announced
    is_damaged: bool = False
    is_migrated: bool = False  # from format 1, and not yet written


class Transaction:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def decisions(self) -> list[Decision]:
        return [*map(_decision, self._connection.execute("SELECT content FROM decisions ORDER BY number"))]

    def add_decisions(self, decisions: Iterable[Decision]) -> None:
        rows = [(decision.number, sealed_json(decision)) for decision in decisions]
        self._connection.executemany("REPLACE INTO decisions VALUES (?, ?)", rows)

    def put_profile(self, profile: Profile | None) -> None:
        self._connection.execute("DELETE FROM parts WHERE generation = 'current'")
        self._connection.executemany("INSERT INTO parts VALUES ('current', ?, ?)", parts_of(profile) if profile else ())

    def has_previous_profile(self) -> bool:
        return bool(self._connection.execute("SELECT 1 FROM parts WHERE generation = 'previous' LIMIT 1").fetchone())

    def swap_profiles(self) -> None:
        for old, new in (("current", "swapping"), ("previous", "current"), ("swapping", "previous")):
            self._connection.execute("UPDATE parts SET generation = ? WHERE generation = ?", (new, old))

    def put_incidents(self, incidents: Iterable[Incident], forgotten: Iterable[int] = ()) -> None:
        rows = ((incident.name, sealed_json(plain_incident(incident))) for incident in incidents)
        self._connection.executemany("REPLACE INTO incidents VALUES (?, ?)", rows)
        self._connection.executemany("DELETE FROM incidents WHERE id = ?", ((f"{case:016x}",) for case in forgotten))

    def put_unsent(self, alerts: Sequence[Event]) -> None:
        self._connection.execute("DELETE FROM unsent")
        self._connection.executemany("INSERT INTO unsent VALUES (NULL, ?)", ((sealed_json(each),) for each in alerts))


class Store:
    def __init__(self, state: StateFolder) -> None:
        self.state = state

    def load(self, with_profile: bool = True) -> Contents:
        contents = Contents()
        if not self._read(self.state.database, contents, with_profile):
            return Contents(*format_1.read(self.state.path), is_migrated=True)
        if contents.is_damaged:
            self._read(self.state.backup, contents, with_profile)
        return contents

    def decisions(self) -> list[Decision]:
        with suppress(FileNotFoundError), reading(self._checked(self.state.database)) as connection:
            return Transaction(connection).decisions()
        return []

    def is_profile_intact(self) -> bool:
        """Without the memory that loading it would take, as a running agent may be the one who asks."""
        try:
            with reading(self.state.database) as connection:
                for (content,) in connection.execute("SELECT content FROM parts WHERE generation = 'current'"):
                    unseal(content)
        except DAMAGE:
            return False
        return True

    @contextmanager
    def changing(self) -> Iterator[Transaction]:
        """The caller holds the folder's `editing` lock."""
        with writing(self.state.database) as connection:
            yield Transaction(connection)

    def rewrite(self, contents: Contents) -> None:
        """Puts a new database in the place of a damaged one or of format 1's files, which are set aside."""
        with swapping_in(self.state.database) as incoming:
            with writing(incoming) as connection:
                transaction = Transaction(connection)
                if contents.is_migrated and (previous := format_1.previous_profile(self.state.path)):
                    transaction.put_profile(previous)
                    transaction.swap_profiles()
                transaction.put_profile(contents.profile)
                transaction.put_incidents(contents.incidents.values())
                transaction.add_decisions(contents.decisions)
                transaction.put_unsent(contents.unsent)
            if contents.is_damaged and self.state.database.exists():
                self.state.database.replace(self.state.database.with_suffix(".damaged"))
            Path(f"{self.state.database}-journal").unlink(missing_ok=True)
        self.back_up()
        format_1.set_aside(self.state.path)

    def back_up(self) -> None:
        """The caller holds the `editing` lock, so no one writes meanwhile."""
        with self.state.database.open("rb") as source, replacing(self.state.backup, private=True) as copy:
            shutil.copyfileobj(source, copy)

    def _checked(self, path: Path) -> Path:
        try:
            path.open("rb").close()
        except (PermissionError, NotADirectoryError) as error:
            raise UserError(
                f"can't read {path}: {error.strerror}; check --state, and run as the agent's user"
            ) from error
        return path

    def _read(self, path: Path, contents: Contents, with_profile: bool) -> bool:
        """Adds what `contents` lacks. False if there is no database."""
        try:
            with reading(self._checked(path)) as connection:
                if with_profile and contents.profile is None:
                    with _noting_damage(contents):
                        contents.profile = _profile(connection)
                for incident in _rows(connection, "incidents", lambda row: incident_of(json_in(row[0])), contents):
                    contents.incidents.setdefault(incident.id, incident)
                decisions = {each.number: each for each in _rows(connection, "decisions", _decision, contents)}
                contents.decisions = sorted((decisions | {each.number: each for each in contents.decisions}).values())
                if path == self.state.database:
                    contents.unsent = _rows(connection, "unsent", lambda row: json_in(row[0]), contents)
        except FileNotFoundError:
            return False
        except (*DAMAGE, OSError):
            contents.is_damaged = True
        return True


def _profile(connection: sqlite3.Connection) -> Profile | None:
    rows = dict(connection.execute("SELECT name, rowid FROM parts WHERE generation = 'current'"))

    def part(name: str) -> bytes:
        return connection.execute("SELECT content FROM parts WHERE rowid = ?", (rows[name],)).fetchone()[0]

    return profile_of(rows, part) if rows else None


def _decision(row: tuple[bytes]) -> Decision:
    return Decision(*json_in(row[0]))


@contextmanager
def _noting_damage(contents: Contents) -> Iterator[None]:
    try:
        yield
    except DAMAGE:
        contents.is_damaged = True


def _rows[T](connection: sqlite3.Connection, table: str, decode: Callable[[Any], T], contents: Contents) -> list[T]:
    found = []
    with _noting_damage(contents):
        for row in connection.execute(f"SELECT content FROM {table} ORDER BY rowid"):
            with _noting_damage(contents):
                found.append(decode(row))
    return found
