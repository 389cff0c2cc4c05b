"""The one queue of incidents, narrowed by a filter."""

import sqlite3
from collections.abc import Mapping
from dataclasses import dataclass, fields

from edge_agent.desk.database import Database

PAGE_SIZE = 50
STANDINGS = {"todo": "To do", "done": "Done", "accepted": "Accepted", "muted": "Muted"}
ORDERS = {"newest": "news DESC", "worst": "severity, news DESC"}


@dataclass(frozen=True)
class Filter:
    show: str = "todo"  # a standing, or all
    sensor: str = ""
    kind: str = ""
    severity: str = ""  # the least
    text: str = ""
    order: str = "newest"

    @classmethod
    def of(cls, arguments: Mapping[str, str]) -> Filter:
        choices = {"show": [*STANDINGS, "all"], "order": [*ORDERS], "severity": ["1", "2"]}
        given = {field.name: arguments.get(field.name, "").strip()[:200] for field in fields(cls)}
        return cls(**{key: value for key, value in given.items() if value and value in choices.get(key, [value])})

    @property
    def arguments(self) -> dict[str, str]:
        """For a link."""
        return {
            each.name: getattr(self, each.name) for each in fields(self) if getattr(self, each.name) != each.default
        }

    @property
    def is_narrowed(self) -> bool:
        return any((self.sensor, self.kind, self.severity, self.text))

    def source(self, with_standing: bool = True) -> tuple[str, list[str]]:
        tests = {
            "standing = ?": self.show if with_standing and self.show != "all" else "",
            "sensor = ?": self.sensor,
            "kind = ?": self.kind,
            "severity <= ?": self.severity,
            "instr(searched, ?)": self.text.lower(),
        }
        used = {test: value for test, value in tests.items() if value}
        return f"FROM incidents WHERE {' AND '.join(used) or 'TRUE'}", [*used.values()]


def listed(db: Database, chosen: Filter, page: int = 1, size: int = PAGE_SIZE) -> list[sqlite3.Row]:
    source, values = chosen.source()
    order = ORDERS[chosen.order]
    numbers = f"SELECT number {source} ORDER BY {order} LIMIT ? OFFSET ?"
    return db.rows(
        f"SELECT * FROM incidents WHERE number IN ({numbers}) ORDER BY {order}", *values, size, (page - 1) * size
    )


def counts(db: Database, chosen: Filter) -> dict[str, int]:
    """How many of each standing the rest of the filter leaves."""
    source, values = chosen.source(with_standing=False)
    found = dict(map(tuple, db.rows(f"SELECT standing, count(*) {source} GROUP BY 1", *values)))
    return {standing: found.get(standing, 0) for standing in STANDINGS} | {"all": sum(found.values())}


def to_do(db: Database) -> int:
    return db.row("SELECT count(*) FROM incidents WHERE standing = 'todo'")[0]
