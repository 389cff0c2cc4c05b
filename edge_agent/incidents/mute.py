"""Rules that keep known traffic out of incidents."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from ipaddress import ip_network

import numpy as np

from edge_agent.errors import UserError
from edge_agent.flows.record import FLOW, ICMP, ICMPV6, PROTOCOL_NUMBERS, is_in_network

_KEYS = ("device", "peer", "port", "proto")


@dataclass(frozen=True)
class Rule:
    """Matches a flow if all that it names does. `device` opened the conversation, and `port` is the peer's."""

    device: str | None = None
    peer: str | None = None
    port: int | None = None
    proto: int | None = None

    @classmethod
    def parse(cls, rule: str | Mapping[str, object]) -> Rule:
        """From a TOML table, or text such as "device=192.0.2.7,port=443". "all" is for a maintenance window."""
        if rule == "all":
            return cls()
        try:
            pairs = [part.split("=") for part in rule.split(",")] if isinstance(rule, str) else rule.items()
            given = {key.strip(): str(value).strip() for key, value in pairs}
            if not given or not set(given) <= set(_KEYS) or not 0 <= int(given.get("port", 0)) <= 65535:
                raise ValueError
            port = int(given["port"]) if "port" in given else None
            proto = PROTOCOL_NUMBERS[given["proto"].upper()] if "proto" in given else None
            parsed = cls(given.get("device"), given.get("peer"), port, proto)
            parsed.matches(np.zeros(0, FLOW))
        except (ValueError, KeyError, AttributeError) as error:
            raise UserError(
                f"can't understand the mute rule {rule!r}; give any of device and peer (an address, a network or a "
                "MAC), port and proto, as in device=192.0.2.7,port=443"
            ) from error
        return parsed

    def matches(self, flows: np.ndarray) -> np.ndarray:
        found = np.ones(len(flows), bool)
        for end, host in (("src", self.device), ("dest", self.peer)):
            if host is not None:
                found &= _is_host(flows, end, host)
        if self.port is not None:
            found &= (flows["dest_port"] == self.port) & (flows["proto"] != ICMP) & (flows["proto"] != ICMPV6)
        return found if self.proto is None else found & (flows["proto"] == self.proto)


def muted(rules: Sequence[Rule], flows: np.ndarray) -> np.ndarray:
    return np.logical_or.reduce([np.zeros(len(flows), bool), *(rule.matches(flows) for rule in rules)])


def _is_host(flows: np.ndarray, end: str, host: str) -> np.ndarray:
    if re.fullmatch(r"([0-9a-f]{2}[:-]){5}[0-9a-f]{2}", host, re.IGNORECASE):
        return flows[f"{end}_mac"] == int(re.sub("[:-]", "", host), 16)
    return is_in_network(flows, end, ip_network(host, strict=False))
