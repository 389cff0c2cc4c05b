from ipaddress import ip_network

import numpy as np
import pytest

from edge_agent.features.activity import Activity
from edge_agent.flows.record import ARP_REPLY, ICMPV6, IPV4_PREFIX, UDP, address_text
from edge_agent.inventory.devices import Inventory
from tests.traffic import DAY, HOUR, MINUTE, UNANSWERED, alerts_in, arp, flows, merged, observed, opened, plant, run

CAMERA, ROUTER, STRANGER = 0x020000000020, 0x020000000001, 0x06AA00000099
LATER = 26 * HOUR


def call(time, source, mac, destination="198.51.100.1", **fields):
    return flows([time], source, destination, 443, src_mac=mac, dest_mac=ROUTER, **fields)


def sources(*parts):
    """Numbers each flow's source device, in the order of their first flows."""
    devices = observed(*parts)["src"]["device"].tolist()
    return [[*dict.fromkeys(devices)].index(device) for device in devices]


def test_a_device_follows_its_card_but_hosts_behind_the_router_go_by_address():
    known = arp([0], "10.0.0.20", CAMERA), call(1, "10.0.0.20", CAMERA), call(2, "10.9.0.5", ROUTER)
    later = (
        call(3, "10.0.0.21", CAMERA),
        call(4, "10.0.0.20", 0),
        call(5, "fd00::77", CAMERA, "2001:db8:1::1"),
        call(6, "10.9.0.6", ROUTER),
    )
    assert sources(*known, *later) == [0, 0, 1, 0, 0, 0, 2]


def test_a_card_that_holds_two_addresses_at_once_serves_two_devices():
    turns = [arp([200 * turn], f"10.0.0.{20 + turn % 2}", CAMERA) for turn in range(8)]
    assert len(set(sources(*turns)[-2:])) == 2


def test_the_same_address_on_two_vlans_is_two_devices_and_no_false_claim():
    seen = observed(*(arp([time], "10.0.0.20", CAMERA + time % 2, vlan=10 + time % 2) for time in range(6)))
    assert len(set(seen["src"]["device"])) == 2 and not seen["src"]["claim"].any()
    routed = arp([0], "10.0.0.20", CAMERA, vlan=10), call(1, "10.0.0.20", ROUTER, vlan=20)
    assert sources(*routed) == [0, 0]


@pytest.mark.parametrize("host", ["100.64.3.7", "203.0.113.7", "2001:db8:5::7"])
def test_a_site_on_other_than_private_addresses_is_recognised(host):
    servers = [f"2001:db{number}::1" if ":" in host else f"{20 + number}.1.1.1" for number in range(8)]
    activity = Activity()
    seen = activity.observe(merged(flows(np.arange(8), host, servers, 443), flows([9], servers[0], host, 22)))
    assert seen["src"]["is_outside"].tolist() == [False] * 8 + [True]
    assert [address_text(device["hi"], device["lo"]) for device in activity.inventory.confirmed] == [host]


def test_home_net_replaces_what_would_be_inferred():
    traffic = flows(np.arange(0, 600), "10.0.0.2", "198.51.100.7")
    engine_inventory = Inventory()
    engine_inventory.configure([ip_network("198.51.100.0/24")], DAY)
    seen = Activity(inventory=engine_inventory).observe(traffic)
    assert seen["src"]["is_outside"].all() and not seen["dest"]["is_outside"].any()


def test_forged_sources_are_no_devices_and_push_none_out():
    flood = flows(np.linspace(100, 200, 200_000), "0.0.0.0", "10.0.0.3", **UNANSWERED)
    flood["src_lo"] = IPV4_PREFIX + (10 << 24) + 4096 + np.arange(len(flood))
    activity = Activity(inventory=Inventory(64))
    activity.observe(merged(plant(0, 300), flood))
    assert (len(activity.inventory), activity.inventory.dropped) == (5, 0)


def changes(events):
    return [(event["device"]["state"], event["device"]["address"]) for event in events if "device" in event]


def sensor(start, end, address="10.0.0.40", period=MINUTE, **fields):
    return flows(np.arange(start, end, period), address, "10.0.0.3", 1883, **fields)


def test_devices_come_fall_silent_and_return():
    newcomer = arp([LATER + 30 * MINUTE], "10.0.0.77", STRANGER)
    events = run(plant(0, LATER + 2 * HOUR), sensor(0, LATER), sensor(LATER + HOUR, LATER + 2 * HOUR), newcomer)
    assert changes(events) == [("silent", "10.0.0.40"), ("new", "10.0.0.77"), ("back", "10.0.0.40")]
    assert not alerts_in(events)


def test_neither_a_blind_link_nor_a_usual_night_silences_anyone():
    days = [sensor(day * DAY + 8 * HOUR, day * DAY + 17 * HOUR) for day in range(4)]
    assert changes(run(plant(0, 4 * DAY, 20), *days)) == [("new", "10.0.0.40")]
    assert not changes(run(plant(0, LATER), plant(LATER + 5 * HOUR, LATER + 6 * HOUR)))


def on_link(end):
    """The plant, and a camera that shows its card."""
    return (
        plant(0, end, 30),
        arp(np.arange(0, end, 300), "10.0.0.20", CAMERA),
        arp(np.arange(0, end, 300), "10.0.0.1", ROUTER),
    )


def test_a_false_claim_blames_the_liar():
    lies = arp(LATER + np.arange(20), "10.0.0.1", CAMERA, "10.0.0.2", ARP_REPLY)
    alerts = alerts_in(run(*on_link(LATER + HOUR), lies))
    assert opened(alerts) == [("arp_spoofing", "10.0.0.20")] and "10.0.0.1," in alerts[0]["alert"]["signature"]


@pytest.mark.parametrize("announces", [True, False])
def test_a_borrowed_address_names_the_strange_card(announces):
    use = (
        arp([LATER], "10.0.0.20", STRANGER) if announces else flows([LATER], "10.0.0.20", "10.0.0.3", src_mac=STRANGER)
    )
    alerts = alerts_in(run(*on_link(LATER + HOUR), use))
    assert (
        opened(alerts) == [("borrowed_address", "10.0.0.20")] and "06:aa:00:00:00:99" in alerts[0]["alert"]["signature"]
    )


def test_a_replacement_of_the_same_make_takes_over_quietly():
    old = arp(np.arange(0, LATER, 300), "10.0.0.40", CAMERA), sensor(0, LATER, src_mac=CAMERA)
    new = arp([LATER + HOUR], "10.0.0.40", CAMERA + 1), sensor(LATER + HOUR, 2 * DAY, src_mac=CAMERA + 1)
    events = run(plant(0, 2 * DAY, 30), *old, *new)
    assert not alerts_in(events) and ("new", "10.0.0.40") in changes(events)


@pytest.mark.parametrize(
    "duty", [{"proto": UDP, "src_port": 67, "port": 68}, {"proto": ICMPV6, "src_port": 134, "port": 0}]
)
def test_a_second_device_that_hands_out_addresses_is_a_rogue(duty):
    def serves(times, address):
        return flows(times, address, "10.0.0.12", **UNANSWERED | duty)

    traffic = (
        *on_link(LATER + HOUR),
        serves(np.arange(5 * HOUR, LATER, 6 * HOUR), "10.0.0.1"),
        serves([LATER], "10.0.0.20"),
    )
    assert opened(run(*traffic)) == [("rogue_server", "10.0.0.20")]
