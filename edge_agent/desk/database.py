"""The desk's SQLite file: its tables, and a connection for each thread."""

import secrets
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from edge_agent.errors import UserError
from edge_agent.files import private_file

FORMAT = 1

_TABLES = """
CREATE TABLE desk (client_id TEXT NOT NULL);
CREATE TABLE sensors (
    name TEXT PRIMARY KEY,
    is_online INTEGER,  -- NULL until the broker says
    heard REAL,  -- when the latest status came
    state TEXT, progress REAL, devices INTEGER, queued INTEGER, mutes INTEGER, refuses_commands INTEGER,
    status TEXT  -- all of it, as JSON
);
CREATE TABLE incidents (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    sensor TEXT NOT NULL,
    id TEXT NOT NULL,
    news INTEGER NOT NULL,  -- the number of its latest alert that wasn't a close, as sensors' clocks may be wrong
    standing TEXT NOT NULL,  -- todo, accepted, muted or done
    sequence INTEGER NOT NULL, is_open INTEGER NOT NULL, severity INTEGER NOT NULL, kind TEXT NOT NULL,
    subject TEXT NOT NULL, end REAL NOT NULL, flows INTEGER NOT NULL, sentence TEXT NOT NULL,
    searched TEXT NOT NULL,  -- its sentence, subject, sensor and id, in lower case
    UNIQUE (sensor, id)
);
CREATE INDEX incidents_newest ON incidents (standing, news, searched);  -- so that a search reads only this
CREATE INDEX incidents_newest_of_all ON incidents (news);
CREATE INDEX incidents_worst ON incidents (standing, severity, news DESC);
CREATE INDEX incidents_counted ON incidents (standing, sensor, severity);
CREATE INDEX incidents_of_device ON incidents (sensor, subject);
CREATE INDEX incidents_of_kind ON incidents (kind, standing, severity);
CREATE TABLE alerts (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    incident INTEGER NOT NULL REFERENCES incidents ON DELETE CASCADE,
    sequence INTEGER NOT NULL,
    event TEXT NOT NULL,
    UNIQUE (incident, sequence)
);
CREATE TABLE notices (  -- health and device events
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    digest BLOB NOT NULL UNIQUE,
    sensor TEXT NOT NULL, time REAL NOT NULL, kind TEXT NOT NULL, words TEXT NOT NULL
);
CREATE INDEX notices_of_sensor ON notices (sensor, number);
CREATE TABLE actions (  -- what operators did here
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    sensor TEXT NOT NULL,
    incident INTEGER REFERENCES incidents ON DELETE CASCADE,
    time REAL NOT NULL, operator TEXT NOT NULL, verb TEXT NOT NULL, note TEXT NOT NULL,
    outcome TEXT NOT NULL,  -- the state of the sensor's answer
    answer TEXT NOT NULL
);
CREATE INDEX actions_on_incident ON actions (incident);
CREATE TABLE answers (  -- the latest to each question, so that an offline sensor's pages aren't empty
    sensor TEXT NOT NULL, question TEXT NOT NULL, time REAL NOT NULL, answer TEXT NOT NULL,
    UNIQUE (sensor, question)
);
"""


class Database:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.revision = 0  # grows with each change, so that a page can tell whether it is out of date
        self._local = threading.local()
        self._writer = threading.Lock()
        private_file(path)
        try:
            self._prepare()
        except sqlite3.Error as error:
            raise UserError(
                f"can't open {path}: {error}; check the disk, or move the file away to start anew"
            ) from None

    def _prepare(self) -> None:
        [version] = self.row("PRAGMA user_version")
        if version > FORMAT:
            raise UserError(f"{self.path} is from a newer release; upgrade, or choose another --state")
        if not version:
            self._connection.executescript(f"""
                PRAGMA journal_mode = WAL; BEGIN; {_TABLES}
                INSERT INTO desk VALUES ('cda-adn-desk-{secrets.token_hex(4)}');
                PRAGMA user_version = {FORMAT}; COMMIT;""")
        [self.client_id] = self.row("SELECT client_id FROM desk")

    @property
    def _connection(self) -> sqlite3.Connection:
        if not hasattr(self._local, "connection"):
            connection = sqlite3.connect(self.path, isolation_level=None)
            connection.row_factory = sqlite3.Row
            connection.executescript(
                "PRAGMA foreign_keys = ON; PRAGMA synchronous = FULL; PRAGMA mmap_size = 268435456"
            )
            self._local.connection = connection
        return self._local.connection

    def rows(self, query: str, *values: object) -> list[sqlite3.Row]:
        return self._connection.execute(query, values).fetchall()

    def row(self, query: str, *values: object) -> Any:
        """The first, or None."""
        return next(iter(self.rows(query, *values)), None)

    def insert(self, table: str, on_conflict: str = "ABORT", **columns: object) -> int | None:
        """The new row's number, or None if it was left out."""
        query = f"INSERT OR {on_conflict} INTO {table} ({', '.join(columns)}) VALUES ({', '.join('?' * len(columns))})"
        cursor = self._connection.execute(query, [*columns.values()])
        return cursor.lastrowid if cursor.rowcount else None

    def update(self, table: str, where: dict[str, object], **columns: object) -> None:
        changes, key = ", ".join(f"{name} = ?" for name in columns), " AND ".join(f"{name} = ?" for name in where)
        self.rows(f"UPDATE {table} SET {changes} WHERE {key}", *columns.values(), *where.values())

    @contextmanager
    def changing(self) -> Iterator[None]:
        """One transaction, which is on the disk when the block ends."""
        with self._writer:
            self._connection.execute("BEGIN IMMEDIATE")
            with self._connection:
                yield
            self.revision += 1
