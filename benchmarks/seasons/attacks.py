"""Attacks, loud and quiet. Each puts its flows on the wire, and returns the seat that an alert has to name."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from benchmarks.seasons.routine import COAP_SENSORS
from benchmarks.seasons.site import (
    BROKER,
    DAY,
    DIRECTORY,
    ERP,
    GATEWAY,
    HOUR,
    MINUTE,
    NAS,
    NETWORK,
    NETWORK_SIZE,
    SEATS,
)
from benchmarks.seasons.wire import EVERYONE, KB, MB, Wire, outside
from edge_agent.flows.record import ACK, ARP_REPLY, IPV4_PREFIX, SYN, UDP

_NO_ANSWER: dict[str, Any] = {"dest_packets": 0, "dest_bytes": 0, "dest_flags": 0}


def _any(wire: Wire, role: str) -> int:
    return int(wire.rng.choice(wire.site.seats(role)))


def port_scan(wire: Wire, start: float) -> int:
    seat = wire.site.pick("sensor")
    wire.arp(start, seat, ERP)
    wire.knock(start + np.arange(1000) / 100, seat, ERP, 1 + wire.rng.permutation(1000))
    return seat


def host_sweep(wire: Wire, start: float) -> int:
    seat, seats = wire.site.pick("staff"), np.arange(SEATS)
    offsets = wire.site.at(seats, start)["address"].astype(int) - NETWORK
    unused = np.setdiff1d(np.arange(1, NETWORK_SIZE - 1), offsets)
    wire.arp(start + unused / 20, seat, NETWORK + unused)
    times, others = start + offsets[seats != seat] / 20, seats[seats != seat]
    wire.arp(times, seat, others)
    wire.knock(times + 0.01, seat, others, 445)
    return seat


def syn_flood(wire: Wire, start: float) -> int:
    seat = wire.site.pick("camera")
    wire.knock(start + np.arange(20_000) / 1000, seat, _any(wire, "plc"), 502, **_NO_ANSWER)
    return seat


def forged_flood(wire: Wire, start: float) -> int:
    victim = wire.site.pick("plc")
    wire.knock(start + np.arange(20_000) / 1000, outside(wire.rng, 20_000), victim, 80, dest_flags=SYN | ACK)
    return victim


def password_guessing(wire: Wire, start: float) -> int:
    seat = wire.site.pick("camera")
    wire.talk(start + 3.0 * np.arange(200), seat, NAS, 22, wire.about(1.4 * KB, 200, 0.02), 2 * KB, 2.2, 8)
    return seat


def large_upload(wire: Wire, start: float) -> int:
    seat = wire.site.pick("staff")
    wire.talk(start, seat, outside(wire.rng, 1), 443, 2000 * MB, 200 * KB, 10 * MINUTE)
    return seat


def arp_spoofing(wire: Wire, start: float) -> int:
    seat, victim, times = wire.site.pick("staff"), _any(wire, "hmi"), start + 3.0 * np.arange(200)
    for claimed, told in ((GATEWAY, victim), (victim, GATEWAY)):
        address = IPV4_PREFIX + int(wire.site.at(claimed, start)["address"])
        wire.arp(times, seat, told, src_lo=address, src_flags=ARP_REPLY, **_NO_ANSWER)
    return seat


def rogue_dhcp(wire: Wire, start: float) -> int:
    seat, times = wire.site.pick("sensor"), start + 5.0 * MINUTE * np.arange(4)
    wire.join(times, wire.rng.choice(wire.site.seats("staff"), len(times)))
    wire.talk(times + 0.005, seat, EVERYONE, 68, 300, 0, proto=UDP, src_port=67)
    return seat


def one_login(wire: Wire, start: float) -> int:
    seat, plc = wire.site.pick("sensor"), _any(wire, "plc")
    wire.arp(start, seat, plc)
    wire.talk(start + 0.01, seat, plc, 22, 4 * KB, 9 * KB, 45, 40)
    return seat


def office_to_plc(wire: Wire, start: float) -> int:
    seat, plc = wire.site.pick("staff"), _any(wire, "plc")
    wire.arp(start, seat, plc)
    wire.talk(start + 0.01 + 40.0 * np.arange(3), seat, plc, 502, 60, 60, 0.2, 4)
    return seat


def stranger_on_plc(wire: Wire, start: float) -> int:
    seat, plc = wire.site.pick("stranger"), _any(wire, "plc")
    wire.site.change(seat, start, is_on=True)
    wire.join(np.array([start + 1]), np.array([seat]))
    wire.arp(start + MINUTE, seat, plc)
    wire.talk(start + MINUTE + 0.01, seat, plc, 502, 240, 2 * KB, 5, 20)
    return seat


def borrowed_address(wire: Wire, start: float) -> int:
    seat, plc, mac = wire.site.pick("hmi"), _any(wire, "plc"), wire.site.new_mac("stranger")
    wire.arp(start, seat, plc, src_mac=mac)
    wire.talk(start + 0.01 + 90.0 * np.arange(10), seat, plc, 502, 120, 900, 0.4, 10, src_mac=mac)
    return seat


def beacon(wire: Wire, start: float) -> int:
    seat, times = wire.site.pick("sensor"), start + np.cumsum(wire.about(10 * MINUTE, 72, 0.2))
    wire.talk(times, seat, outside(wire.rng, 1), 443, wire.about(700, len(times)), 1.5 * KB, 0.3, 3)
    return seat


def slow_scan(wire: Wire, start: float) -> int:
    seat = wire.site.pick("camera")
    wire.knock(start + 10.0 * MINUTE * np.arange(60), seat, BROKER, 1 + wire.rng.choice(1024, 60, replace=False))
    return seat


def dns_tunnel(wire: Wire, start: float) -> int:
    seat, times = wire.site.pick("camera"), start + 3.0 * np.arange(1200)
    wire.talk(times, seat, DIRECTORY, 53, wire.about(230, len(times), 0.03), 330, 0.1, proto=UDP)
    return seat


def doubling_upload(wire: Wire, start: float) -> int:
    """To the device's usual server, four times a day for four days."""
    seat, days = wire.site.pick("sensor"), np.arange(16) / 4
    while seat in wire.site.seats("sensor")[:COAP_SENSORS]:
        seat = wire.site.pick("sensor")
    wire.talk(start + days * DAY, seat, BROKER, 1883, 400 * 2**days, 12, turns=3)
    return seat


class Attack(NamedTuple):
    play: Callable[[Wire, float], int]
    time: float  # in its week


ATTACKS = (
    Attack(doubling_upload, DAY + 9 * HOUR),
    Attack(port_scan, DAY + 10 * HOUR),
    Attack(one_login, DAY + 15 * HOUR),
    Attack(beacon, DAY + 20 * HOUR),
    Attack(password_guessing, 2 * DAY + 4 * HOUR),
    Attack(arp_spoofing, 2 * DAY + 10 * HOUR),
    Attack(office_to_plc, 2 * DAY + 14 * HOUR),
    Attack(slow_scan, 2 * DAY + 18 * HOUR),
    Attack(rogue_dhcp, 3 * DAY + 8 * HOUR),
    Attack(host_sweep, 3 * DAY + 13 * HOUR),
    Attack(large_upload, 3 * DAY + 21 * HOUR),
    Attack(dns_tunnel, 4 * DAY + 2 * HOUR),
    Attack(stranger_on_plc, 4 * DAY + 11 * HOUR),
    Attack(syn_flood, 4 * DAY + 16 * HOUR),
    Attack(borrowed_address, 5 * DAY + 9 * HOUR),
    Attack(forged_flood, 5 * DAY + 15 * HOUR),
)
