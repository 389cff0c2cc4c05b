"""What devices normally do. A habit is called as `habit(wire, me, start, end, **settings)`."""

import math
from dataclasses import dataclass, replace
from ipaddress import ip_address
from random import Random

from tests.scenarios import messages
from tests.scenarios.tcp import CLIENT, SERVER, Connection
from tests.scenarios.wire import EVERYONE, Host, group

HOUR, DAY = 3600, 86400
# How busy people are in each hour of the day (UTC).
AT_HOME = [0.1, *[0.02] * 5, 0.3, 0.8, 0.6, *[0.3] * 8, 0.7, 1, 1, 1, 0.9, 0.6, 0.3]
AT_WORK = [*[0.02] * 6, 0.3, 0.7, 1, 1, 1, 0.9, 0.6, 0.9, 1, 1, 0.8, 0.4, 0.1, *[0.02] * 5]


def outside(router, rng, network=b"", length=4, ports=(80, 443, 8883)):
    """A host on the internet, at a random address that starts with `network`."""
    while not (address := ip_address(network + rng.randbytes(length - len(network)))).is_global or address.is_multicast:
        pass
    return Host(
        "outside", router.mac, address.packed, ports=ports, ttl=rng.randint(44, 58), delay=rng.uniform(0.008, 0.1)
    )


