"""Attacks, as packets in a file. Each adds its packets to a scene and returns what the truth file says of them."""

import math
from dataclasses import replace
from ipaddress import ip_address

from tests.scenarios import habits, messages
from tests.scenarios.scene import Rule
from tests.scenarios.tcp import ACK, CLIENT, RST, SERVER, SYN, Connection
from tests.scenarios.wire import Host

COMMON_PORTS = (21, 22, 23, 25, 80, 102, 135, 139, 443, 445, 502, 554, 1883, 3389, 5900, 8080)


def _truth(scene, attacker, victim, proto="TCP", **ports):
    """The attack's rule, then its side effects. Call it when the attack's packets are the only ones."""
    end = math.ceil(max(frame[0] for frame in scene.wire.frames))
    a, b = (party.address if isinstance(party, Host) else str(party) for party in (attacker, victim))
    rules = [Rule("attack", scene.at, end, proto, a, addr_b=b, **ports)]
    if proto != "ARP" and isinstance(attacker, Host):
        neighbour = scene.layout.router.address if getattr(victim, "role", "") == "outside" else b
        rules.append(Rule("ignore", scene.at - 1, end, "ARP", a, addr_b=neighbour))
    return rules


def _times(scene, count, rate, jitter=0.3):
    t = scene.at
    for _ in range(count):
        yield t
        if (t := t + scene.rng.uniform(1 - jitter, 1 + jitter) / rate) > scene.end - 10:
            return


def _probe(scene, t, attacker, victim, port, source_port=None):
    link = Connection(scene.wire, t, attacker, victim, port, source_port)
    link.options = b""  # a raw-socket scanner's bare SYN
    if link.probe():
        link.answer(CLIENT, RST)


def _sweep(scene, attacker, rate):
    """Ask ARP for every address of the site, and yield (time, host) for those that answer."""
    present = {device.host.ip: device.host for device in scene.layout.devices}
    addresses = [address.packed for address in scene.layout.network.hosts() if address.packed != attacker.ip]
    if scene.rng.random() < 0.5:
        scene.rng.shuffle(addresses)
    for t, address in zip(_times(scene, len(addresses), rate), addresses, strict=False):
        scene.wire.arp(t, attacker, replace(attacker, ip=address))
        if host := present.get(address):
            scene.wire.arp(t := t + scene.wire.lag(host), host, attacker, reply=True)
            yield t + 0.001, host


def _target(scene, *ports):
    """An attacker, a victim that serves one of the ports, and that port."""
    victim = scene.victim(*ports)
    attacker = scene.intruder(victim)
    scene.wire.contact(scene.at, attacker, victim.host)
    return attacker, victim.host, scene.rng.choice([port for port in ports if port in victim.host.ports])


def _usual_pair(scene, *kinds):
    """A device and the local server that it normally uses in one of these ways."""
    pairs = [(each.host, peer) for each in scene.devices for peer in each.peers(*kinds) if isinstance(peer, Host)]
    return scene.rng.choice(pairs)


def horizontal_scan(scene):
    """One port across the site or, like a worm, across the internet."""
    rng, attacker = scene.rng, scene.intruder()
    port, rate = rng.choice((22, 23, 445, 2323, 5555)), rng.uniform(5, 120)
    if rng.random() < 0.6:
        for t, host in _sweep(scene, attacker, rate):
            _probe(scene, t, attacker, host, port)
        return _truth(scene, attacker, scene.layout.network, port_b=port)
    for t in _times(scene, rng.randint(300, 2000), rate):
        host = habits.outside(scene.layout.router, rng)
        if rng.random() < 0.08:
            _probe(scene, t, attacker, host, port)
        else:
            Connection(scene.wire, t, attacker, host, port).segment(CLIENT, SYN)
    return _truth(scene, attacker, "0.0.0.0/0", port_b=port)[:1]


def _port_scan(scene, count, rate):
    attacker, victim, _ = _target(scene, *COMMON_PORTS)
    ports = sorted({*COMMON_PORTS, *scene.rng.sample(range(1, 10000), count)})
    scene.rng.shuffle(ports)
    source_port = scene.rng.choice((None, scene.wire.source_port(attacker)))
    for t, port in zip(_times(scene, len(ports), rate), ports, strict=False):
        _probe(scene, t, attacker, victim, port, source_port)
    return _truth(scene, attacker, victim)


def vertical_scan(scene):
    return _port_scan(scene, scene.rng.randint(100, 1500), scene.rng.uniform(20, 500))


