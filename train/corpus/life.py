"""Imagined sites: real flows, rearranged into the ordinary changes that a few short recordings can't show."""

import numpy as np

from edge_agent.features.services import CONTROL_PORTS, SHARING_PORTS, is_private
from edge_agent.flows.record import ARP, ARP_REPLY, ARP_REQUEST, FLOW, ICMP, IPV4_PREFIX, SYN, TCP, UDP, joined
from train.corpus.stock import GATEWAY, LAN, Dice, Habit, Stock, at_times, between, plain, resized, unanswered

_MOST_FLOWS = 700  # of one habit
_LONGEST_PERIOD = 4 * 3600.0
_MOST_DEVICES = 5000
_INTRANET, _FLEET = LAN + 0xD000, LAN + 0xE000  # above the recordings' subnets


class Site:
    """Normal flows from time 0 to `end`, of which the part before `split` is the baseline."""

    def __init__(self, stock: Stock, dice: Dice) -> None:
        self._stock, self._dice = stock, dice
        self.split = dice.between(90 if dice.chance(0.8) else 4 * 3600, 2 * 86400)
        self.end = self.split + min(max(self.split * dice.between(0.3, 4), 600), 2 * 86400)
        self._is_closed = dice.chance(0.2)  # a plant that doesn't reach the internet
        is_office = dice.chance(0.15) and not self._is_closed
        self._partners: list[tuple[int, int]] = []
        self.devices = [LAN + 10 + number for number in range(dice.count(2, 12))]
        self._cloud, self._clouds_servers = self._polling(to_outside=True), dice.outside(dice.count(2, 12))
        parts = []
        for number, device in enumerate(self.devices):
            if dice.chance(0.3) and not self._is_closed:
                parts.append(self._recording(device, number))
            else:
                parts += [self._routine(device, dice.pick(stock.upkeep)) for _ in range(dice.count(1, 5))]
                parts += [
                    self._routine(device, dice.pick(stock.work)) for _ in range(dice.count(1, 4) - dice.chance(0.3))
                ]
                if dice.chance(0.7 if self._is_closed else 0.2):
                    parts.append(self._routine(device, self._polling()))
                if dice.chance(0.5) and not self._is_closed:  # a line to its maker's cloud
                    cloud = self._cloud if dice.chance(0.7) else self._polling(to_outside=True)
                    parts.append(self._routine(device, cloud))
                if dice.chance(0.7 if is_office else 0.1) and not self._is_closed:
                    parts += [*self._browsing(device), self._occasion(device)]
                if is_office and number:
                    parts.append(self._paperwork(device, self.devices[0]))
        if dice.chance(0.3):
            parts.append(self._fleet(_FLEET + np.arange(dice.count(3, _MOST_DEVICES - len(self.devices)))))
        outward = () if self._is_closed else (self._stray, self._visitor, self._errand)
        if dice.chance(0.2) and not self._is_closed:
            parts.append(self._mirroring())
        for event in (self._upkeep, self._upkeep, self._upkeep, self._favour, self._favour, *outward):
            parts += [event() for _ in range(dice.count(1, 4) - 1)]
        parts.append(self._occasion(dice.pick(self.devices)))
        flows = joined(parts)
        self.flows = flows.compress((flows["end"] >= 0) & (flows["end"] < self.end))

    def _later(self) -> float:
        return float(self._dice.rng.uniform(self.split, self.end))

    def _recording(self, device: int, number: int) -> np.ndarray:
        """A real capture, on a subnet and with MACs of its own, played from a random point."""
        flows = self._dice.pick(self._stock.recordings)
        count = min(len(flows), 2 * _MOST_FLOWS)
        flows = joined([flows[self._dice.rng.integers(len(flows) - count + 1) :][:count]])
        ends = flows["end"] - flows["end"][0]
        if ends[-1] < self.end:  # spread its sessions out
            pauses = np.diff(ends, prepend=0) > 20
            ends += np.cumsum(pauses) / max(pauses.sum(), 1) * (self.end - ends[-1])
        for end in ("src", "dest"):
            hi, lo, mac = (flows[f"{end}_{part}"] for part in ("hi", "lo", "mac"))
            moves = is_private(hi, lo) & (hi == 0) & (lo & 0xFFFFFFFF != 0)
            flows[f"{end}_lo"] = np.where(moves, (lo & 0xFFF) + (LAN + (number + 1 << 12)), lo)
            flows[f"{end}_mac"] = np.where(mac != 0, mac ^ np.uint64(number + 1 << 24), mac)
        at_times(flows, ends - self._dice.rng.uniform(0, max(ends[-1] - self.end, 0)))
        if self.split < self._dice.between(1800, 2 * 86400):
            return flows
        # The recordings are of devices being set up. In a long baseline, a settled one has done nearly all it does.
        earlier = flows.compress((flows["end"] > self.split) & (self._dice.rng.random(len(flows)) < 0.7))
        return joined([flows, at_times(earlier, earlier["end"] % self.split)])

    def _routine(self, device: int, habit: Habit) -> np.ndarray:
        """One service, used regularly or in bursts, with the rotating peers, jitter and outages of real life."""
        dice, rng = self._dice, self._dice.rng
        burst = 1 if dice.chance(0.6) else dice.count(2, 12)
        rounds = dice.count(4 + int(self.end / _LONGEST_PERIOD), _MOST_FLOWS // burst)
        period = self.end / rounds
        starts = dice.times(rng.uniform(0, period), period, rounds)
        sizes = np.full(rounds, burst) if dice.chance(0.5) else rng.geometric(1 / burst, rounds)
        if dice.chance(0.3):  # busier for a while
            extra = dice.times(rng.uniform(0, self.end), period / dice.between(0.5, 2), max(rounds // 4, 1))
            starts, sizes = np.append(starts, extra), np.append(sizes, rng.choice(sizes, len(extra)))
        ends = np.sort(np.repeat(starts, sizes) + rng.uniform(0, dice.between(0.5, 20), sizes.sum()))
        flows = dice.sample(habit.flows if dice.chance(0.6) else dice.sample(habit.flows, 1), len(ends))
        if not habit.is_upkeep and not habit.is_polling:
            self._vary(flows, habit)
        flows = between(
            at_times(flows, ends), device, None if habit.to_group else self._peers(device, habit, len(ends))
        )
        if dice.chance(0.4):  # a retry, here and there
            rows = rng.integers(len(flows), size=dice.count(1, 3))
            again = dice.between(1, 10)
            size = dice.between(1, 5) if flows["proto"][0] == TCP and not habit.is_polling else 1  # or a TLS handshake
            flows[rows] = resized(resized(flows[rows], "src", again, size), "dest", again, size)
        if flows["dest_port"][0] == 53 and dice.chance(0.4):
            flows = joined([flows, self._look_ups(flows)])
        if flows["continued"].all() and flows["proto"][0] == TCP:
            self._reconnect(flows, burst, habit.to_outside and not self._is_closed)
        return self._with_outage(flows, period) if dice.chance(0.2) and not habit.to_group else flows

    def _reconnect(self, flows: np.ndarray, burst: int, to_outside: bool) -> None:
        """A lasting connection is set up anew now and then, and whenever it moves to another server."""
        dice, peers = self._dice, flows["dest_lo"]
        is_steady = (flows["end"] < self.split) & dice.chance(0.6)  # most baselines see it only as it goes on
        if to_outside:
            between(flows, None, np.where(is_steady, peers[0], peers))
        restarts = (dice.rng.integers(len(flows), size=(dice.count(1, 3), 1)) + np.arange(burst)).ravel() % len(flows)
        moves = np.setdiff1d(np.unique(peers, return_index=True)[1], 0)
        rows = np.union1d(restarts[~is_steady[restarts]], moves)
        is_secured = dice.chance(0.8 if to_outside else 0.1)
        for side, most in (("src", 3000), ("dest", 8000)):  # certificates, or a greeting
            packets = dice.count(5, 20) if is_secured else dice.count(1, 8)
            flows[f"{side}_packets"][rows] += packets
            flows[f"{side}_bytes"][rows] += 52 * packets + dice.count(*((most // 10, most) if is_secured else (1, 200)))
        flows["continued"][rows] = False
        flows["src_flags"][rows] |= SYN

    def _look_ups(self, usual: np.ndarray) -> np.ndarray:
        """A run of longer names, as when a program resolves the addresses in a list."""
        dice, count = self._dice, self._dice.count(2, 80)
        flows = dice.sample(usual, count)
        flows["src_bytes"] += flows["src_packets"] * np.uint64(dice.count(10, 60))
        return at_times(flows, dice.times(self._later(), dice.between(0.1, 20), count))

    def _with_outage(self, flows: np.ndarray, period: float) -> np.ndarray:
        """The server or the uplink is away for a while, and the device may try again and again."""
        dice = self._dice
        start, length = dice.rng.uniform(0, self.end), max(period * dice.between(1, 10), dice.between(20, 1200))
        is_lost = (flows["end"] > start) & (flows["end"] < start + length)
        unanswered(flows, is_lost)
        if flows["proto"][0] == UDP and dice.chance(0.5):  # it asks again from the same port, every second or so
            seconds = dice.count(2, 60)
            flows[is_lost] = resized(
                flows[is_lost], "src", seconds * dice.between(0.5, 2) / flows["src_packets"][is_lost].clip(1)
            )
            flows["start"][is_lost], flows["continued"][is_lost] = flows["end"][is_lost] - seconds, dice.chance(0.5)
        if dice.chance(0.4) or not is_lost.any():
            return flows
        wait = dice.between(3, 60)
        count = min(int(length / wait) + 1, 150)
        retries = dice.sample(dice.sample(flows.compress(is_lost), 2), count)
        return joined([flows, at_times(retries, dice.times(start, wait, count))])

    def _polling(self, to_outside: bool = False) -> Habit:
        """A machine that asks another the same few things for ever, as in Modbus or MQTT."""
        dice = self._dice
        flows = dice.sample(plain(1, TCP, 1, 0x1B), 20)
        packets, lasts = dice.count(1, 10 if to_outside else 100), to_outside or dice.chance(0.5)
        packets += 0 if lasts else 3
        for side in ("src", "dest"):
            flows[f"{side}_packets"] = np.ceil(
                packets * dice.between(0.5, 1) * dice.rng.lognormal(0, dice.between(0.01, 0.3), 20)
            )
            flows[f"{side}_bytes"] = (
                flows[f"{side}_packets"] * dice.between(44, 160) * dice.rng.lognormal(0, dice.between(0.005, 0.1), 20)
            )
        ports = (443, 8883, dice.count(1024, 40000)) if to_outside else (dice.pick(CONTROL_PORTS), 502, 1883)
        flows["src_port"], flows["dest_port"] = 40000, dice.pick(ports)
        flows["src_flags"] = flows["dest_flags"] = 0x18 if lasts else 0x1B
        flows["continued"], flows["start"] = lasts, -dice.between(*((10, 60) if lasts else (0.005, 2)))
        return Habit(flows, to_outside=to_outside, is_polling=True)

    def _fleet(self, members: np.ndarray) -> np.ndarray:
        """Many like devices with one habit: they report to a server or are polled by it, in turn or all at once."""
        dice, server = self._dice, self._dice.pick(self.devices)
        habit = self._polling() if dice.chance(0.7) else dice.pick(self._stock.work)
        rounds = dice.count(4, max(8 * _MOST_FLOWS // len(members), 4))
        period = self.end / rounds
        turns = dice.rng.uniform(0, min(dice.between(1, 2 * period), period), len(members))
        ends = (dice.times(0, period, rounds)[:, None] + turns).ravel()
        flows, each = at_times(dice.sample(habit.flows, len(ends)), ends), np.tile(members, rounds)
        self.devices += dice.rng.choice(members, min(len(members), 8), replace=False).tolist()
        flows = between(flows, server, each) if dice.chance(0.4) else between(flows, each, server)
        if dice.chance(0.3):  # the server is away for a while
            start = dice.rng.uniform(0, self.end)
            unanswered(flows, (ends > start) & (ends < start + dice.between(20, 1200)))
        return flows

    def _paperwork(self, device: int, server: int) -> np.ndarray:
        """A person opens, saves and prints files, of which few are large."""
        dice, count = self._dice, self._dice.count(5, 150)
        flows = dice.sample(dice.pick(self._stock.web).flows, count)
        flows["proto"], flows["dest_port"] = TCP, dice.pick(SHARING_PORTS)
        size, is_saved = dice.rng.lognormal(1, dice.between(0.5, 1.5), count), dice.rng.random(count) < 0.4
        resized(flows, "src", size, np.where(is_saved, 5, 1))
        resized(flows, "dest", size, np.where(is_saved, 1, 5))
        self._partners.append((device, server))
        return between(at_times(flows, dice.rng.uniform(0, self.end, count)), device, server)

    def _vary(self, flows: np.ndarray, habit: Habit) -> None:
        dice = self._dice
        if dice.chance(0.5):
            scale = dice.rng.lognormal(0, dice.between(0.03, 0.8), len(flows))
            resized(resized(flows, "src", scale), "dest", scale, dice.rng.lognormal(0, 0.05, len(flows)))
        if dice.chance(0.4) and not habit.to_group:
            ports = (1883, 8883, dice.count(1024, 30000), 443)
            flows["dest_port"] = np.where(np.isin(flows["proto"], (TCP, UDP)), dice.pick(ports), flows["dest_port"])
        if dice.chance(0.25):  # one connection that stays open
            flows["continued"], flows["src_flags"] = True, flows["src_flags"] & 0xF8
            flows["start"] = flows["end"] - dice.between(0.1, 60)

    def _peers(self, device: int, habit: Habit, count: int) -> np.ndarray:
        dice = self._dice
        if not habit.to_outside or self._is_closed:
            others = [GATEWAY, *(other for other in self.devices if other != device)]
            known = dice.rng.choice(others, 1 if dice.chance(0.6) else dice.count(2, 8))
            if habit.is_upkeep:  # neighbours turn up now and then
                known = np.append(np.repeat(known, dice.count(5, 100)), others)
            else:
                self._partners += [(device, int(peer)) for peer in known]
            return dice.rng.choice(known, count).astype(np.uint64)
        is_shared = habit is self._cloud or dice.chance(0.2)  # with like devices

        def servers(size: int) -> np.ndarray:
            return dice.rng.choice(self._clouds_servers, size) if is_shared else dice.outside(size)

        if dice.chance(0.4):  # moves to another server now and then, maybe for the first time after the baseline
            moves = np.cumsum(dice.rng.random(count) < dice.between(0.5, 30) / count)
            return servers(moves[-1] + 1)[moves]
        pool = servers(1 if dice.chance(0.4) else dice.count(2, 40))
        choice = np.minimum(dice.rng.zipf(1.4, count) - 1, len(pool) - 1)
        return np.where(np.arange(count) > count * dice.between(0.3, 3), servers(len(pool))[choice], pool[choice])

    def _browsing(self, device: int) -> list[np.ndarray]:
        """A person at a computer or phone: sessions of many servers and sizes."""
        dice, parts = self._dice, []
        servers = dice.outside(3000)
        if dice.chance(0.3):  # and the intranet
            servers = np.where(dice.rng.random(3000) < 0.1, np.uint64(_INTRANET) + servers % 20, servers)
        for _ in range(dice.count(3, 20)):
            count = dice.count(3, 120)
            flows = dice.sample(joined([dice.pick(self._stock.web).flows[:20] for _ in range(5)]), count)
            flows["dest_port"], flows["proto"] = dice.pick((443, 443, 443, 80)), dice.pick((TCP, TCP, UDP))
            scale = dice.rng.lognormal(0.5, 1.8, count)
            resized(resized(flows, "src", scale**0.8), "dest", scale, 3)
            flows["start"] = flows["end"] - np.minimum(dice.rng.lognormal(1.5, 2, count), 3600)
            unanswered(flows, dice.rng.random(count) < dice.between(0.005, 0.2))
            ends = dice.times(dice.rng.uniform(0, self.end), dice.between(0.2, 20), count)
            parts.append(between(at_times(flows, ends), device, servers[dice.rng.zipf(1.2, count) % len(servers)]))
        return parts

    def _occasion(self, device: int) -> np.ndarray:
        """What happens a few times a day, and so escapes a short baseline: a neighbour's web page, a clip uploaded."""
        dice = self._dice
        if self.split > dice.between(1200, 3 * 3600):
            return np.zeros(0, FLOW)
        is_upload = dice.chance(0.3) and not self._is_closed
        count = dice.count(1, 3 if is_upload else 20)
        flows = dice.sample(dice.pick(self._stock.web).flows, count)
        flows["proto"], flows["dest_port"], flows["continued"] = (
            TCP,
            443 if is_upload else dice.pick((80, 80, 443)),
            False,
        )
        if is_upload:
            more = dice.between(3, 30)
            resized(resized(flows, "src", more, 10), "dest", more / 2, 0.2)
        peer = dice.outside()[0] if is_upload else dice.pick([other for other in self.devices if other != device])
        return between(at_times(flows, dice.times(self._later(), dice.between(1, 120), count)), device, peer)

    def _upkeep(self) -> np.ndarray:
        """A restart, a lease, a wake-up or a neighbour that is off: upkeep that the baseline may never have seen."""
        dice, device, start = self._dice, self._dice.pick([*self.devices, GATEWAY, LAN + 200]), self._later()
        parts = []
        for _ in range(dice.count(1, 7)):
            habit = dice.pick(self._stock.upkeep)
            count = dice.count(1, 80 if habit.to_group else 12)
            flows = at_times(dice.sample(habit.flows, count), dice.times(start, dice.between(2, 100), count))
            peers = (
                dice.outside(4)
                if habit.to_outside and not self._is_closed
                else np.array([GATEWAY, *self.devices, LAN + 201])[: dice.count(1, 5)]
            )
            resized(
                flows,
                "src",
                dice.between(0.5, 6),
                dice.between(0.8, 2 if habit.to_group else 1.2) if habit.flows["proto"][0] != ARP else 1,
            )
            parts.append(between(flows, device, None if habit.to_group else dice.rng.choice(peers, count)))
        if dice.chance(0.4):
            count = dice.count(1, 40)
            asking = resized(plain(count, ARP, 28, ARP_REQUEST), "src", dice.count(1, 4))
            asking["dest_packets"], asking["dest_bytes"], asking["dest_flags"] = 1, 28, ARP_REPLY
            if dice.chance(0.5):  # a system asks for an absent neighbour about once a second
                seconds = 60 if dice.chance(0.4) else dice.count(1, 60)
                resized(unanswered(asking, slice(None)), "src", seconds / asking["src_packets"])
                asking["start"] = asking["end"] - seconds + 1
            asking = at_times(asking, dice.times(start, max(dice.between(4, 120), 1 - asking["start"][0]), count))
            parts.append(between(asking, device, dice.pick([*self.devices, GATEWAY, LAN + 202])))
        return joined(parts)

    def _stray(self) -> np.ndarray:
        """Late answers, errors from routers on the way, and the tail of a connection older than the capture."""
        dice, count = self._dice, self._dice.count(1, 10)
        device: int | np.ndarray
        far: int | np.ndarray
        device, far = dice.pick(self.devices), GATEWAY if dice.chance(0.4) else int(dice.outside()[0])
        if dice.chance(0.3):  # frames damaged on the air
            flows = plain(count, TCP, 40)
            flows["proto"], flows["src_flags"] = (
                dice.rng.choice([TCP, TCP, UDP, 200], count),
                dice.pick((SYN, 0x10, 0x14)),
            )
            flows["dest_port"] = dice.rng.integers(1, 65535, count)
            anywhere = (IPV4_PREFIX + dice.rng.integers(11 << 24, 1 << 32, count)).astype(np.uint64)
            is_from_device = flows["src_flags"][0] != SYN and dice.chance(0.6)
            device, far = anywhere, device if is_from_device else dice.outside(count)
        elif dice.chance(0.4):
            flows = resized(plain(count, UDP, dice.count(48, 400)), "src", dice.count(1, 5))
            flows["src_port"], flows["dest_port"] = (
                dice.pick((53, 123, 443, 1900)),
                dice.rng.integers(1024, 65535, count),
            )
        elif dice.chance(0.5):
            flows = resized(plain(count, ICMP, dice.count(56, 576)), "src", dice.count(1, 25))
            flows["src_port"] = dice.pick((3, 11))
            device, far = (far, device) if dice.chance(0.5) else (device, far)
        else:
            flows = dice.sample(dice.pick(self._stock.web).flows, dice.count(1, 3))
            flows["src_flags"] &= 0xFD
            device, far = int(dice.outside()[0]), device
        return between(at_times(flows, dice.times(self._later(), dice.between(1, 60), len(flows))), far, device)

    def _visitor(self) -> np.ndarray:
        """A phone, or a device that slept through the baseline, talking to the web."""
        dice, count = self._dice, self._dice.count(1, 20)
        flows = dice.sample(dice.pick(self._stock.web).flows, count)
        flows = at_times(flows, dice.times(self._later(), dice.between(0.5, 30), count))
        return between(flows, LAN + dice.count(150, 160), dice.rng.choice(dice.outside(dice.count(1, 6)), count))

    def _errand(self) -> np.ndarray:
        """A check for updates."""
        dice, count = self._dice, self._dice.count(1, 2)
        flows = resized(dice.sample(dice.pick(self._stock.web).flows, count), "dest", dice.between(1, 30), 3)
        flows["start"] = np.maximum(flows["start"], flows["end"] - 120)
        flows = at_times(flows, dice.times(self._later(), 2, count))
        return between(flows, dice.pick(self.devices), dice.outside()[0])

    def _mirroring(self) -> np.ndarray:
        """Packages from an FTP mirror: a login now and then, and a connection to another port for each file."""
        dice, count = self._dice, self._dice.count(2, 150)
        is_login = np.arange(count) % dice.count(2, 50) == 0
        flows = plain(count, TCP, 1, 0x1B)
        received = np.where(is_login, dice.count(10, 60), 3 + dice.rng.lognormal(dice.between(0.5, 4), 1.5, count) // 1)
        flows["dest_packets"], flows["src_packets"] = received, np.where(is_login, received, 2 + received // 2)
        flows["src_bytes"] = flows["src_packets"] * (dice.count(52, 72) + 8 * is_login)
        flows["dest_bytes"] = np.where(is_login, received * dice.count(70, 130), (received - 2.8) * 1480)
        flows["src_port"], flows["dest_flags"] = 40000, 0x1B
        flows["dest_port"] = np.where(is_login, 21, dice.rng.integers(dice.pick((1024, 40000)), 65535, count))
        flows["start"] = -np.minimum(received * dice.between(0.002, 0.2), 600)
        flows = at_times(flows, dice.times(self._later(), dice.between(0.3, 30), count))
        return between(flows, dice.pick([*self.devices, LAN + 161]), dice.outside()[0])

    def _favour(self) -> np.ndarray:
        """Between neighbours: waking one, casting to one, pinging some, or a look at the files of one it works with."""
        dice = self._dice
        device, other = dice.rng.choice(self.devices, 2, replace=False)
        count = dice.count(1, 6)
        if dice.chance(0.4):
            flows = resized(
                plain(count, UDP, dice.count(29, 1400)), "src", dice.count(1, 4 if dice.chance(0.5) else 300)
            )
            flows["src_port"], flows["dest_port"] = 50000, dice.count(1, 65535) | 1024 * dice.chance(0.7)
            flows["start"] = -dice.between(0.01, 30) * (flows["src_packets"] > 1)
        elif dice.chance(0.3):
            flows = resized(plain(count, ICMP, 84), "src", dice.count(1, 30))
            flows["src_port"], flows["start"] = 8, 1.0 - flows["src_packets"]
            answers = dice.rng.random(count) < 0.7
            flows["dest_packets"], flows["dest_bytes"] = flows["src_packets"] * answers, flows["src_bytes"] * answers
            device, other = dice.pick((device, LAN + 170)), dice.rng.choice([GATEWAY, *self.devices][:4], count)
        else:
            if not self._partners:
                return np.zeros(0, FLOW)
            device, other = dice.rng.permutation(dice.pick(self._partners))
            flows = dice.sample(dice.pick(self._stock.web).flows, dice.count(1, 2))
            flows["dest_port"] = dice.pick(SHARING_PORTS)
        return between(at_times(flows, dice.times(self._later(), dice.between(2, 60), len(flows))), device, other)
