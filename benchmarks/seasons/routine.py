"""The site's everyday traffic. It is thinner than a real site's, so that months fit in minutes."""

from typing import Any

import numpy as np

from benchmarks.seasons.site import (
    BROKER,
    DAY,
    DIRECTORY,
    ERP,
    FILES,
    GATEWAY,
    HISTORIAN,
    HOUR,
    MINUTE,
    MONITOR,
    RECORDER,
    SEATS,
    SERVERS,
)  # fmt: skip
from benchmarks.seasons.wire import EVERYONE, KB, MB, Wire, outside
from edge_agent.flows.record import ACK, ICMP, PSH, TCP, UDP

COAP_SENSORS = 40  # the others speak MQTT
_WEB_SITES, _CLOUD_ADDRESSES, _LASTING_POLLS = 5000, 4, 3


class Routine:
    def __init__(self, wire: Wire) -> None:
        self.wire, self.site, self.rng = wire, wire.site, wire.rng
        rng = self.rng
        self._phase, self._size = rng.random(SEATS), rng.lognormal(0, 0.4, SEATS)
        self._period = rng.choice([15, 30, 60, 60], SEATS) * MINUTE
        self._web, self._mail, self._time_server = outside(rng, _WEB_SITES), outside(rng, 3), outside(rng, 1)
        self._cloud_networks = outside(rng, 3) >> 16 << 16
        self._cloud = self._cloud_addresses(_CLOUD_ADDRESSES)
        self._usual_arrival = rng.uniform(7, 9.5, SEATS) * HOUR
        self._away_until = np.zeros(SEATS)
        self._midnight = 0.0

    def play(self, day: int) -> None:
        self._midnight = day * DAY
        for part in (self._upkeep, self._sensors, self._control, self._cameras, self._servers, self._staff):
            part()

    def _every(self, period: np.ndarray | float, seats: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        periods = np.broadcast_to(period, seats.shape)[:, None]
        times = (np.arange(DAY / periods.min()) + self._phase[seats, None]) * periods
        is_today = times < DAY
        times = self._midnight + times[is_today] + self.rng.uniform(0, 2, is_today.sum())
        return times, np.broadcast_to(seats[:, None], is_today.shape)[is_today]

    def _sizes(self, usual: float, seats: np.ndarray, spread: float = 0.1) -> np.ndarray:
        return self.wire.about(usual * self._size[seats], len(seats), spread)

    def _look_up(self, times: np.ndarray, seats: np.ndarray) -> None:
        sent, received = self.rng.integers(28, 60, len(times)), self.rng.integers(60, 300, len(times))
        self.wire.talk(times - 0.05, seats, DIRECTORY, 53, sent, received, 0.01, proto=UDP)

    def _cloud_addresses(self, count: int) -> np.ndarray:
        return self.rng.choice(self._cloud_networks, count) + self.rng.integers(1, 1 << 16, count)

    def _upkeep(self) -> None:
        wire, site = self.wire, self.site
        always_on = np.flatnonzero(site.roles[:SEATS] != "staff")[1:]
        wire.cause = "ARP"
        wire.arp(*self._every(4 * HOUR, always_on), GATEWAY)
        wire.cause = "NTP"
        wire.talk(*self._every(6 * HOUR, always_on[1:]), DIRECTORY, 123, 48, 48, 0.002, proto=UDP)
        wire.cause = "DHCP renewal"
        leased = np.concatenate([site.seats("sensor"), site.seats("camera")])
        wire.talk(*self._every(12 * HOUR, leased), GATEWAY, 67, 300, 300, 0.01, proto=UDP, src_port=68)
        wire.cause = "coming up"
        fresh = site.tenancies[site.tenancies["is_on"] & (site.tenancies["since"] // DAY == self._midnight // DAY)]
        fresh = fresh[(fresh["seat"] >= len(SERVERS)) & (fresh["seat"] < SEATS)]
        wire.join(fresh["since"] + 0.01, fresh["seat"])
        if site.power_cut.end // DAY == self._midnight // DAY:
            seats = np.arange(len(SERVERS), SEATS)
            wire.join(site.power_cut.end + self.rng.uniform(5, 90, len(seats)), seats)

    def _sensors(self) -> None:
        wire, sensors = self.wire, self.site.seats("sensor")
        wire.cause = "sensor reports"
        by_coap, by_mqtt = sensors[:COAP_SENSORS], sensors[COAP_SENSORS:]
        times, seats = self._every(self._period[by_mqtt], by_mqtt)
        wire.talk(times, seats, BROKER, 1883, self._sizes(200, seats), 12, turns=3)
        times, seats = self._every(self._period[by_coap], by_coap)
        wire.talk(times, seats, HISTORIAN, 5683, self._sizes(80, seats), 8, 0.01, proto=UDP)
        wire.cause = "sensor alarms"
        for seat in self.rng.choice(by_mqtt, self.rng.poisson(3)):
            times = self._midnight + self.rng.uniform(0, DAY) + 10.0 * np.arange(self.rng.integers(1, 6))
            wire.talk(times, seat, BROKER, 1883, 300 * self._size[seat], 12, turns=3)

    def _control(self) -> None:
        wire, plcs, hmis = self.wire, self.site.seats("plc"), self.site.seats("hmi")
        wire.cause = "polls"
        times, seats = self._every(10 * MINUTE, plcs[_LASTING_POLLS:])
        ports = np.array([502, 102, 44818])
        wire.talk(times, hmis[seats % len(hmis)], seats, ports[seats % 3], 120, 900 * self._size[seats], 0.4, 10)
        times, seats = self._every(HOUR, plcs)
        wire.talk(times, HISTORIAN, seats, 4840, 2 * KB, self._sizes(20 * KB, seats), 1, 12)
        wire.arp(times[::4] - 0.01, HISTORIAN, seats[::4])
        wire.cause = "lasting polls"
        for plc in plcs[:_LASTING_POLLS]:
            times = self._midnight + np.arange(0, DAY, MINUTE)
            state: dict[str, Any] = {
                "src_port": 50_000 + plc,
                "continued": True,
                "src_flags": ACK | PSH,
                "dest_flags": ACK | PSH,
            }
            wire.talk(times, hmis[plc % len(hmis)], plc, 502, 12 * 60, 49 * 60, 59, 60, **state)

    def _cameras(self) -> None:
        wire, rng, cameras = self.wire, self.rng, self.site.seats("camera")
        is_moved = rng.random(_CLOUD_ADDRESSES) < 0.3
        self._cloud[is_moved] = self._cloud_addresses(int(is_moved.sum()))
        wire.cause = "camera heartbeats"
        times, seats = self._every(30 * MINUTE, cameras)
        self._look_up(times, seats)
        wire.talk(times, seats, rng.choice(self._cloud, len(seats)), 443, self._sizes(2 * KB, seats), 5 * KB, 0.4, 4)
        wire.cause = "camera clips"
        seats = np.repeat(cameras, rng.poisson((6 if self._is_workday else 1) * self._size[cameras] ** 2))
        times, sizes = self._midnight + rng.normal(13, 3.5, len(seats)) % 24 * HOUR, self._sizes(2 * MB, seats, 0.5)
        wire.talk(times, seats, rng.choice(self._cloud, len(seats)), 443, sizes, 6 * KB, sizes / MB, 4)
        wire.cause = "snapshots"
        times, seats = self._every(HOUR, cameras)
        wire.talk(times, RECORDER, seats, 80, 300, self._sizes(120 * KB, seats, 0.25), 0.3)

    def _servers(self) -> None:
        wire, site = self.wire, self.site
        wire.cause = "monitoring"
        times, seats = self._every(HOUR, np.concatenate([site.seats("server")[:MONITOR], site.seats("plc")]))
        wire.talk(times, MONITOR, seats, 0, 56, 56, 0.001, proto=ICMP, src_port=8)
        times, seats = self._every(HOUR, site.seats("printer"))
        wire.talk(times, MONITOR, seats, 161, 400, 900, 0.1, 8, UDP)
        wire.cause = "between servers"
        times, seats = self._every(10 * MINUTE, np.array([HISTORIAN]))
        wire.talk(times, seats, BROKER, 1883, 200, self._sizes(15 * KB, seats, 0.2), 1, 5)
        wire.talk(times + 30, ERP, HISTORIAN, 5432, KB, self._sizes(40 * KB, seats, 0.5), 0.5, 6)
        wire.talk(times + 60, DIRECTORY, self._time_server, 123, 48, 48, 0.02, proto=UDP)

    @property
    def _is_workday(self) -> bool:
        return self._midnight // DAY % 7 < 5

    def _staff(self) -> None:
        wire, rng, staff = self.wire, self.rng, self.site.seats("staff")
        leaving = staff[rng.random(len(staff)) < 0.008]
        self._away_until[leaving] = self._midnight + rng.integers(3, 15, len(leaving)) * DAY
        is_in = rng.random(len(staff)) < (0.9 if self._is_workday else 0.03)
        present = staff[is_in & (self._away_until[staff] <= self._midnight)]
        arrivals = self._midnight + self._usual_arrival[present] + rng.uniform(-0.4, 0.6, len(present)) * HOUR
        stays = np.minimum(wire.about(8.5 * HOUR, len(present), 0.15), 13 * HOUR)

        def now_and_then(a_day: float) -> tuple[np.ndarray, np.ndarray]:
            rows = np.repeat(np.arange(len(present)), rng.poisson(a_day * self._size[present]))
            return arrivals[rows] + 30 + stays[rows] * rng.random(len(rows)), present[rows]

        wire.cause = "logging in"
        wire.join(arrivals, present)
        wire.talk(arrivals + 4, present, EVERYONE, 137, 150, 0, 1.5, 3, UDP, src_port=137)
        wire.arp(arrivals + 9.99, present, DIRECTORY)
        for wait, port in enumerate((88, 389, 445), 10):
            wire.talk(arrivals + wait, present, DIRECTORY, port, self._sizes(3 * KB, present), 6 * KB, 0.3, 4)
        wire.cause = "browsing"
        times, seats = now_and_then(14)
        rows = np.repeat(np.arange(len(seats)), rng.geometric(0.2, len(seats)))  # a page draws on several hosts
        times, seats = times[rows] + rng.exponential(1.5, len(rows)), seats[rows]
        hosts = self._web[(_WEB_SITES ** rng.random(len(rows))).astype(int) - 1]
        hosts = hosts + rng.integers(8, size=len(rows)) * (hosts % 3 == 0)  # some are spread over a few addresses
        self._look_up(times[::2], seats[::2])
        sent, received = wire.about(2.5 * KB, len(rows), 0.9), wire.about(30 * KB, len(rows), 1.8)
        seconds, ports = wire.about(1, len(rows), 1) + received / (5 * MB), np.where(hosts % 20 == 0, 80, 443)
        is_quic = hosts % 5 == 1
        for proto, are in ((TCP, ~is_quic), (UDP, is_quic)):
            wire.talk(times[are], seats[are], hosts[are], ports[are], sent[are], received[are], seconds[are], 4, proto)
        wire.cause = "mail"
        times, seats = now_and_then(12)
        sent, received = wire.about(5 * KB, len(seats), 1.6), wire.about(20 * KB, len(seats), 1.5)
        wire.talk(times, seats, rng.choice(self._mail, len(seats)), 443, sent, received, 2, 6)
        wire.cause = "file sharing"
        times, seats = now_and_then(10)
        sizes, is_saved = wire.about(200 * KB, len(seats), 1.8), rng.random(len(seats)) < 0.3
        sent, received = (np.where(is_this_way, sizes, 4 * KB) for is_this_way in (is_saved, ~is_saved))
        wire.talk(times, seats, FILES, 445, sent, received, 0.5 + sizes / (30 * MB), 15)
        wire.arp(times[::4] - 0.01, seats[::4], FILES)
        wire.cause = "business software"
        times, seats = now_and_then(5)
        wire.talk(times, seats, ERP, 8443, 3 * KB, wire.about(50 * KB, len(seats), 1), 1, 6)
        wire.cause = "printing"
        times, seats = now_and_then(0.5)
        printers = self.site.seats("printer")
        nearest = printers[(seats + (rng.random(len(seats)) < 0.05)) % len(printers)]  # or the next, now and then
        wire.arp(times - 0.01, seats, nearest)
        wire.talk(times, seats, nearest, 9100, wire.about(400 * KB, len(seats), 1.2), 0, 3)
