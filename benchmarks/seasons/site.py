"""Who is on the site: each seat's device and address over time, and the outages. Times count from a Monday's start."""

from collections.abc import Iterator
from ipaddress import IPv4Address
from typing import NamedTuple

import numpy as np

MINUTE, HOUR, DAY, WEEK = 60, 3600, 86400, 7 * 86400
ATTACK_DAYS = 6  # of the first week and the last, from Monday on
NETWORK, NETWORK_SIZE = int(IPv4Address("10.20.0.0")), 1024

SERVERS = GATEWAY, DIRECTORY, BROKER, HISTORIAN, FILES, NAS, ERP, RECORDER, MONITOR, ENGINEERING = range(10)
ROLES = {"server": len(SERVERS), "plc": 24, "hmi": 6, "printer": 4, "camera": 30, "sensor": 166, "staff": 60}
SEATS = sum(ROLES.values())  # a seat is a place in the site's work, whichever device fills it
_STRANGERS = 8  # further seats, empty until someone is plugged in
_REPLACED = ("sensor", "sensor", "camera", "sensor", "staff", "plc", "sensor", "printer", "staff", "camera", "hmi")
_FIXED_ADDRESS = ("plc", "hmi", "printer")
_ERA = 1e9  # longer than any run, so that seat and time make one sortable number

TENANCY = np.dtype([("seat", "i8"), ("since", "f8"), ("address", "u8"), ("mac", "u8"), ("is_on", "?")])


class Outage(NamedTuple):
    start: float
    end: float

    def covers(self, times: np.ndarray) -> np.ndarray:
        return (times >= self.start) & (times < self.end)


class Change(NamedTuple):
    time: float
    seat: int | None  # None for the whole site
    words: str


class Site:
    def __init__(self, rng: np.random.Generator, days: int) -> None:
        self.rng, self.days = rng, days
        self.roles = np.repeat([*ROLES, "stranger"], [*ROLES.values(), _STRANGERS])
        self.changes: list[Change] = []
        self._unpicked = {role: [*rng.permutation(self.seats(role))] for role in (*ROLES, "stranger")}
        self._vendors = {role: rng.integers(1 << 16, size=3) << 24 for role in self._unpicked}
        self._free = [*(NETWORK + rng.permutation(np.arange(len(self.roles) + 1, NETWORK_SIZE - 1)))]
        self.tenancies = np.array(
            [(seat, -1, NETWORK + 1 + seat, self.new_mac(role), seat < SEATS) for seat, role in enumerate(self.roles)],
            TENANCY,
        )
        self.power_cut, self.internet_outage, self.blind_spell = (
            self._outage(words, hours) for words, hours in (("power cut", 2), ("no Internet", 3), ("blind link", 5))
        )
        for server in (BROKER, FILES):
            outage = self._outage("a server is down", 1)
            self.change(server, outage.start, is_on=False)
            self.change(server, outage.end, is_on=True)
        self._replace_devices()
        self._lease_addresses()

    def seats(self, role: str) -> np.ndarray:
        return np.flatnonzero(self.roles == role)

    def pick(self, role: str) -> int:
        """A seat that has no other part in the story."""
        return int(self._unpicked[role].pop())

    def new_mac(self, role: str) -> int:
        return int(self.rng.choice(self._vendors[role]) + self.rng.integers(1 << 24))

    def at(self, seats: np.ndarray | int, times: np.ndarray | float) -> np.ndarray:
        keys = self.tenancies["seat"] * _ERA + self.tenancies["since"]
        return self.tenancies[np.searchsorted(keys, seats * _ERA + times, "right") - 1]

    def change(self, seat: int, time: float, **fields: int) -> None:
        """A seat's changes are made in the order of their times."""
        tenancy = np.array([self.at(seat, time)])
        for name, value in {"since": time, **fields}.items():
            tenancy[name] = value
        self.tenancies = np.sort(np.concatenate([self.tenancies, tenancy]), order=["seat", "since"])

    def recent_changes(self, addresses: set[int], time: float) -> Iterator[str]:
        """What happened to the site or to these addresses in the two days before."""
        for change in self.changes:
            if 0 <= time - change.time < 2 * DAY:
                own = self.tenancies["address"][self.tenancies["seat"] == change.seat]
                if change.seat is None or not addresses.isdisjoint(own.tolist()):
                    yield f"{change.words} {(time - change.time) / HOUR:.1f} h before"

    def _working_hour(self) -> float:
        """Between the weeks of the attacks."""
        week = self.rng.integers(1, (self.days - ATTACK_DAYS) // 7)
        return float(week * WEEK + self.rng.integers(5) * DAY + self.rng.uniform(8, 15) * HOUR)

    def _outage(self, words: str, hours: float) -> Outage:
        start = self._working_hour()
        self.changes.append(Change(start, None, words))
        return Outage(start, start + hours * HOUR)

    def _replace_devices(self) -> None:
        for role in _REPLACED:
            seat, time = self.pick(role), self._working_hour()
            died = time - self.rng.uniform(2, 36) * HOUR
            is_moved = role not in _FIXED_ADDRESS and self.rng.random() < 0.6
            address = self._free.pop() if is_moved else int(self.at(seat, time)["address"])
            self.change(seat, died, is_on=False)
            self.change(seat, time, is_on=True, mac=self.new_mac(role), address=address)
            where = "a new" if is_moved else "the same"
            self.changes += [
                Change(died, seat, f"{role} died"),
                Change(time, seat, f"{role} replaced at {where} address"),
            ]

    def _lease_addresses(self) -> None:
        """Laptops often get another address after a weekend, and other devices seldom. Addresses are used again."""
        free = self._free[:40]
        for monday in range(WEEK, self.days * DAY, WEEK):
            for role, chance in (("staff", 0.15), ("sensor", 0.005), ("camera", 0.01)):
                for seat in self.seats(role):
                    if self.rng.random() < chance and seat in self._unpicked[role]:
                        time = monday + self.rng.uniform(6, 6.5) * HOUR
                        free.append(self.at(seat, time)["address"])
                        self.change(seat, time, address=free.pop(0))
                        self.changes.append(Change(time, seat, f"{role} got a new lease"))
