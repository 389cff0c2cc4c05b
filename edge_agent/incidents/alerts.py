"""Incidents and the agent's own health as Suricata EVE events."""

from dataclasses import dataclass

from edge_agent.events import Event, envelope, eve_time, health_event
from edge_agent.features.services import CONTROL_PORTS
from edge_agent.incidents.incident import MOST_COUNTED, Incident, Message
from edge_agent.incidents.kinds import DISTRIBUTED_FLOOD, INTERNET_PROBES, NEW_DEVICE, SCANS

_MOST_LISTED = 8
_OUTLANDISH = 5.0  # a single flow's score


@dataclass(frozen=True)
class Origin:
    sensor: str
    interface: str | None = None

    def health(self, time: float, kind: str, message: str) -> Event:
        return health_event(time, self.sensor, self.interface, kind, message)

    def alert(self, incident: Incident, message: Message, now: float) -> Event:
        account, kind = incident.account, incident.kind
        is_crowd = kind.family == "crowd" and len(incident.hosts) > 1
        subject = {"role": "victim", "address": account.flow["dest_ip"]}
        reasons = _extent(incident)
        reasons += [each for each in account.reasons if not reasons or each["feature"] != reasons[0]["feature"]]
        reasons += _other_behaviours(incident)
        sentence = reasons[0]["text"] if is_crowd else f"{account.name} {reasons[0]['text']}"
        if message == "update" and incident.returned_at is not None:
            sentence += f" (reported since {eve_time(incident.start)[:10]})"
        if incident.state == "accepted" and incident.alert:  # what was accepted is what the operator had read
            sentence, reasons = incident.alert["alert"]["signature"], incident.alert["incident"]["reasons"]
        techniques = [*dict.fromkeys((*account.techniques, *kind.techniques))]
        return {
            **envelope("alert", now, self.sensor, self.interface),
            **account.flow,
            "alert": {
                "action": "allowed",
                "gid": 1,
                "signature_id": kind.signature_id,
                "rev": 1,
                "severity": _severity(incident),
                "category": "Anomalous traffic",
                "signature": sentence,
                **({"metadata": {"mitre_technique_id": techniques}} if techniques else {}),
            },
            "incident": {
                "id": incident.name,
                "sequence": incident.sequence,
                "state": message,
                "kind": kind.name,
                **_figures(incident),
                "threshold": round(incident.threshold, 2),
                "subject": subject
                if is_crowd or kind is DISTRIBUTED_FLOOD
                else {"role": "source", "address": account.subject},
                "reasons": reasons,
                **({"accepted": incident.verdict} if incident.verdict else {}),
            },
        }


def current(incident: Incident) -> Event:
    """Its latest alert, with what it has grown to since, and the verdict on it."""
    assert incident.alert
    state = {"state": "close", "accepted": incident.verdict} if incident.state == "accepted" else {}
    return incident.alert | {"incident": incident.alert["incident"] | _figures(incident) | state}


def _figures(incident: Incident) -> Event:
    """What goes on growing between alerts."""
    times = {"start": eve_time(incident.start), "end": eve_time(incident.end)}
    return times | {"flows": incident.flows, "score": round(incident.peak, 2)}


def _severity(incident: Incident) -> int:
    """Reaching a shell or a controller makes it worse, the more so for an unknown host; so does sheer strangeness."""
    is_control = incident.is_control or (incident.kind in SCANS and not incident.ports.isdisjoint(CONTROL_PORTS))
    if incident.kind is INTERNET_PROBES:
        return incident.kind.severity
    worse = is_control * (1 + (incident.kind is NEW_DEVICE)) + (incident.account_weight[2] > _OUTLANDISH)
    return max(incident.kind.severity - worse, 1)


def _reason(feature: str, observed: int, text: str) -> Event:
    return {"feature": feature, "observed": observed, "expected": 0, "text": text}


def _counted(members: set[int], noun: str) -> str:
    count = len(members)
    return f"over {MOST_COUNTED:,} {noun}s" if count >= MOST_COUNTED else f"{count:,} {noun}{'s' * (count != 1)}"


def _ports(ports: set[int]) -> str:
    """Shells and industrial protocols first."""
    listed = sorted(ports, key=lambda port: (port not in CONTROL_PORTS, port))[:_MOST_LISTED]
    return ", ".join(map(str, listed)) + (", ..." if len(ports) > len(listed) else "")


def _extent(incident: Incident) -> list[Event]:
    """A scan or a crowd is told by what it has really covered, not by any one of its flows."""
    account, hosts, ports = incident.account, incident.hosts, incident.ports
    span = f"in {span_text(incident.end - incident.start)}"
    if incident.kind is DISTRIBUTED_FLOOD and len(hosts) > 1:
        text = f"{_counted(hosts, 'source')}, which may be forged, opened {incident.flows:,} flows to {account.peer}"
        return [_reason("sources", len(hosts), f"{text} on {account.service} {span}")]
    if incident.kind is INTERNET_PROBES and len(hosts) > 1:
        text = f"{_counted(hosts, 'host')} on the Internet probed the site {span}, as on {account.peer}"
        return [_reason("sources", len(hosts), text + f"; ports {_ports(ports)}" * bool(ports))]
    if incident.kind not in SCANS or incident.account_weight[1] < SCANS[0].rank:
        return []
    where = account.peer if len(hosts) == 1 else _counted(hosts, "host")
    if len(ports) > 1:
        return [
            _reason(
                "ports_contacted", len(ports), f"tried {_counted(ports, 'port')} on {where} {span}: {_ports(ports)}"
            )
        ]
    return (
        [_reason("hosts_contacted", len(hosts), f"tried {where} on {account.service} {span}")] if len(hosts) > 1 else []
    )


def _other_behaviours(incident: Incident) -> list[Event]:
    """What else no alert has named yet."""
    untold = [each.words for each in incident.behaviours.values() if each.told_size is None]
    others = [words for words in untold if words != incident.account.behaviour]
    if not others or incident.kind in SCANS or incident.kind.family == "crowd":
        return []
    more = f", and {len(others) - _MOST_LISTED:,} more" * (len(others) > _MOST_LISTED)
    return [_reason("behaviours", len(others), f"also: {'; '.join(others[:_MOST_LISTED])}{more}")]


def span_text(seconds: float) -> str:
    for unit, size in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{max(seconds, 1):.0f} s"
