"""Conversations as the flow table would record them on the site's mirror port, each with its cause."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from benchmarks.seasons.site import GATEWAY, NETWORK, Site
from edge_agent.flows.record import (
    ACK,
    ARP,
    ARP_REPLY,
    ARP_REQUEST,
    FIN,
    FLOW,
    IPV4_PREFIX,
    PSH,
    RST,
    SYN,
    TCP,
    UDP,
    joined,
)

START = 1_799_020_800.0  # a Monday, 00:00 UTC
EVERYONE, EVERY_MAC = (1 << 32) - 1, (1 << 48) - 1
KB, MB = 1e3, 1e6
_FIRST_ADDRESS = 1 << 24  # an end below this is a seat
_SEGMENT = 1448
_BUSY_PACKETS, _BUSY_SECONDS, _ACTIVE_SECONDS, _IDLE_SECONDS = 200, 2, 60, 2  # see docs/flows.md
_RETRIES = (5.0, 20.0)


class Wire:
    """An end of a conversation is a seat or an IPv4 address as a number. Arguments broadcast against each other."""

    def __init__(self, site: Site) -> None:
        self.site, self.rng = site, site.rng
        self.cause = ""  # of what is sent from now on
        self.causes: dict[str, int] = {}
        self._flows, self._labels = [np.zeros(0, FLOW)], [np.zeros(0, int)]

    def take(self, until: float) -> tuple[np.ndarray, np.ndarray]:
        """The records that are written by then, in order, and the number of each one's cause."""
        flows, labels = joined(self._flows), np.concatenate(self._labels)
        order = np.argsort(flows["emitted"], kind="stable")
        due, later = np.split(order, [np.searchsorted(flows["emitted"][order], START + until)])
        self._flows, self._labels = [flows.take(later)], [labels[later]]
        return flows.take(due), labels[due]

    def about(self, usual: ArrayLike, shape: Any = None, spread: float = 0.1) -> np.ndarray:
        return np.asarray(usual) * self.rng.lognormal(0, spread, shape)

    def talk(
        self,
        times: ArrayLike,
        source: ArrayLike,
        dest: ArrayLike,
        port: ArrayLike,
        sent: ArrayLike,
        received: ArrayLike,
        seconds: ArrayLike = 0.05,
        turns: ArrayLike = 1,
        proto: int = TCP,
        **fields: Any,
    ) -> None:
        """Payloads of these sizes, in so many questions and answers. A client whose server is away tries again."""
        columns = _columns(times, source, dest, port, sent, received, seconds, turns)
        times, source, dest, port, sent, received, seconds, turns = columns
        flows, is_sent, is_heard = self._between(times, source, dest, port, proto)
        out, back = (np.maximum(np.ceil(size / _SEGMENT), turns) * (size > 0) for size in (sent, received))
        if proto == TCP:
            out, back = 3 + np.maximum(out, back // 2), 2 + np.maximum(back, out // 2)
            flows["src_flags"] = flows["dest_flags"] = SYN | ACK | PSH | FIN
        header = 52 if proto == TCP else 28
        flows["src_packets"], flows["src_bytes"] = out, sent + header * out
        flows["dest_packets"], flows["dest_bytes"] = back, received + header * back
        flows["end"] += seconds * self.rng.uniform(0.97, 1.0, len(flows)) * (out + back > 1)
        _set(flows, fields)
        self._record(_split(flows.compress(is_sent & is_heard)))
        if (is_lost := is_sent & ~is_heard).any():
            for wait in (0.0, *_RETRIES):
                self.knock(times[is_lost] + wait, source[is_lost], dest[is_lost], port[is_lost], proto)

    def knock(
        self, times: ArrayLike, source: ArrayLike, dest: ArrayLike, port: ArrayLike, proto: int = TCP, **fields: Any
    ) -> None:
        """One packet. A host that is there refuses a TCP connection."""
        times, source, dest, port = _columns(times, source, dest, port)
        flows, is_sent, is_heard = self._between(times, source, dest, port, proto)
        flows["src_packets"], flows["src_bytes"] = 1, 60
        if proto == TCP:
            flows["src_flags"], flows["dest_flags"] = SYN, (RST | ACK) * is_heard
            flows["dest_packets"], flows["dest_bytes"] = is_heard, 40 * is_heard
        _set(flows, fields)
        self._record(flows.compress(is_sent))

    def arp(self, times: ArrayLike, source: ArrayLike, dest: ArrayLike, **fields: Any) -> None:
        times, source, dest = _columns(times, source, dest)
        flows, is_sent, is_heard = self._between(times, source, dest, 0, ARP)
        is_heard &= (dest < _FIRST_ADDRESS) & (source != dest)
        flows["src_port"], flows["src_flags"], flows["src_packets"], flows["src_bytes"] = 0, ARP_REQUEST, 1, 28
        flows["dest_flags"], flows["dest_packets"], flows["dest_bytes"] = ARP_REPLY * is_heard, is_heard, 28 * is_heard
        flows["dest_mac"][~is_heard] = EVERY_MAC
        _set(flows, fields)
        self._record(flows.compress(is_sent))

    def join(self, times: np.ndarray, seats: np.ndarray) -> None:
        """Devices come up: DHCP, a check that the address is free, its announcement, and a look for the gateway."""
        self.talk(times, seats, EVERYONE, 67, 600, 0, turns=2, proto=UDP, src_port=68, src_lo=IPV4_PREFIX)
        self.talk(times + 0.01, GATEWAY, seats, 68, 600, 0, turns=2, proto=UDP, src_port=67)
        self.arp(times + 0.2, seats, seats, src_lo=IPV4_PREFIX)
        self.arp(times + 2.5, seats, seats)
        self.arp(times + 2.6, seats, GATEWAY)

    def _between(
        self, times: np.ndarray, source: np.ndarray, dest: np.ndarray, port: ArrayLike, proto: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Empty records, and whether each one's source and destination are there."""
        flows, is_there = np.zeros(len(times), FLOW), []
        flows["start"] = flows["end"] = START + times + self.rng.uniform(0, 1e-3, len(times))
        flows["proto"], flows["dest_port"] = proto, port
        flows["src_port"] = self.rng.integers(32768, 61000, len(times))
        for name, end in (("src", source), ("dest", dest)):
            is_seat, is_outside = end < _FIRST_ADDRESS, (end >> 24 != NETWORK >> 24) & (end != EVERYONE)
            tenancy = self.site.at(np.where(is_seat, end, GATEWAY), times)
            flows[f"{name}_lo"] = np.where(is_seat, tenancy["address"].astype(int), end) + IPV4_PREFIX
            flows[f"{name}_mac"] = np.where(end == EVERYONE, EVERY_MAC, tenancy["mac"])
            is_there.append(
                np.where(is_seat, tenancy["is_on"], ~(is_outside & self.site.internet_outage.covers(times)))
            )
        return flows, is_there[0], is_there[1]

    def _record(self, flows: np.ndarray) -> None:
        flows["emitted"] = np.ceil(flows["end"] + _IDLE_SECONDS)
        times = flows["start"] - START
        flows = flows.compress(~self.site.power_cut.covers(times) & ~self.site.blind_spell.covers(times))
        self._flows.append(flows)
        self._labels.append(np.full(len(flows), self.causes.setdefault(self.cause, len(self.causes))))


def _columns(*arguments: ArrayLike) -> list[np.ndarray]:
    return [column.ravel() for column in np.broadcast_arrays(*arguments)]


def _set(flows: np.ndarray, fields: dict[str, Any]) -> None:
    for name, value in fields.items():
        flows[name] = value


def _split(flows: np.ndarray) -> np.ndarray:
    """Long and busy conversations take several records."""
    seconds, packets = flows["end"] - flows["start"], flows["src_packets"] + flows["dest_packets"]
    longest = np.clip(seconds * _BUSY_PACKETS / packets, _BUSY_SECONDS, _ACTIVE_SECONDS)
    counts = np.maximum(np.ceil(seconds / longest), 1).astype(int)
    rows = np.repeat(np.arange(len(flows)), counts)
    number = np.arange(len(rows)) - (np.cumsum(counts) - counts)[rows]
    parts = flows.take(rows)
    parts["start"] += number * longest[rows]
    parts["end"] = np.minimum(parts["end"], parts["start"] + longest[rows])
    parts["continued"] |= number > 0
    share = np.divide(parts["end"] - parts["start"], seconds[rows], out=np.ones(len(rows)), where=counts[rows] > 1)
    absent = (SYN * (number > 0) | FIN * (number < counts[rows] - 1)).astype(np.uint8)
    for end in ("src", "dest"):
        parts[f"{end}_packets"] = np.ceil(parts[f"{end}_packets"] * share)
        parts[f"{end}_bytes"] = np.maximum(parts[f"{end}_bytes"] * share, 28 * parts[f"{end}_packets"])
        parts[f"{end}_flags"] &= ~absent
    return parts


def outside(rng: np.random.Generator, count: int) -> np.ndarray:
    """Public addresses."""
    return rng.integers(11 << 24, 100 << 24, count)
