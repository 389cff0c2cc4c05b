"""How each sensor is doing, the worst first."""

import sqlite3
from dataclasses import dataclass

from edge_agent.desk.database import Database

OVERDUE_S = 200  # a status comes each minute
CONDITIONS = ("offline", "blind", "overdue", "learning", "watching")
TROUBLES = CONDITIONS[:3]


@dataclass(frozen=True)
class Sensor:
    name: str
    condition: str
    progress: float | None = None
    heard: float | None = None
    devices: int | None = None
    queued: int | None = None
    mutes: int | None = None
    refuses_commands: bool = False
    todo: int = 0  # incidents
    severity: int | None = None  # of the worst of them


def sensors(db: Database, now: float, name: str | None = None) -> list[Sensor]:
    rows = db.rows(
        f"""SELECT name, is_online, heard, state, progress, devices, queued, mutes, refuses_commands,
            (SELECT count(*) FROM incidents WHERE standing = 'todo' AND sensor = name) AS todo,
            (SELECT min(severity) FROM incidents WHERE standing = 'todo' AND sensor = name) AS severity
        FROM sensors WHERE {"name = ?" if name else "? IS NULL"}""",
        name,
    )
    facts = ("progress", "heard", "devices", "queued", "mutes", "refuses_commands", "todo", "severity")
    found = [Sensor(row["name"], _condition(row, now), *(row[fact] for fact in facts)) for row in rows]
    return sorted(found, key=lambda each: (each.condition not in TROUBLES, each.severity or 4, -each.todo, each.name))


def reachable(db: Database, now: float) -> list[str]:
    """Those that would answer a question."""
    rows = db.rows("SELECT name, is_online, heard, state FROM sensors WHERE NOT refuses_commands")
    return [row["name"] for row in rows if _condition(row, now) not in ("offline", "overdue")]


def _condition(row: sqlite3.Row, now: float) -> str:
    if row["is_online"] == 0 or row["state"] == "stopped":
        return "offline"
    if row["heard"] is None or now - row["heard"] > OVERDUE_S:  # one that died while the broker was down stays online
        return "overdue"
    return row["state"] if row["state"] in CONDITIONS else "learning"