def slow_scan(scene):
    return _port_scan(scene, scene.rng.randint(15, 60), 1 / scene.rng.uniform(15, 90))


def password_guessing(scene):
    """Connection after connection to SSH, Telnet or a web login, each with a few refused tries."""
    rng = scene.rng
    attacker, victim, port = _target(scene, 22, 23, 80)
    greeting, tries, request, refusal = {22: (1100, 3, 84, 52), 23: (40, 3, 12, 26), 80: (0, 1, 260, 420)}[port]
    for t in _times(scene, rng.randint(40, 300), rng.uniform(0.2, 3)):
        link = Connection(scene.wire, t, attacker, victim, port)
        link.open(may_fail=False)
        if greeting:
            link.ask((greeting, b""), (greeting + 40, b""))
        for _ in range(tries):
            link.send(CLIENT, request + rng.randrange(10))
            link.t += rng.uniform(0.5, 2) * bool(greeting)
            link.send(SERVER, refusal)
        link.close(SERVER)
    return _truth(scene, attacker, victim, port_b=port)


def flood(scene):
    """SYNs from changing ports, or one UDP conversation, from one source."""
    rng = scene.rng
    attacker, victim, port = _target(scene, 80, 502, 1883)
    proto, size, source_port = rng.choice(("TCP", "UDP")), rng.randint(20, 1400), scene.wire.source_port(attacker)
    for t in _times(scene, rng.randint(5000, 12000), rng.uniform(300, 3000)):
        if proto == "UDP":
            scene.wire.udp(t, attacker, source_port, victim, port, b"", size)
        elif rng.random() < 0.3:  # the victim keeps up with only some
            _probe(scene, t, attacker, victim, port)
        else:
            Connection(scene.wire, t, attacker, victim, port).segment(CLIENT, SYN)
    return _truth(scene, attacker, victim, proto, port_b=port)


def forged_flood(scene):
    """SYNs from a new address each. The victim's answers go to the router."""
    rng = scene.rng
    attacker, victim, port = _target(scene, 80, 502, 1883)
    mac, first = rng.choice((attacker.mac, scene.layout.router.mac)), rng.choice((32, 64, 128))
    for t in _times(scene, rng.randint(5000, 12000), rng.uniform(300, 3000)):
        forged = Host("outside", mac, bytes([first + rng.randrange(32)]) + rng.randbytes(3), embedded=True)
        link = Connection(scene.wire, t, forged, victim, port, rng.randint(1024, 65535))
        link.segment(CLIENT, SYN)
        if rng.random() < 0.3:
            link.hosts = (replace(forged, mac=scene.layout.router.mac), victim)
            link.answer(SERVER, SYN | ACK)
    side_effect = _truth(scene, attacker, victim)[1]
    return [*_truth(scene, f"{ip_address(first << 24)}/3", victim, port_b=port), side_effect]


def arp_sweep(scene):
    attacker = scene.intruder()
    list(_sweep(scene, attacker, scene.rng.uniform(3, 200)))
    return _truth(scene, attacker, scene.layout.network, "ARP")


def arp_spoofing(scene):
    """Unasked replies tell a victim and the router that the other is at the attacker's MAC address."""
    victim, router = scene.pick(scene.strangers), scene.layout.router
    attacker = scene.intruder(victim)
    for t in _times(scene, scene.rng.randint(40, 150), 1 / scene.rng.uniform(1, 8), 0.02):
        scene.wire.arp(t, replace(router, mac=attacker.mac), victim.host, reply=True)
        scene.wire.arp(t + 0.001, replace(victim.host, mac=attacker.mac), router, reply=True)
    return _truth(scene, router, victim.host, "ARP")


def _device_and_outsider(scene, *ports):
    """A device that no person browses on, and an outside host that it has never met."""
    device = scene.pick(lambda device: device.host.role not in ("phone", "workstation", "desk"))
    port = scene.rng.choice(ports)
    return device.host, habits.outside(scene.layout.router, scene.rng, ports=(port,)), port


def rare_beacon(scene):
    rng = scene.rng
    bot, server, port = _device_and_outsider(scene, 443, 443, 6667, 8080, rng.randint(1025, 30000))
    up, down = rng.randint(30, 400), rng.randint(30, 200)
    for t in _times(scene, 100, 1 / rng.uniform(400, 1200), 0.15):
        link = Connection(scene.wire, t, bot, server, port)
        link.open(may_fail=False)
        if port == 443:
            habits.tls_handshake(link)
        link.ask(messages.tls(up + rng.randrange(16)), messages.tls(down))
        link.close()
    return _truth(scene, bot, server, port_b=port)[:1]


