"""One capture in the making: a site's devices over a span of time, and the truth about it."""

import csv
from dataclasses import asdict, dataclass, fields, replace
from functools import partial

from tests.scenarios import habits
from tests.scenarios.habits import Cloud
from tests.scenarios.wire import Host, Wire

WARM_UP = 120  # devices are running before the capture starts, so their long connections are already open


@dataclass(frozen=True)
class Rule:
    """A row of a truth file. It matches flows in either direction, and an empty cell matches anything."""

    attack: str  # or "ignore" for a side effect
    start: float
    end: float
    proto: str = ""
    addr_a: str = ""  # the attacker: an address or a network
    port_a: int | str = ""
    addr_b: str = ""  # the victim, likewise
    port_b: int | str = ""


def write_truth(path, rules):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, [column.name for column in fields(Rule)], lineterminator="\n")
        writer.writeheader()
        writer.writerows(map(asdict, rules))


class Scene:
    """A case adds its own packets from the time `at` on, or changes the background before `write` makes it."""

    def __init__(self, layout, rng, start, seconds):
        self.layout, self.rng, self.wire = layout, rng, Wire(layout.router, rng)
        self.start, self.end = start, start + seconds
        self.at = round(start + min(seconds * rng.uniform(0.25, 0.4), 900), 3)
        self.devices = layout.devices[1:]  # without the router
        self.gap = (0, 0)
        self.clouds_move = False
        self._returns = {}  # host -> the host as it comes back after its outage

    def pick(self, wanted):
        return self.rng.choice([device for device in self.devices if wanted(device)])

    def strangers(self, device):
        """The devices that never talk with this one."""
        known = [device.host, *device.peers()]
        return [other for other in self.devices if other.host not in known and device.host not in other.peers()]

    def victim(self, *ports):
        """A device that serves one of the ports, and that not every other device talks with."""
        return self.pick(lambda device: set(ports) & set(device.host.ports) and self.strangers(device))

    def intruder(self, victim=None):
        """A subverted device that has no business with the victim or, less often, a newly plugged-in host."""
        if self.rng.random() < 0.7:
            return self.rng.choice(self.strangers(victim) if victim else self.devices).host
        return Host("intruder", b"\x02" + self.rng.randbytes(5), self.rng.choice(self.layout.spare_addresses()))

    def restart(self, device, at, seconds, **changes):
        self.wire.outages[device.host.mac] = (at, at + seconds)
        self._returns[device.host] = replace(device.host, **changes)

    def _live(self, device, host, start, end, booting=False):
        for habit in device.habits:
            peer = habit.keywords.get("peer")
            if self.clouds_move and isinstance(peer, Cloud):
                habit = partial(habit, peer=replace(peer, moves_at=self.at))
            if booting and habit.func in (habits.ntp, habits.reports, habits.discovery):
                habit(self.wire, host, start, start + 3, every=3)  # these don't wait for their timer after a start
            habit(self.wire, host, start, end)

    def write(self, path):
        for device in self.layout.devices:
            down, up = self.wire.outages.get(device.host.mac, (self.end, None))
            self._live(device, device.host, self.start - WARM_UP, down)
            if host := self._returns.get(device.host):
                self._live(device, host, habits.join(self.wire, up, host, device.leased), self.end, booting=True)
        self.wire.write(path, self.start, self.end, self.gap)
