"""The kinds of site: which devices they have, and each device's habits. The seed settles the details."""

from dataclasses import dataclass, field
from functools import partial
from ipaddress import ip_address, ip_network

from tests.scenarios import habits
from tests.scenarios.habits import AT_HOME, AT_WORK, HOUR, Cloud
from tests.scenarios.wire import Host


@dataclass
class Device:
    host: Host
    leased: bool
    habits: list = field(default_factory=list)

    def does(self, habit, **settings):
        self.habits.append(partial(habit, **settings))
        return self

    def peers(self, *kinds):
        """The hosts and services that its habits name; given `kinds`, only those habits'."""
        chosen = [habit.keywords for habit in self.habits if not kinds or habit.func in kinds]
        named = [[each.get("peer"), *each.get("peers", ()), *each.get("responders", ())] for each in chosen]
        return [peer for peers in named for peer in peers if peer]


class Layout:
    def __init__(self, kind, rng):
        self.rng, self.devices, self._vendors = rng, [], {}
        prefix = {"home": "192.168", "plant": f"10.{rng.randrange(200)}", "building": f"172.{rng.randint(16, 31)}"}
        self.network = ip_network(f"{prefix[kind]}.{rng.randrange(100)}.0/24")
        self._prefix6 = b"\x2a\x02" + rng.randbytes(6)
        self._free = [*rng.sample(range(2, 255), 253), 1]
        self.pool = Cloud(f"pool{rng.getrandbits(16)}.ntp.example", HOUR / 2, networks=0)
        self.router = self.add("router", (53, 80), ipv6=True, leased=False).does(habits.router_adverts).host
        KINDS[kind](self, rng)

    def spare_addresses(self):
        return [self.network[number].packed for number in self._free]

    def add(self, role, ports=(), embedded=False, ipv6=False, leased=True):
        rng = self.rng
        vendor = self._vendors.setdefault(role, bytes([rng.randrange(64) * 4]) + rng.randbytes(2))
        host = Host(
            role,
            vendor + rng.randbytes(3),
            self.network[self._free.pop()].packed,
            ip_address(self._prefix6 + rng.randbytes(8)).packed * ipv6,
            ports,
            embedded,
            ttl=255 if embedded else 64,
            delay=rng.uniform(0.002, 0.012) if embedded else rng.uniform(0.0003, 0.003),
            arp_age=rng.choice((300, 600, 1200) if embedded else (60, 120, 300)),
        )
        self.devices.append(device := Device(host, leased))
        return device.does(habits.lease_renewals, every=6 * HOUR) if leased else device

    def several(self, fewest, most, *args, **settings):
        return [self.add(*args, **settings) for _ in range(self.rng.randint(fewest, most))]

    def cloud(self, name):
        rotation = self.rng.choice((300, 1800, 4 * HOUR, 20 * HOUR))
        return Cloud(f"{name}.vendor{self.rng.getrandbits(20)}.example", rotation, self.rng.randint(1, 4))

    def keeps_time(self, devices, peer=None):
        every, servers = self.rng.choice((512, 1024, 3600)), self.rng.choice((1, 1, 4))
        for device in devices:
            device.does(habits.ntp, peer=peer or self.pool, every=every, servers=servers)

    def sensors(self, fewest, most, role, broker, periods, leased=True):
        rng = self.rng
        settings = {"every": rng.choice(periods), "size": rng.randint(30, 220), "qos": rng.randrange(2)}
        devices = self.several(fewest, most, role, rng.choice(((), (80,))), embedded=True, leased=leased)
        return [device.does(habits.mqtt, peer=broker, **settings) for device in devices]

    def cameras(self, fewest, most, rhythm):
        rng, control, storage = self.rng, self.cloud("control"), self.cloud("clips")
        cameras = self.several(fewest, most, "camera", (23, 80, 554))
        for camera in cameras:
            camera.does(habits.mqtt, peer=control, every=300, size=300, keepalive=30)
            camera.does(habits.bursts, peers=[storage], per_hour=2, rhythm=rhythm, up=rng.uniform(2e5, 5e5), most=1)
            camera.does(habits.pings, peer=self.router, every=120)
        self.keeps_time(cameras)
        return [camera.host for camera in cameras]

    def computers(self, fewest, most, role, rhythm, services, local, responders=()):
        sites = [self.cloud(f"www{number}") for number in range(services)]
        computers = self.several(fewest, most, role, ipv6=True)
        for computer in computers:
            computer.does(habits.bursts, peers=sites, per_hour=self.rng.uniform(4, 12), rhythm=rhythm)
            computer.does(habits.bursts, peers=local, per_hour=2, rhythm=rhythm, up=400, down=6000, most=4, port=80)
            computer.does(habits.reports, peer=sites[0], every=self.rng.uniform(600, 1800))
            computer.does(habits.discovery, every=self.rng.uniform(200, 600), responders=responders)
        self.keeps_time(computers)


