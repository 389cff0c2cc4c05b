"""Harmless work on a schedule: some from the start and some from later on, by one device or by many."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from benchmarks.seasons.site import DAY, DIRECTORY, ENGINEERING, ERP, FILES, HISTORIAN, HOUR, MONITOR, NAS, Site
from benchmarks.seasons.wire import KB, MB, Wire, outside

NIGHTLY, WEEKLY, MONTHLY = 1, 7, 30


@dataclass(frozen=True, eq=False)
class Job:
    name: str
    every: int  # days
    first_day: int
    hour: float
    source: ArrayLike
    dest: ArrayLike
    port: ArrayLike
    sent: float = 0  # a job that carries nothing only tries ports
    received: float = 0
    spread: float = 0  # seconds over which its conversations begin

    def play(self, wire: Wire, day: int) -> None:
        if day < self.first_day or (day - self.first_day) % self.every:
            return
        wire.cause, shape = self.name, np.broadcast(self.source, self.dest, self.port).shape
        times = day * DAY + self.hour * HOUR + wire.rng.uniform(0, 20) + wire.rng.uniform(0, self.spread, shape)
        if not self.sent:
            wire.knock(times, self.source, self.dest, self.port)
            return
        size = wire.about(1 + 0.003 * day, spread=0.25) * wire.about(1, shape)  # data grows, and each run differs
        seconds = 0.5 + size * (self.sent + self.received) / wire.about(8 * MB, shape, 0.2)
        wire.talk(times, self.source, self.dest, self.port, size * self.sent, size * self.received, seconds, 8)


def plan_jobs(site: Site) -> list[Job]:
    rng = site.rng
    plcs, cameras, sensors, staff = map(site.seats, ("plc", "camera", "sensor", "staff"))
    partner, auditor, vault, vendor, bank, signatures = outside(rng, 6)
    audited_ports = np.array([21, 22, 23, 25, 80, 135, 139, 443, 445, 3389, 5900, 8080])

    def later(last: int = 55) -> int:
        return int(rng.integers(10, last))

    return [
        Job("nightly database backup", NIGHTLY, 0, 1.5, ERP, NAS, 22, 600 * MB, 50 * KB),
        Job("nightly copy of PLC programs", NIGHTLY, 0, 3, ENGINEERING, plcs, 102, 5 * KB, 400 * KB, 120),
        Job("weekly export to a partner", WEEKLY, 6, 4, HISTORIAN, partner, 22, 150 * MB, 20 * KB),
        Job("weekly antivirus update, all staff", WEEKLY, 2, 11, staff, signatures, 443, 5 * KB, 40 * MB, HOUR),
        Job("monthly report to an auditor", MONTHLY, 27, 22, ERP, auditor, 443, 80 * MB, 20 * KB),
        Job("monthly patches, all staff", MONTHLY, 8, 12, staff, DIRECTORY, 8530, 20 * KB, 200 * MB, 2 * HOUR),
        Job("new nightly off-site copy", NIGHTLY, later(), 2.5, NAS, vault, 443, 900 * MB, 100 * KB),
        Job("new nightly archive, all cameras", NIGHTLY, later(), 0.5, cameras, NAS, 2049, 30 * MB, 10 * KB, 1800),
        Job("new weekly file server backup", WEEKLY, later(), 23, FILES, NAS, 873, 3000 * MB, MB),
        Job(
            "new weekly audit scan", WEEKLY, later(), 5, MONITOR, np.arange(MONITOR)[:, None], audited_ports, spread=30
        ),
        Job("new weekly logs, 60 sensors", WEEKLY, later(), 6, sensors[-60:], HISTORIAN, 8086, 150 * KB, KB, 600),
        Job("new monthly payroll", MONTHLY, later(28), 14, site.pick("staff"), bank, 22, 3 * MB, 10 * KB),
        Job("new monthly firmware, all sensors", MONTHLY, later(28), 2, sensors, vendor, 443, KB, 1.5 * MB, 3 * HOUR),
    ]
