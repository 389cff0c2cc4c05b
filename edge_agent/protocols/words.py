"""One OPERATION record in words. Text from the network comes back on one line, with control characters escaped."""

import re

import numpy as np

from edge_agent.protocols import record as r
from edge_agent.protocols.actions import Action, action_of
from edge_agent.protocols.parsers import DESCRIBERS
from edge_agent.text import printable

_OPTIONAL = re.compile(r"\[(.*?)\]")


def _action(operation: np.void) -> Action:
    return action_of(int(operation["protocol"]), int(operation["code"]), int(operation["variant"]))


def protocol_name(operation: np.void) -> str:
    """Such as "modbus"."""
    return r.PROTOCOLS[operation["protocol"]]


def operation_name(operation: np.void) -> str:
    """Such as "write single register"."""
    return _action(operation).name


def text_of(operation: np.void) -> str:
    text = printable(bytes(operation["text"]).decode(errors="backslashreplace"))
    if operation["text_size"] <= r.TEXT_SIZE:
        return text
    return f"...{text}" if operation["protocol"] in (r.DNS, r.MDNS, r.TLS) else f"{text}..."


def object_of(operation: np.void) -> str:
    """Such as "holding register 104" or "plant/line5/temp". Empty if there is none."""
    describe = DESCRIBERS.get(int(operation["protocol"]))
    return " of ".join(filter(None, (describe(operation) if describe else "", text_of(operation))))


def phrase(operation: np.void) -> str:
    """What the requester did or tried, such as "wrote holding register 104" or "subscribed to #"."""
    action, thing = _action(operation), object_of(operation)
    template = action.phrase or f'sent "{action.name}"[ for {{}}]'
    return _OPTIONAL.sub(r"\1" if thing else "", template).format(thing or "an unknown object")


def techniques(operation: np.void) -> list[str]:
    """Ids in ATT&CK for ICS, of the version `actions.ATTACK_VERSION`."""
    return _action(operation).techniques.split()
