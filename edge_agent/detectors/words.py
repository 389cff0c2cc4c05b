"""A strange flow in words."""

import numpy as np

from edge_agent.detectors.claims import AUTHORITIES
from edge_agent.events import Event
from edge_agent.features.catalog import MEASURE_NAMES, MEASURES, NOVELTIES
from edge_agent.features.services import CONTROL_PORTS, REPLY, service_text
from edge_agent.flows.community_id import community_id
from edge_agent.flows.record import PROTOCOL_NAMES, SCTP, TCP, UDP, address_text, mac_text
from edge_agent.incidents import kinds
from edge_agent.incidents.alerts import span_text
from edge_agent.incidents.finding import Account
from edge_agent.incidents.kinds import Kind
from edge_agent.inventory.devices import Inventory
from edge_agent.inventory.records import BORROWED

_MOST_REASONS = 4
# What each kind is about leads its sentence, even where something else is the larger error.
_LEADING: dict[Kind, tuple[str, ...]] = {
    kinds.NEW_DEVICE: ("new_device",),
    kinds.NEW_CONTACT: ("new_peer", "new_service", "new_channel"),
    kinds.INTERNET_PROBES: ("new_device", "new_channel"),
    kinds.PASSWORD_GUESSING: ("flow_trend",),
    kinds.DISTRIBUTED_FLOOD: ("sources", "new_sources"),
    kinds.FLOOD: ("flow_burst", "packet_burst"),
    kinds.HOST_SWEEP: ("hosts_contacted",),
    kinds.PORT_SCAN: ("ports_contacted",),
}
_IN_ONE_RECORD = {"packet_burst": "packets_sent", "byte_trend": "bytes_sent"}


def flow_fields(flow: np.void) -> Event:
    """As Suricata's EVE has them."""
    fields: Event = {f"{end}_ip": address_text(flow[f"{end}_hi"], flow[f"{end}_lo"]) for end in ("src", "dest")}
    if flow["proto"] in (TCP, UDP, SCTP):
        fields |= {"src_port": int(flow["src_port"]), "dest_port": int(flow["dest_port"])}
    fields["proto"] = PROTOCOL_NAMES[flow["proto"]]
    if identifier := community_id(flow):
        fields["community_id"] = identifier
    if flow["src_mac"] and flow["dest_mac"]:
        fields["ether"] = {"src_mac": mac_text(flow["src_mac"]), "dest_mac": mac_text(flow["dest_mac"])}
    return fields | ({"vlan": [int(flow["vlan"])]} if flow["vlan"] else {})


def reason(feature: str, text: str, observed: float = 1, expected: float = 0) -> Event:
    return {"feature": feature, "observed": round(observed), "expected": round(expected), "text": text}


