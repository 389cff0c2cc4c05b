"""Harmless events that must raise no alert."""

from tests.scenarios import habits, messages
from tests.scenarios.tcp import CLIENT, SERVER


def ordinary_day(scene):
    """Nothing but the background, which the site places in the daytime."""


def quiet_night(scene):
    """Nothing but the background, which the site places in the small hours."""


def rotating_peers(scene):
    """The services that devices contact on a timer or stay connected to, and the NTP pool, move to new networks."""
    scene.clouds_move = True


def new_lease(scene):
    """A device drops off for a moment and comes back under an address that the site has never used."""
    named = {peer for device in scene.devices for peer in device.peers()}
    device = scene.pick(lambda device: device.leased and device.host not in named)
    scene.restart(device, scene.at, scene.rng.uniform(3, 20), ip=scene.rng.choice(scene.layout.spare_addresses()))


def reboot(scene):
    """A client restarts, and later a server, whose clients retry until it is back."""
    client = scene.pick(lambda device: device.leased)
    server = scene.pick(lambda device: {502, 1883} & set(device.host.ports))
    scene.restart(client, scene.at, scene.rng.uniform(20, 90))
    scene.restart(server, scene.at + 400, scene.rng.uniform(30, 120))


def capture_gap(scene):
    scene.gap = (scene.at, scene.at + scene.rng.uniform(300, 1200))


def mid_connection(scene):
    """Every capture starts inside the long connections; this one also starts inside users' transfers."""
    for device in scene.devices:
        for habit in device.habits:
            if habit.func is habits.bursts and "port" not in habit.keywords:
                link = habits.dial(scene.wire, scene.start - 1, device.host, habit.keywords["peers"][0], 443)
                link.open(may_fail=False)
                for side, size in ((CLIENT, habit.keywords.get("up", 900)), (SERVER, habit.keywords.get("down", 9000))):
                    link.send(side, *messages.tls(size), rate=size / 1.5)
                link.close()


NORMAL_LIFE = {
    case.__name__.replace("_", "-"): case
    for case in (ordinary_day, quiet_night, rotating_peers, new_lease, reboot, capture_gap, mid_connection)
}