def new_peer(scene):
    """One ordinary-looking connection between two known devices that never talk."""
    victim = scene.victim(80, 502)
    attacker = scene.rng.choice(scene.strangers(victim)).host
    link = Connection(scene.wire, scene.at, attacker, victim.host, 502 if 502 in victim.host.ports else 80)
    link.open(may_fail=False)
    for _ in range(scene.rng.randint(1, 4)):
        page = (scene.rng.randint(150, 500), b"GET / HTTP/1.1\r\n"), (scene.rng.randint(500, 9000), b"")
        link.ask(*(page if link.ports[SERVER] == 80 else messages.modbus(scene.rng, scene.rng.randint(2, 30))))
    link.close()
    return _truth(scene, attacker, victim.host)


def _dns_abuse(scene, count, rate, tunnel):
    rng, attacker = scene.rng, scene.pick(lambda device: habits.Cloud in map(type, device.peers())).host
    for t in _times(scene, count, rate):
        name = ".".join(rng.randbytes(rng.randint(20, 30) if tunnel else 5).hex() for _ in range(3 if tunnel else 1))
        answers = [b"\xb4" + bytes(180)] if tunnel else []
        habits.look_up(scene.wire, t, attacker, f"{name}.example", answers, kind=16 if tunnel else 1)
    return _truth(scene, attacker, scene.layout.router, "UDP", port_b=53)


def dns_rate(scene):
    """Many look-ups of ordinary size, for names that don't exist."""
    return _dns_abuse(scene, scene.rng.randint(300, 2000), scene.rng.uniform(3, 40), tunnel=False)


def dns_size(scene):
    """A slow tunnel: long names, and TXT answers."""
    return _dns_abuse(scene, scene.rng.randint(20, 80), 1 / scene.rng.uniform(5, 25), tunnel=True)


def _service_abuse(scene, port, count, rate, exchange):
    """A known client opens one more connection to its usual server, and repeats `exchange()` on it."""
    kinds = (habits.mqtt,) if port == 1883 else (habits.modbus_polls, habits.modbus_session)
    client, server = _usual_pair(scene, *kinds)
    link = Connection(scene.wire, scene.at, client, server, port)
    link.open(may_fail=False)
    if port == 1883:
        link.ask(messages.mqtt_connect(client.mac.hex()[::-1]), messages.mqtt_connack())
    for t in _times(scene, count, rate):
        link.t = max(t, link.t)
        link.ask(*exchange())
    link.close()
    return _truth(scene, client, server, port_a=link.ports[CLIENT], port_b=port)[:1]


def _publish(rng, size):
    return lambda: (messages.mqtt_publish(size * rng.uniform(0.8, 1.2), qos=1), messages.MQTT_PUBACK)


def mqtt_rate(scene):
    rng = scene.rng
    return _service_abuse(scene, 1883, rng.randint(1000, 4000), rng.uniform(8, 80), _publish(rng, 90))


def mqtt_size(scene):
    rng = scene.rng
    return _service_abuse(scene, 1883, rng.randint(5, 20), 1 / 30, _publish(rng, rng.uniform(1e4, 1.5e5)))


def modbus_rate(scene):
    rng = scene.rng
    return _service_abuse(scene, 502, rng.randint(1000, 4000), rng.uniform(10, 80), lambda: messages.modbus(rng, 10))


def modbus_size(scene):
    """Writes of nearly the most registers that Modbus allows, at a polling pace."""
    rng = scene.rng
    count, rate = rng.randint(30, 120), 1 / rng.uniform(2, 8)
    return _service_abuse(scene, 502, count, rate, lambda: messages.modbus(rng, rng.randint(100, 123), write=True))


def large_upload(scene):
    rng = scene.rng
    device, server, port = _device_and_outsider(scene, 443, 443, 22, 8443)
    link = Connection(scene.wire, scene.at, device, server, port)
    link.open(may_fail=False)
    habits.tls_handshake(link)
    link.send(CLIENT, *messages.tls(rng.uniform(1e7, 2.5e7)), rate=rng.uniform(1e5, 2e6))
    link.close()
    return _truth(scene, device, server, port_b=port)[:1]


ATTACKS = {
    case.__name__.replace("_", "-"): case
    for case in (
        horizontal_scan, vertical_scan, slow_scan, password_guessing, flood, forged_flood, arp_sweep, arp_spoofing,
        rare_beacon, new_peer, dns_rate, dns_size, mqtt_rate, mqtt_size, modbus_rate, modbus_size, large_upload,
    )
}  # fmt: skip