class Describer:
    """Of one OBSERVATION. `usual` gives the highest usual value of a measure."""

    def __init__(self, one: np.void, inventory: Inventory, usual: np.ndarray | None = None) -> None:
        self._one, self._flow, self._inventory = one, one["flow"], inventory
        self._usual = np.zeros(len(MEASURES)) if usual is None else usual
        self._source, self._peer = (inventory.call(one[end]["device"], one["flow"], end) for end in ("src", "dest"))
        self._service = service_text(int(one["service"]))

    def account(self, kind: Kind, errors: dict[str, float], grown: tuple[str, float] | None = None) -> Account:
        fields = flow_fields(self._flow)
        if kind.family == "claim":
            return self._claim(kind, fields)
        errors = {name.removeprefix("odd_"): error for name, error in errors.items()}
        least = max(errors.values(), default=0) / 5
        leading = [name for name in _LEADING.get(kind, ()) if name in errors][:1]
        if kind.family == "volume" and not leading:
            leading = sorted(errors.keys() & {*MEASURE_NAMES}, key=lambda name: -errors[name])[:1]
        ranked = sorted((name for name in errors if errors[name] >= least), key=lambda name: -errors[name])
        names = dict.fromkeys(map(self._truthful, (*leading, *ranked)))
        reasons = [*map(self._reason, names)][:_MOST_REASONS] or [self._reason("bytes_sent")]
        if grown:
            reasons = [self._reason(self._truthful(grown[0]), grown[1] if self._truthful(grown[0]) == grown[0] else 0)]
            reasons[0]["text"] += ", and has crept up from there step by step"
        is_control = fields.get("dest_port") in CONTROL_PORTS
        behaviour = self.behaviour(kind)
        return Account(
            fields["src_ip"], self._source, behaviour, reasons, fields, self._peer, self._service, is_control
        )

    def behaviour(self, kind: Kind) -> str:
        if kind is kinds.PORT_SCAN:
            return f"{self._source} probing the ports of {self._peer}"
        if kind is kinds.HOST_SWEEP:
            return f"{self._source} trying many hosts on {self._service}"
        if kind is kinds.INTERNET_PROBES:
            return "hosts on the Internet probing the site"
        source = "many unknown sources" if kind is kinds.DISTRIBUTED_FLOOD else self._source
        return f"{source} using {self._service} on {self._peer}"

    def _truthful(self, name: str) -> str:
        """A sum over some seconds says nothing true of a record that took longer."""
        is_longer = name in _IN_ONE_RECORD and self._seconds > MEASURES[MEASURE_NAMES.index(name)].horizon
        return _IN_ONE_RECORD[name] if is_longer else name

    @property
    def _seconds(self) -> float:
        return float(self._flow["end"] - self._flow["start"])

    def _reason(self, name: str, at_first: float | None = None) -> Event:
        names = {"peer": self._peer, "service": self._service, "mac": mac_text(self._flow["src_mac"])}
        if name not in MEASURE_NAMES:
            return reason(
                name, NOVELTIES.get(name, f"is unusual in {name}, with {{peer}} on {{service}}").format(**names)
            )
        column = MEASURE_NAMES.index(name)
        observed = round(float(np.expm1(np.float64(self._one["measures"][column]))))
        exact = {"packets_sent": "src_packets", "bytes_sent": "src_bytes", "bytes_received": "dest_bytes"}
        observed = int(self._flow[exact[name]]) if name in exact else observed
        expected = round(float(self._usual[column] if at_first is None else at_first))
        text = MEASURES[column].words.format(n=f"{observed:,}", span=span_text(self._seconds), **names)
        if 0 < expected < observed:
            text += f"; {'usually' if at_first is None else 'it used to be'} at most {expected:,}"
        return reason(name, text, observed, expected)

    def _claim(self, kind: Kind, fields: Event) -> Account:
        one, end = self._one, "src" if self._one["src"]["claim"] >= self._one["dest"]["claim"] else "dest"
        claimed, mac, other = fields[f"{end}_ip"], mac_text(self._flow[f"{end}_mac"]), self._peer
        subject, name = claimed, self._source if end == "src" else self._peer
        if kind is kinds.ROGUE_SERVER:
            duty = AUTHORITIES[int(one["service"]) & ~REPLY]
            text, behaviour = f"{duty}, which it has never done, from {mac or 'an unknown card'}", f"{name} {duty}"
        elif kind is kinds.ARP_SPOOFING:
            subject, name = self._inventory.address_of(one[end]["device"]), self._inventory.call(one[end]["device"])
            other = fields["dest_ip" if end == "src" else "src_ip"]
            text = f"claimed to {other} that it is {claimed}, which is another device's address, from {mac}"
            behaviour = f"{name} claiming {claimed}"
        else:
            when = "while its own card is active" if one[end]["claim"] == BORROWED else "after its own fell silent"
            text, behaviour = f"is being used by a strange card, {mac}, {when}", f"{mac} using {claimed}"
        return Account(subject, name, behaviour, [reason("address_claims", text)], fields, other, self._service)