@dataclass(frozen=True)
class Cloud:
    """A named service whose address rotates within a few networks; with none, it may be anywhere."""

    name: str
    rotation: float
    networks: int = 2
    moves_at: float = math.inf  # from then on it lives in other networks

    def host(self, router, t, length=4):
        home = f"{self.name}/{t >= self.moves_at}"
        rng, network = Random(f"{home}/{t // self.rotation}"), b""
        if self.networks:
            provider = Random(f"{home}/{rng.randrange(self.networks)}")
            network = outside(router, provider, b"\x2a" * (length == 16), length).ip[: length // 2]
        return outside(router, rng, network, length)


def ticks(rng, start, end, every, jitter=0.03):
    t = start + rng.uniform(0, every)
    while t < end:
        yield t
        t += every * rng.uniform(1 - jitter, 1 + jitter)


def whims(rng, start, end, per_hour, rhythm):
    """Random times, `per_hour` of them in the busiest hours."""
    t = start
    while (t := t + rng.expovariate(per_hour / HOUR)) < end:
        if rng.random() < rhythm[int(t % DAY // HOUR)]:
            yield t


def look_up(wire, t, me, name, answers, kind=1):
    """Ask the router, which is every site's resolver. Returns when the answer came."""
    rng = wire.rng
    ident, port = rng.getrandbits(16), wire.source_port(me)
    wire.contact(t, me, wire.router)
    for attempt in range(1 + (rng.random() < 0.01)):
        wire.udp(t := t + 2 * attempt, me, port, wire.router, 53, messages.dns(ident, name, kind))
    t += rng.choice((0.001, 0.02)) * rng.lognormvariate(0, 0.6)
    wire.udp(t, wire.router, 53, me, port, messages.dns(ident, name, kind, answers, 0x8180 if answers else 0x8183))
    return t + 0.003


def dial(wire, t, me, peer, port):
    """A connection, not yet open, to a host or to a cloud service, whose name is usually looked up first."""
    if isinstance(peer, Cloud):
        me = me.v6() if me.ip6 and wire.rng.random() < 0.4 else me
        name, peer = peer.name, peer.host(wire.router, t, len(me.ip))
        if len(me.ip) == 4 and wire.rng.random() < 0.8:
            t = look_up(wire, t, me, name, [peer.ip] * wire.rng.choice((1, 1, 2, 4)))
    return Connection(wire, t, me, peer, port)


def tls_handshake(link):
    link.ask(messages.tls(link.wire.rng.gauss(420, 30), 22), messages.tls(link.wire.rng.gauss(4200, 200), 22))
    link.send(CLIENT, *messages.tls(93))


def fetch(wire, t, me, peer, up, down, port=443, spread=0.15):
    """One short HTTPS or HTTP connection, with sizes scattered around `up` and `down`."""
    link, rng = dial(wire, t, me, peer, port), wire.rng
    if not link.open():
        return
    up, down = (int(size * min(rng.lognormvariate(0, spread), 8)) + 40 for size in (up, down))
    if port == 80:
        link.ask((up, b"GET / HTTP/1.1\r\n"), (down, b"HTTP/1.1 200 OK\r\n"))
    else:
        tls_handshake(link)
        link.ask(messages.tls(up), messages.tls(down))
    link.t += rng.expovariate(1 / spread) * rng.choice((1, 1, 20))
    link.close(rng.choice((CLIENT, CLIENT, SERVER)))


def reports(wire, me, start, end, peer, every, up=600, down=300, port=443):
    for t in ticks(wire.rng, start, end, every):
        fetch(wire, t, me, peer, up, down, port)


def bursts(wire, me, start, end, peers, per_hour, rhythm, up=900, down=12_000, most=8, port=443):
    """Someone opens an app or walks past a camera: a few connections at once, of very uneven sizes."""
    rng = wire.rng
    for t in whims(rng, start, end, per_hour, rhythm):
        for _ in range(rng.randint(1, most)):
            peer = peers[int(len(peers) * rng.random() ** 2)]
            fetch(wire, t := t + rng.expovariate(1.5), me, peer, up, down, port, spread=0.9)


def _sessions(wire, me, start, end, peer, port):
    """Long-lived connections one after another, each with the time until which it lasts."""
    t = start
    while t < end:
        link = dial(wire, t, me, peer, port)
        if link.open():
            moves_at = peer.moves_at if isinstance(peer, Cloud) and peer.moves_at > t else math.inf
            outage = wire.next_outage(link.hosts[SERVER], t)
            until = min(end, outage, moves_at, t + wire.rng.expovariate(1 / (8 * HOUR)))
            yield link, until
            link.t = max(link.t, until)
            if until not in (end, outage):  # a host that loses power says no goodbye
                link.close()
        t = link.t + wire.rng.uniform(2, 12)


def mqtt(wire, me, start, end, peer, every, size, qos=0, keepalive=60, subscriber=False):
    """MQTT to a local broker, or inside TLS to a cloud service."""
    rng, secure = wire.rng, isinstance(peer, Cloud)

    def wrap(message):
        return messages.tls(message[0] + 29) if secure else message

    for link, until in _sessions(wire, me, start, end, peer, 8883 if secure else 1883):
        if secure:
            tls_handshake(link)
        link.ask(wrap(messages.mqtt_connect(me.mac.hex())), wrap(messages.mqtt_connack()))
        for t in [*ticks(rng, link.t, until, every, 0.5 if subscriber else 0.03), until]:
            while link.t + keepalive < t:
                link.t += keepalive
                link.ask(*map(wrap, messages.MQTT_PING))
            if t < until:
                link.t, message = max(t, link.t), wrap(messages.mqtt_publish(rng.gauss(size, size / 12), qos))
                if qos:
                    link.ask(message, wrap(messages.MQTT_PUBACK))
                else:
                    wire.contact(link.t, *link.hosts)
                    link.send(SERVER if subscriber else CLIENT, *message)


def modbus_session(wire, me, start, end, peer, every, registers):
    for link, until in _sessions(wire, me, start, end, peer, 502):
        for t in ticks(wire.rng, link.t, until, every, 0.01):
            link.t = max(t, link.t)
            link.ask(*messages.modbus(wire.rng, registers))


def modbus_once(wire, t, me, peer, blocks, write=False):
    link = Connection(wire, t, me, peer, 502)
    if link.open():
        for registers in blocks:
            link.ask(*messages.modbus(wire.rng, registers, write))
        link.close()


def modbus_polls(wire, me, start, end, peer, every, blocks):
    for t in ticks(wire.rng, start, end, every, 0.01):
        modbus_once(wire, t, me, peer, blocks)


def set_points(wire, me, start, end, peers, rhythm):
    for t in whims(wire.rng, start, end, 5, rhythm):
        modbus_once(wire, t, me, wire.rng.choice(peers), [wire.rng.randint(1, 4)], write=True)


def ntp(wire, me, start, end, peer, every, servers=1):
    for t in ticks(wire.rng, start, end, every):
        hosts = [peer]
        if isinstance(peer, Cloud):
            hosts = [replace(peer, name=f"{n}.{peer.name}").host(wire.router, t) for n in range(servers)]
            t = look_up(wire, t, me, peer.name, [host.ip for host in hosts])
        for host in hosts:
            port = 123 if me.embedded else wire.source_port(me)
            wire.contact(t, me, host)
            wire.udp(t, me, port, host, 123, b"\x23", 48)
            if wire.rng.random() > 0.04 and wire.is_up(host, t):
                wire.udp(t + wire.lag(host), host, 123, me, port, b"\x24\x02", 48)
            t += wire.rng.uniform(0, 2)


def pings(wire, me, start, end, peer, every):
    for t in ticks(wire.rng, start, end, every):
        body = wire.rng.randbytes(2) + b"\0\x01" + bytes(56)
        wire.contact(t, me, peer)
        wire.icmp(t, me, peer, 8, body)
        if wire.is_up(peer, t):
            wire.icmp(t + wire.lag(peer), peer, me, 0, body)


def _mdns(wire, t, me):
    query = messages.dns(0, wire.rng.choice(("_hap._tcp.local", "_googlecast._tcp.local", "_ipp._tcp.local")), 12)
    wire.udp(t, me, 5353, group("224.0.0.251"), 5353, query)
    if me.ip6:
        wire.udp(t + 0.0002, me.v6(link_local=True), 5353, group("ff02::fb"), 5353, query)


def discovery(wire, me, start, end, every, responders=()):
    """mDNS queries, and SSDP searches that some neighbours answer."""
    for t in ticks(wire.rng, start, end, every, 0.4):
        _mdns(wire, t, me)
        port, t = wire.source_port(me), t + wire.rng.uniform(0, 5)
        wire.udp(t, me, port, group("239.255.255.250"), 1900, b"M-SEARCH * HTTP/1.1\r\n", 125)
        for host in responders:
            if wire.is_up(host, t):
                wire.udp(t + wire.rng.random(), host, 1900, me, port, b"HTTP/1.1 200 OK\r\n", 290 + host.mac[5] // 4)


def broadcasts(wire, me, start, end, port, every, size):
    for t in ticks(wire.rng, start, end, every):
        wire.udp(t, me, port, EVERYONE, port, b"", size)


def router_adverts(wire, me, start, end):
    for t in ticks(wire.rng, start, end, 400, 0.5):
        wire.icmp(t, me.v6(link_local=True), group("ff02::1"), 134, b"\x40\0\x07\x08" + bytes(8) + b"\x01\x01" + me.mac)


def lease_renewals(wire, me, start, end, every):
    for t in ticks(wire.rng, start, end, every, 0.001):
        ident = wire.rng.getrandbits(32)
        wire.udp(t, me, 68, wire.router, 67, messages.dhcp(3, ident, me))
        wire.udp(t + 0.004, wire.router, 67, me, 68, messages.dhcp(5, ident, me))


def join(wire, t, me, leased):
    """Come onto the network: DHCP, address probes and announcements. Returns when the host is ready."""
    ident, nobody = wire.rng.getrandbits(32), replace(me, ip=bytes(4))
    for request, reply in ((1, 2), (3, 5)) * leased:
        wire.udp(t, nobody, 68, EVERYONE, 67, messages.dhcp(request, ident, me))
        wire.udp(t := t + wire.rng.uniform(0.01, 1), wire.router, 67, me, 68, messages.dhcp(reply, ident, me))
        t += 0.01
    for sender in (nobody, nobody, nobody, me, me):
        wire.arp(t := t + wire.rng.uniform(0.3, 1), sender, me)
    if me.ip6:
        wire.icmp(t, me.v6(link_local=True), group("ff02::2"), 133, bytes(4))
    for repeat in range(3 * leased):
        _mdns(wire, t + repeat, me)
    return t + 0.5
