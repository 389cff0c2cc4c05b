"""What a detector hands to the incidents: that a subject did something of some kind, how strange it is, and words."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from edge_agent.incidents.kinds import Kind

ANY = 0  # in place of a subject, a peer or a service


@dataclass(frozen=True)
class Account:
    """One finding in words, as an alert tells it. Plain values only, so that it can be stored as it is."""

    subject: str  # the address to look at
    name: str  # how a sentence calls it
    behaviour: str  # what accepting it would allow, as in "10.0.0.5 using TCP port 22 on 10.0.0.8"
    reasons: list[dict[str, Any]]  # feature, observed, expected and text; the first one leads
    flow: dict[str, Any]  # an EVE event's src_ip, dest_ip, proto and so on
    peer: str
    service: str
    is_control: bool = False  # on a shell or an industrial protocol
    techniques: list[str] = field(default_factory=list)


class Finding(NamedTuple):
    """It stands for all of one second's flows with the same behaviour."""

    time: float
    start: float
    end: float
    flows: int
    strength: float  # on the scale of the score
    kind: Kind
    subject: int  # a device id, as is the peer
    peer: int
    service: int
    behaviour: int  # a key for the subject, the peer and the service, of which a scan or a crowd leaves one open
    account: Callable[[], Account]
    is_first: bool  # not a habit of the site's
    is_outbound: bool
    is_inbound: bool = False
    within: Sequence[int] = ()  # the keys of other behaviours that it would be part of, if they are known
    size: Sequence[float] = ()  # logarithms of how much and how often
    is_blatant: bool = False  # no site's ordinary life, so it is reported even while the agent learns
    is_grave: bool = False  # it can change what a machine does, so no restlessness of the site raises its bar
    is_probe: bool = False  # carried nothing
    is_upkeep: bool = False  # ARP, errors and answers, which come with whatever else two hosts do
    is_stranger: bool = False
    is_one_of_many: bool = False  # its source turned up among many other new ones
    hosts: Sequence[int] = ()  # the far ends, or for a crowd the sources; at most a few thousand
    ports: Sequence[int] = ()