def home(site, rng):
    hub = site.add("hub", (22, 80, 1883), ipv6=True, leased=False)
    inverter = site.add("inverter", (80, 502), embedded=True, leased=False)
    hub.does(habits.modbus_polls, peer=inverter.host, every=rng.choice((20, 30, 60)), blocks=[rng.randint(8, 40)])
    hub.does(habits.reports, peer=site.cloud("weather"), every=600, down=5000).does(habits.discovery, every=300)
    inverter.does(habits.reports, peer=site.cloud("solar"), every=300, up=1200, port=80)
    site.keeps_time([hub, *site.sensors(2, 5, "sensor", hub.host, (30, 60, 300))])
    vendor = site.cloud("iot")
    for plug in site.several(2, 4, "plug", (6668,), embedded=True):
        plug.does(habits.mqtt, peer=vendor, every=900, size=150).does(habits.broadcasts, port=6667, every=30, size=172)
    television = site.add("television", (8008, 8009), ipv6=True).does(habits.discovery, every=180)
    television.does(habits.bursts, peers=[site.cloud("video")], per_hour=2, rhythm=AT_HOME, down=6e5, most=3)
    television.does(habits.reports, peer=site.cloud("metrics"), every=rng.uniform(100, 400), up=2000)
    site.computers(1, 3, "phone", AT_HOME, 25, [hub.host, *site.cameras(1, 2, AT_HOME)], [television.host, site.router])


def plant(site, rng):
    scada = site.add("scada", (22, 80, 3389), leased=False)
    historian = site.add("historian", (22, 80, 1883), leased=False)
    panel = site.add("panel", (80, 5900), leased=False)
    plcs = site.several(3, 5, "plc", (80, 502), embedded=True, leased=False)
    hosts, cycle = [plc.host for plc in plcs], rng.choice((2, 3, 5))
    for plc in hosts:
        scada.does(habits.modbus_session, peer=plc, every=cycle, registers=rng.randint(4, 40))
        scada.does(habits.pings, peer=plc, every=60)
    for plc in hosts[: rng.randint(2, 3)]:
        panel.does(habits.modbus_polls, peer=plc, every=5 * cycle, blocks=[rng.randint(2, 16), rng.randint(2, 30)])
    panel.does(habits.set_points, peers=hosts, rhythm=AT_WORK).does(habits.broadcasts, port=138, every=720, size=201)
    scada.does(habits.mqtt, peer=historian.host, every=10, size=rng.randint(200, 600), qos=1)
    historian.does(habits.reports, peer=site.cloud("telemetry"), every=300, up=rng.uniform(5e3, 4e4))
    site.keeps_time([scada, historian])
    site.keeps_time([panel, *plcs, *site.sensors(1, 3, "sensor", historian.host, (15, 30), leased=False)], scada.host)
    site.computers(1, 2, "workstation", AT_WORK, 5, [historian.host, scada.host, hosts[0]])


def building(site, rng):
    broker = site.add("broker", (22, 1883), ipv6=True, leased=False)
    controller = site.add("controller", (22, 80), leased=False)
    meters = [meter.host for meter in site.several(2, 4, "meter", (80, 502), embedded=True, leased=False)]
    for meter in meters[1:]:
        controller.does(habits.modbus_polls, peer=meter, every=rng.choice((30, 60)), blocks=[12, rng.randint(2, 30)])
    controller.does(habits.modbus_session, peer=meters[0], every=10, registers=rng.randint(10, 40))
    controller.does(habits.mqtt, peer=broker.host, every=5, size=120, subscriber=True)
    controller.does(habits.broadcasts, port=47808, every=300, size=12)
    broker.does(habits.mqtt, peer=site.cloud("bridge"), every=30, size=900, qos=1)
    site.keeps_time([broker, controller, *site.sensors(6, 14, "climate", broker.host, (30, 60, 120))])
    site.keeps_time(site.sensors(3, 8, "occupancy", broker.host, (120, 300)), site.router)
    access = site.cloud("access")
    for door in site.several(1, 3, "door", (443,), embedded=True):
        door.does(habits.bursts, peers=[access], per_hour=20, rhythm=AT_WORK, up=500, down=300, most=1)
        door.does(habits.reports, peer=access, every=600)
    site.computers(1, 1, "desk", AT_WORK, 8, [controller.host, *site.cameras(1, 3, AT_WORK)])


KINDS = {"home": home, "plant": plant, "building": building}
