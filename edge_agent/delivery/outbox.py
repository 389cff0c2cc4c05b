"""The bounded queue of events that the broker has not yet acknowledged.

Memory holds the whole queue and the file is its copy, so a full disk or a damaged file stops nothing: the copy is
made good when it can be. Additions reach the disk at once. Removals wait for the next write, since losing
one only repeats an event.
"""

import itertools
import logging
import math
import sqlite3
import threading
import time
from collections import defaultdict, deque
from collections.abc import Iterable, Mapping
from pathlib import Path

from edge_agent.delivery.outbox_file import Counts, Entry, OutboxFile, is_damage, set_aside
from edge_agent.errors import UserError

log = logging.getLogger(__name__)

MAX_EVENTS = 10_000
MAX_BYTES = 16 * 2**20
MAX_EVENT_BYTES = 128 * 2**10
WRITE_INTERVAL_S = 5
_FILE_ERRORS = (sqlite3.Error, OSError, ValueError)


class Outbox:
    """Safe to use from several threads. With no path, it lives in memory only."""

    def __init__(self, path: Path | None, max_events: int = MAX_EVENTS) -> None:
        self.dropped = 0
        self.announced = 0  # how many of the dropped the broker has been told of
        self.error = ""  # why the queue is not on disk
        self.notices: deque[tuple[str, str]] = deque(maxlen=16)  # kind and message, for health events
        self._path, self._max_events = path, max_events
        self._lock = threading.RLock()
        self._queues: defaultdict[str, deque[Entry]] = defaultdict(deque)
        self._positions = itertools.count()
        self._bytes = 0
        self._file: OutboxFile | None = None
        self._loaded = False
        self._unsaved: dict[Entry, None] = {}  # an ordered set
        self._removed_rows: list[int] = []
        self._changed = False
        self._last_write = 0.0
        self._save(starting=True)

    def __len__(self) -> int:
        with self._lock:
            return sum(map(len, self._queues.values()))

    def put(self, events: Iterable[tuple[str, bytes]]) -> None:
        """Adds (topic, payload) pairs. They are on disk on return, unless `error` is set."""
        with self._lock:
            for topic, payload in events:
                if len(payload) > MAX_EVENT_BYTES:
                    self._count_drop(f"An event of {len(payload)} bytes is over the size limit and was dropped.")
                else:
                    self._append(Entry(topic, payload))
            self._save()

    def oldest(self, room: Mapping[str, float] | None = None) -> Entry | None:
        """Of those no larger than their topic's `room`. Device events, which come in crowds, wait for the others."""
        with self._lock:
            heads: list[Entry] = []
            for topic, queue in self._queues.items():
                if (most := (room or {}).get(topic, math.inf)) >= 0:
                    heads += itertools.islice((entry for entry in queue if len(entry.payload) <= most), 1)
            return min(heads, key=lambda entry: (entry.topic == "devices", entry.position), default=None)

    def remove(self, entry: Entry) -> None:
        """Removes what `oldest` returned, unless overflow has done so meanwhile."""
        with self._lock:
            queue = self._queues[entry.topic]
            if entry in queue:
                queue.remove(entry)
                self._bytes -= len(entry.payload)
                self._unsaved.pop(entry, None)
                if entry.row is not None:
                    self._removed_rows.append(entry.row)
                self._changed = True

    def mark_announced(self, dropped: int) -> None:
        with self._lock:
            self.announced, self._changed = dropped, True

    def save_if_due(self) -> None:
        with self._lock:
            if (self._changed or self.error) and time.monotonic() - self._last_write >= WRITE_INTERVAL_S:
                self._save()

    def close(self) -> None:
        with self._lock:
            self._save()
            if self._unsaved:
                log.warning("%d events were neither delivered over MQTT nor stored.", len(self._unsaved))
            self._close_file()
            self._path = None

    def _append(self, entry: Entry) -> None:
        entry.position = next(self._positions)
        self._queues[entry.topic].append(entry)
        self._bytes += len(entry.payload)
        if entry.row is None:
            self._unsaved[entry] = None
            self._changed = True
        while len(self) > self._max_events or self._bytes > MAX_BYTES:
            self.remove((self._queues["devices"] or self._queues["health"] or self._queues["alerts"])[0])
            self._count_drop("The MQTT queue is full. Dropping the oldest events: devices, then health, then alerts.")

    def _count_drop(self, message: str) -> None:
        if self.dropped == self.announced:
            log.error(message)
        self.dropped += 1
        self._changed = True

    def _save(self, *, starting: bool = False) -> None:
        if self._path is None:
            return
        self._last_write = time.monotonic()
        try:
            try:
                self._write(self._path)
            except _FILE_ERRORS as error:
                if not is_damage(error):
                    raise
                self._start_new_file(self._path, error)
                self._write(self._path)
        except _FILE_ERRORS as error:
            if not self._loaded:
                self._close_file()
            if starting and str(error) == "database is locked":
                raise UserError(f"Another agent is using {self._path}. Give each its own state folder.") from None
            message = f"Cannot store the MQTT queue ({error}). Events wait in memory; free or repair the disk."
            if not self.error:
                self._notice("queue_not_stored", message)
            self.error = message
        else:
            if self.error:
                log.info("The MQTT queue is on disk again.")
            self.error = ""

    def _write(self, path: Path) -> None:
        if self._file and not path.exists():
            raise ValueError("it was deleted")
        if self._file is None:
            self._loaded = False
            self._file = OutboxFile(path)
            self._file.prepare()
            self._load(self._file)
        if self._changed:
            self._file.write(list(self._unsaved), self._removed_rows, Counts(len(self), self.dropped, self.announced))
            self._unsaved, self._removed_rows, self._changed = {}, [], False

    def _load(self, file: OutboxFile) -> None:
        """Puts the file's entries ahead of any that came while it could not be opened."""
        stored, complete = file.read_entries()
        if counts := file.read_counts():
            self.dropped += counts.dropped
            self.announced += counts.announced
        self._refill(stored + self._entries())
        self._loaded = True
        if not (complete and counts and counts.queued == len(stored)):
            raise ValueError("parts of it cannot be read")

    def _start_new_file(self, path: Path, cause: Exception) -> None:
        set_aside(path)  # first: should this fail, the file stays open and is not loaded twice
        self._close_file()
        entries = self._entries()
        for entry in entries:
            entry.row = None
        self._removed_rows = []
        self._refill(entries)
        self._notice(
            "queue_damaged",
            f"The MQTT queue file is unusable ({cause}) and was set aside as {path.name}.damaged. "
            f"{len(entries)} events were kept; any others in it are lost.",
        )

    def _entries(self) -> list[Entry]:
        return sorted(itertools.chain(*self._queues.values()), key=lambda entry: entry.position)

    def _refill(self, entries: list[Entry]) -> None:
        self._queues.clear()
        self._bytes, self._unsaved = 0, {}
        for entry in entries:
            self._append(entry)

    def _close_file(self) -> None:
        if self._file:
            self._file.close()
        self._file = None

    def _notice(self, kind: str, message: str) -> None:
        log.error(message)
        self.notices.append((kind, message))
