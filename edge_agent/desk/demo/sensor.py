"""One made-up sensor, which speaks and answers as a real one does."""

import base64
import io
import secrets
import time
from collections.abc import Iterator
from typing import Any

from edge_agent.control import verbs
from edge_agent.desk.demo.cast import CONDITIONS, DEVICES, HABITS, Habit, Plot
from edge_agent.errors import UserError
from edge_agent.events import Event, envelope, eve_time
from edge_agent.incidents.kinds import KIND_NAMED
from edge_agent.views.html import epoch

_IDS = {name: f"{device.number:016x}" for name, device in DEVICES.items()}


class MadeUpSensor:
    def __init__(self, name: str, number: int, started: float) -> None:
        self.name, self.condition = name, CONDITIONS.get(name, "watching")
        self.unsent: list[Event] = []
        self._number, self._started = number, started
        self._incidents: dict[str, tuple[Plot, Event]] = {}  # with the latest alert
        self._mutes: list[Event] = []

    def status(self, now: float) -> Event:
        flows = int((now - self._started) * (3 + self._number % 7))
        return {
            "state": "watching" if self.condition == "offline" else self.condition,
            "progress": 0.6 if self.condition == "learning" else 1.0,
            **{"version": "demo", "interface": "eth0", "backend": "cpu", "model": "made-up", "threshold": 1.1},
            "mutes": sum(epoch(mute["end"]) > now for mute in self._mutes),
            "devices": len(DEVICES),
            "habits": len(HABITS),
            "open_incidents": sum(alert["incident"]["state"] != "close" for _, alert in self._incidents.values()),
            "updated": now,
            "counters": {"packets": 14 * flows, "flows": flows, "alerts": len(self._incidents), "kernel_drops": 0},
            "mqtt": {"queued": 0, "dropped": 0},
        }

    def begin(self, plot: Plot, now: float) -> str:
        habit, id = plot.habit, secrets.token_hex(8)
        words = plot.words.format(peer=self._called(habit.peer))
        kind = KIND_NAMED[plot.kind]
        alert = envelope("alert", now, self.name, "eth0") | {
            **{"src_ip": self._address(habit.source), "src_port": 49152 + self._number, "proto": habit.proto},
            **{"dest_ip": self._address(habit.peer), "dest_port": habit.port},
            "alert": {
                **{"action": "allowed", "gid": 1, "rev": 1, "category": "Anomalous traffic"},
                **{"signature_id": kind.signature_id, "severity": plot.severity},
                "signature": f"{self._called(habit.source)} {words}",
                "metadata": {"mitre_technique_id": kind.techniques},
            },
            "incident": {
                **{"id": id, "sequence": 0, "state": "open", "kind": plot.kind, "flows": habit.flows},
                **{"start": eve_time(now - 12), "end": eve_time(now), "score": 9.4 / plot.severity, "threshold": 1.1},
                "subject": {"role": "source", "address": self._address(habit.source)},
                "reasons": [
                    {"feature": plot.feature, "observed": plot.observed, "expected": plot.expected, "text": words}
                ],
            },
        }
        self._incidents[id] = plot, alert
        self.unsent.append(alert)
        return id

    def close(self, id: str, now: float, **more: object) -> None:
        plot, alert = self._incident(id)
        incident = alert["incident"] | {"sequence": alert["incident"]["sequence"] + 1, "state": "close", **more}
        self._incidents[id] = plot, alert | {"timestamp": eve_time(now), "incident": incident}
        self.unsent.append(self._incidents[id][1])

    def perform(self, verb: verbs.AnyVerb, operator: str) -> Any:
        now = time.time()
        match verb:
            case verbs.Incidents(str(id)):
                plot, alert = self._incident(id)
                return [alert | {"incident": alert["incident"] | {"behaviours": [self._behaviour(plot)]}}]
            case verbs.Devices():
                return [self.device(name, now) for name in DEVICES]
            case verbs.Habits(wanted):
                for name in DEVICES:
                    if wanted in (_IDS[name], self._address(name)):
                        return {"device": self.device(name, now), "habits": self._habits_of(name)}
            case verbs.History(address, float(around)):
                return {"rows": [*self._minutes_of(address, around, now)]}
            case verbs.Links():
                return [
                    {"source": _IDS[habit.source], "peer": _IDS.get(habit.peer, "outside"), "flows": habit.flows}
                    | {"services": [_service(habit)], "standing": standing}
                    for habit, standing, _ in self._habits()
                ]
            case verbs.Evidence(id):
                return {"pcap": base64.b64encode(_pcap(self._incident(id)[1])).decode()}
            case verbs.Accept(id):
                self.close(id, now, accepted={"by": operator, "at": eve_time(now)})
                return {"allowed": [self._behaviour(self._incident(id)[0])]}
            case verbs.Mutes():
                return [mute for mute in self._mutes if epoch(mute["end"]) > now]
            case verbs.Mute(rule, seconds, reason):
                mute = {"number": len(self._mutes), "operator": operator, "rule": rule, "reason": reason}
                return self._mutes.append(mute | {"start": eve_time(now), "end": eve_time(now + seconds)})
            case verbs.Unmute(number):
                for mute in self._mutes:
                    mute["end"] = eve_time(now) if str(mute["number"]) == number else mute["end"]
                return None
        raise UserError("a made-up sensor doesn't know that")

    def device(self, name: str, now: float) -> Event:
        device, habits = DEVICES[name], [habit for habit, _, _ in self._habits()]
        return {
            **{"id": _IDS[name], "name": name, "vendor": device.vendor, "role": device.role},
            **{"address": self._address(name), "mac": f"02:00:00:00:{self._number:02x}:{device.number:02x}"},
            **{"first_seen": eve_time(self._started), "last_seen": eve_time(now)},
            "flows": sum(habit.flows for habit in habits if habit.source == name),
            "services": [*dict.fromkeys(_service(habit) for habit in habits if habit.source == name)],
            "offers": [*dict.fromkeys(_service(habit) for habit in habits if habit.peer == name)],
        }

    def _habits(self) -> list[tuple[Habit, str, str]]:
        """Each with its standing and its incident."""
        incidents = self._incidents.items()
        reported = [
            (plot.habit, "accepted" if "accepted" in alert["incident"] else "reported", id)
            for id, (plot, alert) in incidents
        ]
        return reported + [(habit, "new" if habit.flows < 30 else "normal", "") for habit in HABITS]

    def _habits_of(self, name: str) -> list[Event]:
        return [
            {
                "direction": "out" if habit.source == name else "in",
                "peer": self._called(habit.peer if habit.source == name else habit.source),
                **{"service": _service(habit), "operation": habit.operation, "flows": habit.flows},
                **{"idle_seconds": 86_400 // habit.flows, "standing": standing, "incident": id},
            }
            for habit, standing, id in self._habits()
            if name in (habit.source, habit.peer)
        ]

    def _minutes_of(self, address: str, around: float, now: float) -> Iterator[Event]:
        for habit, _, id in self._habits():
            ends = {"src_ip": self._address(habit.source), "dest_ip": self._address(habit.peer)}
            start = epoch(self._incidents[id][1]["incident"]["start"]) if id else 0
            for then in range(int(around) - 899, int(min(around + 900, now)), 60):
                usual = habit.flows * then // 86_400 - habit.flows * (then - 60) // 86_400
                flows = habit.flows * (0 <= then - start < 60) if id else usual
                if flows and address in ends.values():
                    counts = {"flows": flows, "bytes": 420 * flows}
                    yield {"time": eve_time(then), **ends, "service": _service(habit), **counts, "incident": id}

    def _incident(self, id: str) -> tuple[Plot, Event]:
        if id not in self._incidents:
            raise UserError(f"there is no incident {id}")
        return self._incidents[id]

    def _behaviour(self, plot: Plot) -> str:
        habit = plot.habit
        what = "probing its ports" if plot.kind == "port_scan" else habit.operation or _service(habit)
        return f"{self._called(habit.source)} to {self._called(habit.peer)}: {what}"

    def _address(self, name: str) -> str:
        return f"10.{self._number}.0.{DEVICES[name].number}" if name in DEVICES else name

    def _called(self, name: str) -> str:
        return f"{name} ({self._address(name)})" if name in DEVICES else name


def _service(habit: Habit) -> str:
    return f"{habit.proto} port {habit.port}"


def _pcap(alert: Event) -> bytes:
    from scapy.layers.inet import IP, TCP, UDP
    from scapy.utils import PcapWriter

    file = io.BytesIO()
    writer = PcapWriter(file)
    for number in range(min(alert["incident"]["flows"], 50)):
        transport = (TCP if alert["proto"] == "TCP" else UDP)(
            sport=alert["src_port"] + number, dport=alert["dest_port"]
        )
        packet = IP(src=alert["src_ip"], dst=alert["dest_ip"]) / transport
        packet.time = epoch(alert["incident"]["start"]) + number / 10
        writer.write(packet)
    return file.getvalue()
