"""The outbox's copy on disk: an SQLite file, read in a way that steps over damage."""

import sqlite3
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from edge_agent.files import private_file, private_folder

FORMAT_VERSION = 1
_MAX_UNREADABLE_ROWS = 20_000  # when to stop stepping over a damaged stretch
# A damaged header can mark a file read-only, and a damaged schema shows as missing tables and columns.
_SIGNS_OF_DAMAGE = ("no such", "no column", "values were", "exists", "file format", "decode", "readonly")
_SCHEMA = f"""
BEGIN;
CREATE TABLE events (row INTEGER PRIMARY KEY, topic TEXT NOT NULL, payload BLOB NOT NULL, crc INTEGER NOT NULL);
CREATE TABLE counts (queued INTEGER NOT NULL, dropped INTEGER NOT NULL, announced INTEGER NOT NULL);
INSERT INTO counts VALUES (0, 0, 0);
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""


@dataclass(eq=False)
class Entry:
    topic: str  # the last level only, so that the queue outlives a change of sensor name
    payload: bytes
    position: int = 0
    row: int | None = None  # None until it is on disk


class Counts(NamedTuple):
    queued: int  # tells of rows that vanished without an error
    dropped: int
    announced: int


def is_damage(error: Exception) -> bool:
    """Whether the file's content is at fault, as opposed to the disk being full, read-only or failing."""
    if isinstance(error, sqlite3.OperationalError):
        return any(words in str(error) for words in _SIGNS_OF_DAMAGE)
    return isinstance(error, sqlite3.DatabaseError | ValueError)


def set_aside(path: Path) -> None:
    """Keeps one unreadable file for inspection and frees its name."""
    for suffix in ("-wal", ""):
        source, target = Path(f"{path}{suffix}"), Path(f"{path}.damaged{suffix}")
        target.unlink(missing_ok=True)
        if source.exists():
            source.replace(target)


class OutboxFile:
    def __init__(self, path: Path) -> None:
        private_folder(path.parent)
        private_file(path)
        self._db = sqlite3.connect(path, timeout=0, check_same_thread=False)

    def prepare(self) -> None:
        # An exclusive lock spares the shared-memory file, which a full disk could not hold.
        # A writable schema makes SQLite read a file that was cut short.
        self._db.executescript(
            "PRAGMA locking_mode = EXCLUSIVE; PRAGMA writable_schema = ON; PRAGMA journal_mode = WAL;"
            "PRAGMA synchronous = FULL; PRAGMA wal_autocheckpoint = 256; PRAGMA journal_size_limit = 1048576;"
        )
        (version,) = self._db.execute("PRAGMA user_version").fetchone()
        if version == 0:
            self._db.executescript(_SCHEMA)
        elif version != FORMAT_VERSION:
            raise ValueError(f"it has format {version}, and this agent reads format {FORMAT_VERSION}")

    def read_entries(self) -> tuple[list[Entry], bool]:
        """The entries that can be read, oldest first, and whether those are all."""
        entries, last, unreadable = [], 0, 0
        while unreadable < _MAX_UNREADABLE_ROWS:
            try:
                for row, topic, payload, crc in self._db.execute("SELECT * FROM events WHERE row > ?", (last,)):
                    last = max(last, row)
                    if isinstance(payload, bytes) and crc == _checksum(topic, payload):
                        entries.append(Entry(topic, payload, row=row))
                    else:
                        unreadable += 1
                break
            except sqlite3.Error as error:
                if not is_damage(error):
                    raise
                last, unreadable = last + 1, unreadable + 1
        return entries, not unreadable

    def read_counts(self) -> Counts | None:
        """None if they are damaged."""
        try:
            row = self._db.execute("SELECT total(queued), total(dropped), total(announced) FROM counts").fetchone()
        except sqlite3.Error as error:
            if not is_damage(error):
                raise
            return None
        return Counts(*map(int, row))

    def write(self, added: list[Entry], removed_rows: Iterable[int], counts: Counts) -> None:
        """One transaction, synced to the disk."""
        insert = "INSERT INTO events VALUES (NULL, ?, ?, ?)"
        with self._db as db:
            db.executemany("DELETE FROM events WHERE row = ?", ((row,) for row in removed_rows))
            rows = [db.execute(insert, (e.topic, e.payload, _checksum(e.topic, e.payload))).lastrowid for e in added]
            db.execute("UPDATE counts SET queued = ?, dropped = ?, announced = ?", counts)
        for entry, row in zip(added, rows, strict=True):
            entry.row = row

    def close(self) -> None:
        self._db.close()


def _checksum(topic: str, payload: bytes) -> int:
    return zlib.crc32(f"{topic}/".encode() + payload)
