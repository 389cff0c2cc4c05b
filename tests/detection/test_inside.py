"""What happens inside allowed connections, from captures whose messages are whole."""

import struct
from itertools import count

import numpy as np
import pytest

from edge_agent.capture.files import Traffic
from edge_agent.flows.record import IPV4_PREFIX, joined
from edge_agent.offline import analysed, calibrated
from edge_agent.site.listing import device_rows
from tests.protocols import messages as m
from tests.protocols.wire import datagram, dissect, talk
from tests.traffic import DAY, HOUR, MINUTE, T0, alerts_in, detector, engine_for, flows, merged, opened, plant

LATER, END = 26 * HOUR, 28 * HOUR
HMI, PLC, BROKER, SENSOR, NEIGHBOUR = (f"10.0.0.{host}" for host in (2, 11, 3, 12, 13))
_ids = count()


def at(times, frames, source, destination=None):
    """The operations of these frames, at each of the times and between other hosts."""
    found = dissect(frames)
    made = np.tile(found, len(times))
    made["time"] = T0 + np.repeat(np.asarray(times, float), len(found))
    for end, address in (("src", source), ("dest", destination)):
        made[f"{end}_mac"] = 0
        if address:
            made[f"{end}_lo"] = IPV4_PREFIX + struct.unpack(">I", bytes(map(int, address.split("."))))[0]
    return made


def modbus(times, function, register, answer=()):
    return at(times, talk(502, m.modbus(function, register, 1), *answer), HMI, PLC)


def mqtt(times, message, source=SENSOR):
    return at(times, talk(1883, message), source, BROKER)


def readings(start=0, end=END, source=SENSOR):
    return mqtt(np.arange(start, end, MINUTE), m.publish(f"plant/line{source[-1]}/temp".encode()), source)


def usual(end=END):
    return modbus(np.arange(0, end, 10), 3, 100), readings(end=end), readings(end=end, source=NEIGHBOUR)


def traffic(*operations, more=(), start=0, end=END):
    everything = joined(operations)
    return Traffic(merged(plant(start, end, 60), *more), everything[np.argsort(everything["time"], kind="stable")])


def alerts_of(*operations, engine=None, **options):
    steps = analysed(engine or engine_for(), [traffic(*operations, **options)])
    return alerts_in(event for step in steps for event in step.events)


def test_a_first_write_is_told_at_once_in_the_plants_words():
    named = at([5], [datagram(67, m.dhcp(3, b"hmi-2"))], None)
    named["src_mac"] = 0x020000000002
    card = flows([1], HMI, "10.0.0.255", 137, proto=17, src_mac=0x020000000002, dest_mac=2**48 - 1, dest_packets=0)
    first, *_ = alerts_of(*usual(), named, modbus([LATER], 6, 104), more=[card])
    assert (
        first["alert"]["signature"]
        == f"hmi-2 ({HMI}) wrote holding register 104 on {PLC}, over modbus; in 24 h it has only read"
    )
    assert (first["alert"]["severity"], first["alert"]["metadata"]["mitre_technique_id"]) == (1, ["T0855", "T0836"])
    assert np.datetime64(first["timestamp"][:-5]).astype(float) / 1e6 - T0 - LATER <= 1


def test_usual_writes_are_quiet_and_one_far_from_them_is_not():
    rng = np.random.default_rng(0)
    setpoints = [modbus([time], 6, rng.integers(200, 204)) for time in np.arange(3 * HOUR, END, 2.7 * HOUR)]
    assert not alerts_of(*usual(), *setpoints, modbus([LATER], 6, 207))
    assert opened(alerts_of(*usual(), *setpoints, modbus([LATER], 6, 4711))) == [("unusual_write", HMI)]


@pytest.mark.parametrize(
    ("port", "poll", "command", "words"),
    [
        (20000, m.dnp3(1, b"\x3c\2\6"), m.dnp3(13), "cold restart"),
        (2404, m.iec104(100, 6, 0), m.iec104(105, 6, 0), "reset"),
        (
            102,
            m.s7(1, b"\4\1" + m.s7_item(0x84, 1, 0, 2)),
            m.s7(1, b"\x29" + bytes(5) + m.counted(b"P_PROGRAM", "B")),
            "stopped the PLC",
        ),
    ],
    ids=["dnp3", "iec104", "s7comm"],
)
def test_a_disruptive_command_is_reported_even_on_the_first_day(port, poll, command, words):
    polls, order = (
        at(np.arange(0, 3 * HOUR, 10), talk(port, poll), HMI, PLC),
        at([2 * HOUR], talk(port, command), HMI, PLC),
    )
    alerts = alerts_of(polls, order, end=3 * HOUR)
    assert opened(alerts) == [("control_command", HMI)] and words in alerts[0]["alert"]["signature"]


def test_on_the_first_day_one_routine_write_is_learned_but_a_run_of_them_is_reported():
    assert not alerts_of(*usual(3 * HOUR), modbus([2 * HOUR], 6, 104), end=3 * HOUR)
    assert alerts_of(*usual(3 * HOUR), modbus(2 * HOUR + np.arange(0, 50, 10), 6, 104), end=3 * HOUR)


