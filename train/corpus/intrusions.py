"""Generated intrusions: what the classifier learns to tell from normal life.

They're drawn from wide ranges of who, to whom, how often and how much, not from any recorded attack.
"""

import numpy as np

from edge_agent.features.activity import to_groups
from edge_agent.features.services import CONTROL_PORTS, SHARING_PORTS, WEB_PORTS
from edge_agent.flows.record import ACK, ARP, ARP_REPLY, ARP_REQUEST, ICMP, RST, SYN, TCP, UDP
from edge_agent.flows.table import ACTIVE_TIMEOUT, BUSY_PACKETS, IDLE_TIMEOUT
from train.corpus.life import Site
from train.corpus.stock import GATEWAY, LAN, Dice, Stock, at_times, between, plain, resized, unanswered


class Intruder:
    def __init__(self, site: Site, stock: Stock, dice: Dice) -> None:
        self._site, self._stock, self._dice = site, stock, dice

    def strike(self) -> np.ndarray:
        shares = {
            self._sweep: 1,
            self._port_scan: 1,
            self._flood: 2,
            self._storm: 1,
            self._forged_flood: 1,
            self._hammering: 1,
            self._campaign: 2,
            self._impersonation: 1,
            self._contact: 4,
            self._look_in: 3 if self._site.split > 4 * 3600 else 0,
            self._beacon: 3,
            self._upload: 2,
            self._overuse: 3,
            self._haul: 1,
            self._tunnel: 1,
        }
        return self._dice.pick([kind for kind, share in shares.items() for _ in range(share)])()

    def _actor(self) -> int:
        """An infected device, a machine plugged in, or someone outside."""
        dice = self._dice
        if dice.chance(0.7):
            return dice.pick(self._site.devices)
        return LAN + dice.count(220, 250) if dice.chance(0.7) else int(dice.outside()[0])

    def _neighbour(self, actor: int) -> int:
        return self._dice.pick([device for device in (*self._site.devices, GATEWAY) if device != actor])

    def _victim(self, actor: int) -> int:
        is_inside = actor >> 16 == LAN >> 16
        return int(self._dice.outside()[0]) if is_inside and self._dice.chance(0.35) else self._neighbour(actor)

    def _port(self) -> int:
        dice = self._dice
        known = dice.pick(dice.pick((CONTROL_PORTS, CONTROL_PORTS, WEB_PORTS, WEB_PORTS, SHARING_PORTS)))
        return known if dice.chance(0.6) else dice.count(dice.pick((1, 1024)), 65535)

    def _paced(self, flows: np.ndarray, shortest: float, longest: float) -> np.ndarray:
        start = self._dice.rng.uniform(self._site.split, self._site.end)
        return at_times(flows, self._dice.times(start, self._dice.between(shortest, longest), len(flows)))

    def _probes(self, count: int, proto: int) -> np.ndarray:
        dice = self._dice
        flags = {TCP: dice.pick((SYN, SYN, SYN, SYN, ACK, 0)), ARP: ARP_REQUEST}.get(proto, 0)
        flows = plain(count, proto, {TCP: dice.count(40, 60), ARP: 28}.get(proto) or dice.count(28, 1400), flags)
        resized(flows, "src", dice.count(1, 3))
        if proto == ICMP:
            flows["src_port"] = 8
        elif proto != ARP:
            flows["src_port"], flows["dest_port"] = dice.rng.integers(1024, 65535, count), self._port()
        answered = dice.rng.random(count) < dice.pick((0, 0.05, 0.3, 1 if proto == TCP else 0.5))
        flows["dest_packets"], flows["dest_bytes"] = answered, answered * flows["src_bytes"] // flows["src_packets"]
        flows["dest_flags"] = answered * {TCP: dice.pick((RST, RST, SYN)) | ACK, ARP: ARP_REPLY}.get(proto, 0)
        return flows

    def _session(self, count: int) -> np.ndarray:
        dice = self._dice
        flows = dice.sample(dice.pick(self._stock.work).flows, count)
        if dice.chance(0.8):
            flows["proto"], flows["src_port"], flows["dest_port"] = TCP, 40000, self._port()
            flows["src_flags"], flows["dest_flags"] = 0x1B if dice.chance(0.8) else 0x18, 0x1B
            flows["dest_packets"] = np.maximum(flows["dest_packets"], flows["src_packets"] // 2 + 1)
            flows["dest_bytes"] = np.maximum(flows["dest_bytes"], flows["dest_packets"] * 44)
        flows["continued"] = False
        return resized(resized(flows, "src", dice.between(0.5, 4)), "dest", dice.between(0.5, 4))

    def _sweep(self) -> np.ndarray:
        dice, count = self._dice, self._dice.count(12, 250)
        proto = dice.pick((TCP, TCP, TCP, UDP, ICMP, ARP, ARP))
        flows = self._probes(count, proto)
        targets = LAN + 1 + np.arange(count) if proto == ARP or dice.chance(0.6) else dice.outside(count)
        return between(self._paced(flows, 0.002, 200), self._actor(), targets)

    def _port_scan(self) -> np.ndarray:
        dice, actor, count = self._dice, self._actor(), self._dice.count(10, 1000)
        flows = self._probes(count, dice.pick((TCP, TCP, TCP, UDP)))
        flows["dest_port"] = dice.rng.integers(1, dice.pick((1024, 10000, 65535)), count)
        return between(self._paced(flows, 0.001, 200), actor, self._victim(actor))

    def _flood(self) -> np.ndarray:
        dice, actor = self._dice, self._actor()
        proto = dice.pick((TCP, TCP, UDP, UDP, ICMP, ARP))
        if proto in (TCP, UDP) and dice.chance(0.5):
            flows = self._paced(self._probes(dice.count(50, 3000), proto), 0.0005, 0.5)
        else:
            flows = self._torrent(self._probes(dice.count(1, 200), proto))
        return between(flows, actor, self._neighbour(actor) if proto == ARP else self._victim(actor))

    def _torrent(self, flows: np.ndarray) -> np.ndarray:
        """One conversation at a high rate, cut into records as the flow table would."""
        dice, rate = self._dice, self._dice.between(2, 100 if self._dice.chance(0.5) else 10000)
        seconds = float(np.clip(BUSY_PACKETS / rate, IDLE_TIMEOUT, ACTIVE_TIMEOUT))
        packets = rate * seconds * dice.rng.uniform(0.9, 1.1, len(flows))
        resized(flows, "src", packets / np.maximum(flows["src_packets"], 1))
        resized(flows, "dest", packets * dice.between(0.02, 1) / np.maximum(flows["dest_packets"], 1))
        flows["start"], flows["continued"][1:] = flows["end"] - seconds, dice.chance(0.7)
        return self._paced(flows, seconds, seconds)

    def _storm(self) -> np.ndarray:
        """Any of the site's own conversations, upkeep too, turned into a flood."""
        own = self._site.flows.compress(self._site.flows["end"] < self._site.split)
        if not len(own):
            return self._flood()
        return self._torrent(self._dice.sample(self._dice.sample(own, 1), self._dice.count(3, 200)))

    def _forged_flood(self) -> np.ndarray:
        dice, count = self._dice, self._dice.count(50, 3000)
        flows = self._paced(self._probes(count, dice.pick((TCP, TCP, UDP, ICMP))), 0.0005, 0.5)
        if flows["proto"][0] == UDP and dice.chance(0.5):  # reflected
            flows["src_port"], flows["dest_port"] = dice.pick((53, 123, 1900)), dice.count(1024, 65535)
        sources = dice.outside(count) if dice.chance(0.8) else LAN + dice.rng.integers(1 << 16, 1 << 24, count)
        spread = dice.outside(count) if dice.chance(0.5) else LAN + dice.rng.integers(1, 255, count)
        return between(flows, sources, spread if dice.chance(0.3) else self._victim(LAN))

    def _hammering(self) -> np.ndarray:
        """Password guessing, or a sweep of registers or web paths."""
        actor = self._actor()
        return between(self._paced(self._session(self._dice.count(10, 200)), 0.1, 20), actor, self._neighbour(actor))

    def _campaign(self) -> np.ndarray:
        """A tool that works at a few servers, inside or out, for hundreds of requests, whether or not they answer."""
        dice, actor, count = self._dice, self._actor(), self._dice.count(100, 2500)
        flows = self._session(count)
        if dice.chance(0.6):
            flows = dice.sample(dice.sample(dice.pick(self._stock.web).flows, dice.count(1, 10)), count)
            flows["proto"], flows["dest_port"], flows["continued"] = TCP, dice.pick((80, 80, 443)), False
        is_lost = dice.rng.random(count) < dice.pick((0, 0, 0.1, 0.5, 1))
        unanswered(flows, is_lost)
        victims = np.array([self._victim(actor) for _ in range(dice.count(1, 6))], np.uint64)
        return between(self._paced(flows, 0.05, 5), actor, dice.rng.choice(victims, count))

    def _impersonation(self) -> np.ndarray:
        dice, count = self._dice, self._dice.count(4, 100)
        victim = dice.pick(self._site.devices)
        owner = GATEWAY if dice.chance(0.7) else self._neighbour(victim)
        claims = resized(
            plain(count + 1, ARP, 28, dice.pick((ARP_REPLY, ARP_REPLY, ARP_REQUEST))), "src", dice.count(1, 30)
        )
        between(self._paced(claims, 2, 60), owner, victim if dice.chance(0.8) else owner)
        claims["src_mac"][0 if dice.chance(0.3) else 1 :] = (
            LAN + 230 if dice.chance(0.5) else self._neighbour(owner)
        ) & 0xFFFFFFFF
        return claims

    def _contact(self) -> np.ndarray:
        """A few ordinary-looking connections to a neighbour."""
        dice, actor = self._dice, self._actor()
        count = dice.count(1, 8)
        flows = self._session(count)
        if dice.chance(0.2):
            flows["dest_port"] = dice.pick(WEB_PORTS[:2])
        elif dice.chance(0.3):  # on a service that the site uses
            own = self._own_flows()
            own = own.compress((own["proto"] == TCP) & (own["dest_lo"] >> 16 == LAN >> 16))
            flows = dice.sample(dice.sample(own, 1), count) if len(own) else flows
        return between(self._paced(flows, 1, 300), actor, self._neighbour(actor))

    def _look_in(self) -> np.ndarray:
        """A neighbour's web page, opened by a device that did nothing of the kind in a long baseline."""
        dice, actor = self._dice, self._dice.pick(self._site.devices)
        flows = dice.sample(dice.pick(self._stock.web).flows, dice.count(1, 4))
        flows["proto"], flows["dest_port"], flows["continued"] = TCP, dice.pick((80, 80, 443)), False
        flows = resized(flows, "dest", dice.between(1, 4), dice.between(1, 4))
        return between(self._paced(flows, 1, 120), actor, self._neighbour(actor))

    def _beacon(self) -> np.ndarray:
        dice, count = self._dice, self._dice.count(3, 100)
        flows = self._session(count)
        if dice.chance(0.3):  # hiding among the web
            flows["dest_port"] = dice.pick((443, 443, 80))
        unanswered(flows, dice.rng.random(count) < dice.pick((0, 0, 0, 0.6, 1)))
        flows = between(self._paced(flows, 4, 3600), dice.pick(self._site.devices), dice.outside()[0])
        if dice.chance(0.2):  # or it stays connected, which a Zeek log shows as one long flow
            flows["start"][-1] -= dice.between(600, 40000)
            resized(resized(flows[-1:], "src", dice.between(20, 1000)), "dest", dice.between(20, 1000))
        return flows

    def _upload(self) -> np.ndarray:
        dice, actor = self._dice, self._dice.pick(self._site.devices)
        flows = self._session(dice.count(1, 30))
        flows["src_packets"] = dice.between(700, 30000)
        flows["src_bytes"] = flows["src_packets"].astype(np.uint64) * dice.count(700, 1500)
        flows["dest_packets"] = flows["src_packets"] // dice.count(1, 8)
        flows["dest_bytes"], flows["continued"][1:] = flows["dest_packets"] * 52, True
        flows["start"] = flows["end"] - dice.between(2, 60)
        if dice.chance(0.5):  # to a file-sharing site
            flows["dest_port"] = 443
            return between(self._paced(flows, 2, 20), actor, dice.outside()[0])
        return between(self._paced(flows, 2, 20), actor, self._victim(actor))

    def _own_flows(self) -> np.ndarray:
        flows = self._site.flows
        return flows.compress((flows["end"] < self._site.split) & ~to_groups(flows))

    def _haul(self) -> np.ndarray:
        """All that a neighbour holds, read over a channel of the site's own."""
        dice, own = self._dice, self._own_flows()
        own = own.compress((own["proto"] == TCP) & (own["dest_lo"] >> 16 == LAN >> 16) & (own["dest_packets"] > 0))
        if not len(own):
            return self._upload()
        flows, more = dice.sample(dice.sample(own, 1), dice.count(1, 5)), dice.between(200, 20000)
        resized(
            resized(flows, "src", more * dice.between(0.3, 1), dice.between(1, 2)), "dest", more, dice.between(1, 25)
        )
        return self._paced(flows, 5, 60)

    def _tunnel(self) -> np.ndarray:
        """Data carried in DNS names or in pings."""
        dice, own = self._dice, self._own_flows()
        own = own.compress((own["dest_port"] == 53) | ((own["proto"] == ICMP) & (own["src_port"] == 8)))
        if not len(own):
            return self._overuse()
        flows = dice.sample(dice.sample(own, 1), dice.count(10, 300))
        for side, most in (("src", 330), ("dest", 1000)):
            flows[f"{side}_packets"] = 1
            flows[f"{side}_bytes"] = dice.between(150, most) * dice.rng.uniform(0.85, 1.15, len(flows))
        flows["start"] = flows["end"] - 0.05
        return self._paced(flows, 0.2, 60)

    def _overuse(self) -> np.ndarray:
        """A channel of the site's own, far more often or with far more in it."""
        dice, own = self._dice, self._own_flows()
        own = own.compress(own["proto"] != ARP)
        if not len(own):
            return self._contact()
        one = dice.sample(own, 1)
        own = own.compress(
            (own["src_lo"] == one["src_lo"])
            & (own["dest_lo"] == one["dest_lo"])
            & (own["dest_port"] == one["dest_port"])
        )
        period = self._site.split / len(own)
        if dice.chance(0.35):
            return self._paced(dice.sample(own, dice.count(40, 500)), min(period / 300, 0.02), min(period / 15, 5))
        flows = dice.sample(own, dice.count(3, 60))
        if dice.chance(0.35):
            more = dice.between(8, 200)
            resized(resized(flows, "src", more), "dest", more)
        else:
            resized(flows, dice.pick(("src", "src", "dest")), dice.between(1, 4), dice.between(2.2, 12))
        return self._paced(flows, min(period / 4, 2), min(period, 120))
