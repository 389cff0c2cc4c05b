"""Incidents and the agent's own health as Suricata EVE events."""

from dataclasses import dataclass

import numpy as np

from edge_agent.events import Event, envelope, eve_time, health_event
from edge_agent.features.baseline import Baseline
from edge_agent.features.catalog import MEASURE_NAMES, MEASURES, NOVELTIES
from edge_agent.features.services import service_text
from edge_agent.flows.community_id import community_id
from edge_agent.flows.record import PROTOCOL_NAMES, SCTP, TCP, UDP, address_text, mac_text
from edge_agent.incidents.bursts import ANYONE
from edge_agent.incidents.tracker import Case, Change

FIRST_SIGNATURE_ID = 9000001
_SIGNATURES = {name: number for number, name in enumerate((*MEASURE_NAMES, *NOVELTIES))}
_MOST_REASONS = 4
# These name the kind of attack, so they lead even where sheer volume is the larger error.
_TELLING = {"address_claims": 8.0, "hosts_contacted": 3.0, "ports_contacted": 3.0, "sources": 1.5, "new_peer": 1.3}


def incident_name(case_id: int) -> str:
    return f"{case_id:016x}"


@dataclass(frozen=True)
class Origin:
    sensor: str
    interface: str | None = None

    def health(self, time: float, kind: str, message: str) -> Event:
        return health_event(time, self.sensor, self.interface, kind, message)

    def alert(self, change: Change, threshold: float, baseline: Baseline) -> Event:
        case = change.case
        assert case.example is not None
        flow, reasons = case.example[0]["flow"], _reasons(case, baseline)
        source, peer = _ends(flow)
        sentence = f"{source} {reasons[0]['text']}"
        if case.has_many_sources:
            service = service_text(int(case.example["service"][0]))
            sentence = f"Many or forged sources opened {case.flows:,} unusual flows to {peer} on {service}"
            sentence += ", or to other hosts" if case.key == ANYONE else ""
        optional: Event = {"community_id": community_id(flow)}
        if flow["src_mac"] and flow["dest_mac"]:
            optional["ether"] = {"src_mac": mac_text(flow["src_mac"]), "dest_mac": mac_text(flow["dest_mac"])}
        has_ports = flow["proto"] in (TCP, UDP, SCTP)
        return {
            **envelope("alert", change.time, self.sensor, self.interface),
            "src_ip": source,
            "dest_ip": peer,
            **({"src_port": int(flow["src_port"]), "dest_port": int(flow["dest_port"])} if has_ports else {}),
            "proto": PROTOCOL_NAMES[flow["proto"]],
            **{key: value for key, value in optional.items() if value},
            "alert": {
                "action": "allowed",
                "gid": 1,
                "signature_id": FIRST_SIGNATURE_ID + _SIGNATURES.get(reasons[0]["feature"], 999),
                "rev": 1,
                "severity": 1 if case.peak > 6 * threshold else 2 if case.peak > 2 * threshold else 3,
                "category": "Anomalous traffic",
                "signature": sentence,
            },
            "incident": {
                "id": incident_name(case.id),
                "sequence": case.sequence,
                "state": change.state,
                "start": eve_time(case.start),
                "end": eve_time(case.end),
                "flows": case.flows,
                "score": round(case.peak, 2),
                "threshold": round(threshold, 2),
                "subject": {"role": "victim", "address": peer}
                if case.has_many_sources
                else {"role": "source", "address": source},
                "reasons": reasons,
            },
        }


def _ends(flow: np.void) -> tuple[str, str]:
    return address_text(flow["src_hi"], flow["src_lo"]), address_text(flow["dest_hi"], flow["dest_lo"])


def _reasons(case: Case, baseline: Baseline) -> list[Event]:
    assert case.example is not None
    seen = case.example[0]
    names = {
        "peer": _ends(seen["flow"])[1],
        "service": service_text(int(seen["service"])),
        "mac": mac_text(seen["flow"]["src_mac"]),
    }
    usual = baseline.usual(case.example)[0]
    errors = {name.removeprefix("odd_"): error for name, error in case.example_errors.items()}
    ranked = sorted(errors, key=lambda name: -errors[name] * _TELLING.get(name, 1.0))[:_MOST_REASONS]
    reasons = []
    for name in ranked:
        observed, expected, text = 1, 0, NOVELTIES.get(name, "is unusual in " + name).format(**names)
        if name in MEASURE_NAMES:
            column = MEASURE_NAMES.index(name)
            observed = round(float(np.expm1(seen["measures"][column])))
            expected = round(float(usual[column]))
            text = MEASURES[column].words.format(n=f"{observed:,}", **names)
            text += f"; usually at most {expected:,}" if expected else ""
        reasons.append({"feature": name, "observed": observed, "expected": expected, "text": text})
    return reasons