@pytest.mark.parametrize(
    ("message", "kind"),
    [
        (m.subscribe(b"#"), "unusual_read"),
        (m.publish(b"plant/line3/temp"), "foreign_topic"),
        (m.publish(b"valves/main/set"), "unusual_write"),
    ],
)
def test_a_sensor_that_oversteps_its_topics(message, kind):
    assert opened(alerts_of(*usual(), mqtt([LATER + 30], message))) == [(kind, SENSOR)]


@pytest.mark.parametrize("pattern", ["rpc/reply/{}", "rpc/{}/reply"])
def test_topics_with_ever_new_ids_are_quiet(pattern):
    times = np.arange(1.5 * HOUR, END, 40 * MINUTE)
    assert not alerts_of(
        *usual(), *(mqtt([time], m.publish(pattern.format(f"{hash(time) * 7919:012x}").encode())) for time in times)
    )


def test_a_run_of_refusals_is_reported_and_a_single_one_is_not():
    def refused(times):
        return modbus(times, 3, 9000, [m.modbus(0x83, tail=b"\2")])

    assert not alerts_of(*usual(), refused([LATER]))
    assert opened(alerts_of(*usual(), refused(np.arange(LATER, LATER + 200, 10)))) == [("refusals", HMI)]


def test_extra_and_missing_messages_are_reported_but_not_one_stray_or_a_restart():
    polls, own, others = usual()
    minutes = (own["time"] - T0 - LATER) // MINUTE
    assert not alerts_of(polls, own, others, readings(LATER + 25, LATER + 26))
    assert not alerts_of(polls, own[minutes < 0], others, readings(LATER + 200))
    for changed in ((own, readings(LATER + 25, LATER + 10 * MINUTE)), (own[~np.isin(minutes, (1, 4, 8, 11))],)):
        assert opened(alerts_of(polls, others, *changed)) == [("broken_rhythm", SENSOR)]


def test_readings_that_stop_while_their_device_goes_on_are_reported():
    polls, _, others = usual()
    pings = mqtt(np.arange(0, END, MINUTE), m.mqtt(0xC0, b""))
    assert opened(alerts_of(polls, others, readings(end=LATER), pings)) == [("broken_rhythm", SENSOR)]
    assert not alerts_of(polls, others, readings(end=LATER), pings[pings["time"] < T0 + LATER])


def look_up(time, host):
    return at([time], [datagram(53, m.dns(host.encode()))], SENSOR, "10.0.0.1")


def cloud(host, times, addresses):
    hellos = [
        at([time], talk(8883, m.hello(host.encode())), SENSOR, address)
        for time, address in zip(times, addresses, strict=True)
    ]
    return hellos, flows(times, SENSOR, addresses, 8883)


def test_a_cloud_that_moves_is_nothing_and_a_second_one_is_news():
    times = np.arange(0, END, 10 * MINUTE)
    hellos, uploads = cloud("eu.maker.example", times, [f"198.51.100.{1 + int(time > LATER)}" for time in times])
    assert not alerts_of(*usual(), *hellos, more=[uploads])
    later = times[times > LATER] + 30
    other_hellos, other_uploads = cloud("eu.other.example", later, ["203.0.113.9"] * len(later))
    alerts = alerts_of(*usual(), *hellos, *other_hellos, more=[uploads, other_uploads])
    assert [subject for _, subject in opened(alerts)] == [SENSOR] and "eu.other.example" in alerts[-1]["alert"][
        "signature"
    ]


def test_a_slow_dns_tunnel_is_news_and_one_look_up_is_not():
    tunnel = [look_up(time, f"n{next(_ids)}.far.example") for time in np.arange(LATER, END, 20 * MINUTE)]
    assert not alerts_of(*usual(), tunnel[0])
    assert opened(alerts_of(*usual(), *tunnel)) == [("new_domain", SENSOR)]


def test_a_profile_that_never_saw_operations_learns_them_first():
    engine = engine_for(calibrated(detector(), [plant(-2 * DAY, 0, 60)]))
    setpoints = modbus(np.arange(0, END, 20 * MINUTE), 6, 200)
    assert opened(alerts_of(*usual(), setpoints, modbus([LATER], 6, 4711), engine=engine)) == [("unusual_write", HMI)]


def test_devices_get_names_and_roles_and_no_secret_is_stored():
    hostile = mqtt([3], m.connect(b"line-2\x1b[2J"))
    web = at([4], talk(80, m.http(b"GET /log?key=" + m.SECRET + b" HTTP/1.1", b"Authorization: " + m.SECRET)), HMI, PLC)
    site = calibrated(detector(), [traffic(*usual(HOUR), hostile, web, end=HOUR)])
    rows = {row["address"]: row for row in device_rows(site)}
    assert [rows[address]["role"] for address in (HMI, PLC, BROKER)] == ["master", "controller", "broker"]
    assert rows[SENSOR]["name"] == r"line-2\x1b[2J"
    assert m.SECRET not in site.operations.all.tobytes() + site.inventory.names.all.tobytes()
