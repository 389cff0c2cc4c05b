"""The database's tables and its numbered migrations. SQLite doesn't notice a flipped bit, so each value is sealed."""

import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from edge_agent.errors import UserError
from edge_agent.files import private_file

FIRST_VERSION = 2  # format 1 was a folder of .npz files
MIGRATIONS = (
    (
        "CREATE TABLE parts (generation TEXT, name TEXT, content BLOB, PRIMARY KEY (generation, name))",
        "CREATE TABLE incidents (id TEXT PRIMARY KEY, content BLOB)",
        "CREATE TABLE decisions (number INTEGER PRIMARY KEY, content BLOB)",
        "CREATE TABLE unsent (number INTEGER PRIMARY KEY, content BLOB)",
    ),
)
VERSION = FIRST_VERSION + len(MIGRATIONS) - 1
_TWICE = 0x10001  # the version is stored in both halves of a number, so that damage can't pass for a newer release
_BUSY_SECONDS = 10.0

DAMAGE = (sqlite3.Error, zlib.error, ValueError, KeyError, TypeError, MemoryError)


def seal(content: bytes) -> bytes:
    """Compressed, and with a checksum that `unseal` insists on."""
    return zlib.compress(content, 1)


def unseal(sealed: bytes) -> bytes:
    return zlib.decompress(sealed)


@contextmanager
def reading(path: Path) -> Iterator[sqlite3.Connection]:
    """One consistent view. Writes nothing, unless a writer was killed midway and this user may undo its change."""
    with closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=rw", timeout=_BUSY_SECONDS, uri=True)) as connection:
        connection.execute("BEGIN")
        if _version(connection, path) < FIRST_VERSION:
            raise FileNotFoundError(path)  # made, but never written
        yield connection


@contextmanager
def writing(path: Path) -> Iterator[sqlite3.Connection]:
    """One transaction."""
    private_file(path)
    with closing(sqlite3.connect(path, timeout=_BUSY_SECONDS)) as connection, connection:
        connection.execute("BEGIN IMMEDIATE")
        if (version := _version(connection, path)) < VERSION:
            for statements in MIGRATIONS[max(version + 1 - FIRST_VERSION, 0) :]:
                for statement in statements:
                    connection.execute(statement)
            connection.execute(f"PRAGMA user_version = {VERSION * _TWICE}")
        yield connection


def _version(connection: sqlite3.Connection, path: Path) -> int:
    version, remainder = divmod(connection.execute("PRAGMA user_version").fetchone()[0], _TWICE)
    if remainder or version < 0:
        raise sqlite3.DatabaseError("its version is unreadable")
    if version > VERSION:
        raise UserError(f"{path} is from a newer release; upgrade cda-adn")
    return version
