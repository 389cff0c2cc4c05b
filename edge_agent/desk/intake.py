"""Messages into the history. Taking one twice changes nothing, as delivery is at least once."""

import hashlib
import json
import logging
import math
import time
from collections.abc import Callable, Iterable
from typing import NamedTuple

import msgspec

from edge_agent.delivery.outbox import MAX_EVENT_BYTES
from edge_agent.delivery.sensor import check_sensor_name
from edge_agent.desk.database import Database
from edge_agent.desk.messages import Alert, DeviceChange, Health, Status, checked, parsed
from edge_agent.errors import UserError
from edge_agent.events import Event
from edge_agent.text import printable
from edge_agent.views.html import epoch

log = logging.getLogger(__name__)

MAX_SENSORS = 10_000
MAX_INCIDENTS = 200_000
MAX_ALERTS_EACH = 100  # of one incident: its first and its latest
MAX_BYTES = 2 << 30
MAX_NOTICES = 100_000
MAX_ANSWERS = 2000
TRIM_EVERY = 1000  # messages
COMPLAIN_EVERY_S = 60


class Message(NamedTuple):
    topic: str
    payload: bytes
    is_retained: bool = False


class Intake:
    """`pass_on` is given the events that are new, before they count as stored."""

    def __init__(self, database: Database, pass_on: Callable[[list[Event]], None] = lambda _: None) -> None:
        self.unreadable = 0
        self._db, self._pass_on = database, pass_on
        self._until_trim, self._complained_at = 0, -math.inf

    def take(self, messages: Iterable[Message], now: float) -> None:
        with self._db.changing():
            news = []
            for message in messages:
                self._until_trim -= 1
                try:
                    if event := self._take(message, now):
                        news.append(event)
                except (ValueError, UserError) as error:
                    self._complain(message.topic, error)
            if self._until_trim <= 0:
                self._trim()
            self._pass_on(news)

    def _take(self, message: Message, now: float) -> Event | None:
        _, sensor, leaf = message.topic.split("/")
        check_sensor_name(sensor)
        if len(message.payload) > MAX_EVENT_BYTES:
            raise ValueError(f"it is over {MAX_EVENT_BYTES >> 10} KiB")
        if not message.payload:  # clearing its retained status retires a sensor
            if leaf == "status":
                self._db.rows("DELETE FROM sensors WHERE name = ?", sensor)
            return None
        if leaf == "availability":
            if message.payload not in (b"online", b"offline"):
                raise ValueError("it is neither online nor offline")
            self._note_sensor(sensor, is_online=message.payload == b"online")
            return None
        content = parsed(message.payload)
        if leaf == "status":
            self._take_status(sensor, checked(content, Status), message.is_retained, now)
            return None
        if leaf == "alerts":
            is_new = self._take_alert(sensor, checked(content, Alert))
        else:
            event = checked(content, Health) if leaf == "health" else checked(content, DeviceChange)
            is_new = self._take_notice(sensor, event, message.payload)
            content.pop("incident", None)  # or it would pass for an alert that nobody has checked
        # A broker's ACL vouches for the topic, and nobody for the payload.
        event_type = {"alerts": "alert", "health": "health", "devices": "device"}[leaf]
        return content | {"host": sensor, "event_type": event_type} if is_new else None

    def _note_sensor(self, name: str, **columns: object) -> None:
        if not self._db.row("SELECT 1 FROM sensors WHERE name = ?", name):
            if self._db.row("SELECT count(*) FROM sensors")[0] >= MAX_SENSORS:
                raise ValueError(f"the desk already follows {MAX_SENSORS:,} sensors")
            self._db.insert("sensors", name=name)
        if columns:
            self._db.update("sensors", {"name": name}, **columns)

    def _take_status(self, sensor: str, status: Status, is_retained: bool, now: float) -> None:
        self._note_sensor(
            sensor,
            heard=min(status.updated, now) if is_retained else now,
            state=printable(status.state),
            progress=status.progress,
            devices=status.devices,
            queued=status.mqtt.queued if status.mqtt else 0,
            mutes=status.mutes,
            refuses_commands=status.commands == "off",
            status=json.dumps(msgspec.to_builtins(status)),
        )

    def _take_alert(self, sensor: str, alert: Alert) -> bool:
        db, incident = self._db, alert.incident
        event = json.dumps(msgspec.to_builtins(alert))
        self._note_sensor(sensor)
        facts: dict[str, object] = {
            "sequence": incident.sequence,
            "is_open": incident.state != "close",
            "severity": min(alert.alert.severity, 3),
            "kind": printable(incident.kind),
            "subject": printable(incident.subject.address),
            "end": epoch(incident.end),
            "flows": incident.flows,
            "sentence": printable(alert.alert.signature),
        }
        facts["searched"] = f"{facts['sentence']} {facts['subject']} {sensor} {incident.id}".lower()
        known = db.row("SELECT number, sequence FROM incidents WHERE sensor = ? AND id = ?", sensor, incident.id)
        if known:
            number = known["number"]
        else:
            number = db.insert("incidents", "ABORT", sensor=sensor, id=incident.id, news=0, standing="todo", **facts)
        news = db.insert("alerts", "IGNORE", incident=number, sequence=incident.sequence, event=event)
        if known and incident.sequence < known["sequence"]:
            return news is not None
        if news and (incident.state != "close" or not known):  # it asks for attention, whatever was decided before
            facts |= {"news": news, "standing": "todo"}
        if incident.accepted:
            facts["standing"] = "accepted"
        db.update("incidents", {"number": number}, **facts)
        db.rows(
            "DELETE FROM alerts WHERE incident = ? AND sequence BETWEEN 1 AND ?",
            number,
            incident.sequence - MAX_ALERTS_EACH + 1,
        )
        return news is not None

    def _take_notice(self, sensor: str, event: Health | DeviceChange, payload: bytes) -> bool:
        self._note_sensor(sensor)
        if isinstance(event, Health):
            kind, words = event.health.kind, event.health.message
        else:
            device = event.device
            kind = f"device_{device.state}"
            words = ", ".join(filter(None, (device.name, device.address, device.mac, device.vendor))) or device.id
        number = self._db.insert(
            "notices",
            "IGNORE",
            digest=hashlib.blake2s(f"{sensor}/".encode() + payload, digest_size=16).digest(),
            sensor=sensor,
            time=epoch(event.timestamp),
            kind=printable(kind),
            words=printable(words),
        )
        return number is not None

    def _trim(self) -> None:
        """Incidents that were dealt with go first, and then those of whichever sensor has the most."""
        db, self._until_trim = self._db, TRIM_EVERY
        if self._is_too_large():
            db.rows("DELETE FROM answers")
        while (excess := self._excess()) > 0:
            oldest = (
                "DELETE FROM incidents WHERE number IN (SELECT number FROM incidents WHERE {} ORDER BY news LIMIT ?)"
            )
            if db.row("SELECT 1 FROM incidents WHERE standing IN ('accepted', 'muted', 'done')"):
                db.rows(oldest.format("standing IN ('accepted', 'muted', 'done')"), excess)
            else:
                sensor, count = db.row("SELECT sensor, count(*) FROM incidents GROUP BY 1 ORDER BY 2 DESC LIMIT 1")
                db.rows(oldest.format("sensor = ?"), sensor, min(excess, (count + 1) // 2))
        for table, most in (("notices", MAX_NOTICES), ("answers", MAX_ANSWERS)):
            db.rows(f"DELETE FROM {table} WHERE rowid <= (SELECT rowid FROM {table} ORDER BY 1 DESC LIMIT ?, 1)", most)

    def _is_too_large(self) -> bool:
        pages, free, size = (
            self._db.row(f"PRAGMA {name}")[0] for name in ("page_count", "freelist_count", "page_size")
        )
        return (pages - free) * size > MAX_BYTES

    def _excess(self) -> int:
        [count] = self._db.row("SELECT count(*) FROM incidents")
        return max(count - MAX_INCIDENTS, math.ceil(count / 100) * self._is_too_large())

    def _complain(self, topic: str, error: Exception) -> None:
        self.unreadable += 1
        if time.monotonic() - self._complained_at >= COMPLAIN_EVERY_S:
            self._complained_at = time.monotonic()
            log.warning("Left out a message on %s (%d so far): %s", topic[:100], self.unreadable, str(error)[:200])
