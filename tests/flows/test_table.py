import math
import random
from collections import Counter

import numpy as np
import pytest

from edge_agent.flows.record import ACK, ARP, FIN, FLOW, ICMP, LAST_TIME, PACKET, PROFINET, RST, SYN, TCP, UDP, joined
from edge_agent.flows.table import FlowTable

T = 1000
CLIENT, SERVER = (1, 40000), (2, 502)  # host, port


def packet(time, sender=CLIENT, receiver=SERVER, proto=TCP, flags=ACK, size=60, mac=0, vlan=0):
    return (
        time,
        0,
        sender[0],
        0,
        receiver[0],
        mac or sender[0],
        receiver[0],
        size,
        sender[1],
        receiver[1],
        proto,
        flags,
        vlan,
        *(0,) * (len(PACKET.names) - 13),
    )


def answer(time, **fields):
    return packet(time, SERVER, CLIENT, **fields)


def gathered(batches):
    return joined([np.zeros(0, FLOW), *batches])


def records(packets, table=None):
    table = table or FlowTable(1 << 14)
    return gathered([*table.add(np.array(packets, PACKET)), *table.flush()])


def brief(packets):
    return records(packets)[["src_lo", "src_packets", "dest_packets", "continued"]].tolist()


def traffic(seed, count=12_000):
    """Whole TCP connections and UDP exchanges, from floods to trickles. Clients have the higher port."""
    noise, packets = random.Random(seed), []
    while len(packets) < count:
        ends = (noise.randint(1, 9), noise.randint(40000, 40009)), (noise.randint(1, 9), noise.choice([53, 502]))
        proto, time, pace = noise.choice([TCP, UDP]), T + noise.uniform(0, 600), noise.choice([0.002, 0.3, 3, 20])
        for step in range(noise.choice([1, 2, 5, 20] * 6 + [500])):
            later = noise.choices([ACK, FIN | ACK, RST], [60, 2, 1])[0]
            flags = (SYN, SYN | ACK, later)[min(step, 2)] if proto == TCP else 0
            sender, receiver = ends[::-1] if step == 1 or (step and noise.random() < 0.4) else ends
            packets.append(packet(time, sender, receiver, proto, flags, noise.randint(28, 1500)))
            time += noise.expovariate(1 / pace)
    return sorted(packets)


def model(packets):
    """The documented rules, with a list of packets for each conversation and no limit on memory."""
    live, known, out, clock = {}, {}, [], 0

    def sides(key):
        sent = [[p for p in live[key] if ((p[2], p[8]) == known[key]["source"]) == own] for own in (True, False)]
        flags = [sum(bit for bit in (FIN, SYN, RST, ACK) if any(p[11] & bit for p in side)) for side in sent]
        return sent, flags, (flags[0] | flags[1]) & RST or flags[0] & flags[1] & FIN

    def write(key):
        (sent, flags, _), state, seen = sides(key), known[key], live.pop(key)
        sizes = [sum(p[7] for p in side) for side in sent]
        out.append((seen[0][0], seen[-1][0], clock, *state["source"], *map(len, sent), *sizes, *flags, state["old"]))
        state.update(old=True, last=seen[-1][0])

    def is_due(key):
        (_, flags, closed), seen = sides(key), live[key]
        is_open = key[0] == TCP and (known[key]["old"] or flags[0] & flags[1] & ACK) and not closed
        return clock - seen[-1][0] >= (15 if is_open else 2) or clock - seen[0][0] >= (2 if len(seen) >= 200 else 60)

    for p in [*packets, packet(LAST_TIME)]:
        while live and clock <= p[0]:
            for key in list(filter(is_due, live)):
                write(key)
            clock += 1
        clock, key = math.floor(p[0]) + 1, (p[10], frozenset([(p[2], p[8]), (p[4], p[9])]))
        reopens = p[11] == SYN and (key not in live or sides(key)[2])
        if key not in known or reopens or (p[10] == UDP and key not in live and p[0] - known[key]["last"] > 60):
            if key in live:
                write(key)
            known[key] = {"source": (p[2], p[8]), "old": False}
        live.setdefault(key, []).append(p)
    return out


@pytest.mark.parametrize("seed", range(3))
def test_records_match_a_plain_model(seed):
    counts = [f"{side}_{unit}" for unit in ("packets", "bytes", "flags") for side in ("src", "dest")]
    packets = traffic(seed)
    flows = records(packets)
    assert sorted(flows[["start", "end", "emitted", "src_lo", "src_port", *counts, "continued"]].tolist()) == sorted(
        model(packets)
    )
    assert (np.diff(flows["emitted"]) >= 0).all()


@pytest.mark.parametrize("capacity", [8, 16])
def test_eviction_loses_no_packet_or_byte(capacity):
    packets, table, left = traffic(5), FlowTable(capacity), Counter()
    for p in packets:
        left.update({(p[10], p[2], p[8], p[4], p[9], "packets"): 1, (p[10], p[2], p[8], p[4], p[9], "bytes"): p[7]})
    for flow in records(packets, table):
        for side, other in (("src", "dest"), ("dest", "src")):
            key = flow[["proto", f"{side}_lo", f"{side}_port", f"{other}_lo", f"{other}_port"]].item()
            left.subtract({(*key, unit): int(flow[f"{side}_{unit}"]) for unit in ("packets", "bytes")})
    assert table.evicted > 100
    assert set(left.values()) == {0}


@pytest.mark.parametrize("capacity", [16, 1 << 14])
@pytest.mark.parametrize("size", [1, 7, 4096])
def test_batching_and_clock_ticks_change_nothing(capacity, size):
    packets, table, parts = np.array(traffic(6, 5000), PACKET), FlowTable(capacity), []
    for start in range(0, len(packets), size):
        parts += [*table.advance(packets["time"][start] - 0.01), *table.add(packets[start : start + size])]
    assert gathered([*parts, *table.flush()]).tolist() == records(packets, FlowTable(capacity)).tolist()


@pytest.mark.parametrize("capacity", [8, 1 << 18])
def test_more_records_in_a_second_than_the_output_buffer_holds(capacity):
    flows = records([packet(T, (host, 40000), flags=SYN) for host in range(30_000)], FlowTable(capacity))
    assert sorted(flows["src_lo"]) == list(range(30_000))


HANDSHAKE = [packet(T, flags=SYN), answer(T, flags=SYN | ACK), packet(T)]
TIMEOUTS = {
    "udp": ([packet(T + 0.5, proto=UDP)], 3),
    "unanswered": (HANDSHAKE[:1], 2),
    "open": (HANDSHAKE, 15),
    "half closed": ([*HANDSHAKE, packet(T, flags=FIN)], 15),
    "closed": ([*HANDSHAKE, packet(T, flags=FIN), answer(T, flags=FIN)], 2),
    "reset": ([*HANDSHAKE, answer(T, flags=RST)], 2),
    "active": (HANDSHAKE + [packet(T + second) for second in range(0, 60, 5)], 60),
    "busy": (HANDSHAKE + [packet(T + 1)] * 197, 2),
    "not quite busy": (HANDSHAKE + [packet(T + 1)] * 196, 16),
}


@pytest.mark.parametrize("case", TIMEOUTS)
def test_timeouts_fire_on_a_silent_link(case):
    (packets, seconds), table = TIMEOUTS[case], FlowTable(8)
    assert not [*table.add(np.array(packets, PACKET)), *table.advance(T + seconds - 0.001)]
    assert gathered(table.advance(T + seconds))["emitted"].tolist() == [T + seconds]
    assert not list(table.flush())


DIRECTIONS = {  # packets, then (source host, its packets, the other side's, continued)
    "mid-stream from the client": ([packet(T), answer(T)], [(1, 1, 1, False)]),
    "mid-stream from the server": ([answer(T), answer(T), packet(T)], [(1, 1, 2, False)]),
    "only the server is seen": ([answer(T)], [(1, 0, 1, False)]),
    "syn-ack first": ([answer(T, flags=SYN | ACK), packet(T)], [(1, 1, 1, False)]),
    "syn-ack from a high port": ([packet(T, flags=SYN | ACK), answer(T)], [(2, 1, 1, False)]),
    "syn from a low port": ([answer(T, flags=SYN), packet(T, flags=SYN | ACK)], [(2, 1, 1, False)]),
    "ack scan": ([packet(T, (1, 20000), (2, 30000)), packet(T, (2, 30000), (1, 20000), flags=RST)], [(1, 1, 1, False)]),
    "woken by the server": ([*HANDSHAKE, answer(T + 3600)], [(1, 2, 1, False), (1, 0, 1, True)]),
    "ports reused": ([*HANDSHAKE, answer(T, flags=RST), packet(T, flags=SYN)], [(1, 2, 2, False), (1, 1, 0, False)]),
    "late udp answer": ([packet(T, proto=UDP), answer(T + 9, proto=UDP)], [(1, 1, 0, False), (1, 0, 1, True)]),
    "udp anew": ([packet(T, proto=UDP), answer(T + 61, proto=UDP)], [(1, 1, 0, False), (2, 1, 0, False)]),
    "mid-stream to a high service port": (
        [packet(T, (1, 35000), (2, 44818)), packet(T, (2, 44818), (1, 35000))],
        [(1, 1, 1, False)],
    ),
    "mid-stream from a controller's low port": (
        [packet(T, (2, 20000), (1, 1025)), packet(T, (1, 1025), (2, 20000))],
        [(1, 1, 1, False)],
    ),
    "only a high service port is seen": ([packet(T, (2, 44818), (1, 35000))], [(1, 0, 1, False)]),
    "a client happens on a service's port": ([packet(T, (2, 443), (1, 44818))], [(1, 0, 1, False)]),
    "ping": ([packet(T, (1, 8), (2, 0), ICMP), packet(T, (2, 0), (1, 8), ICMP)], [(1, 1, 1, False)]),
    "unreachable both ways": (
        [packet(T, (1, 3), (2, 3), ICMP), packet(T, (2, 3), (1, 3), ICMP)],
        [(1, 1, 0, False), (2, 1, 0, False)],
    ),
    "ping after the clock went back": (
        [packet(T, (1, 8), (2, 0), ICMP), packet(T - 500, (1, 8), (2, 0), ICMP)],
        [(1, 1, 0, False)] * 2,
    ),
}


@pytest.mark.parametrize("case", DIRECTIONS)
def test_direction(case):
    packets, expected = DIRECTIONS[case]
    assert brief(packets) == expected


def test_a_second_answer_to_arp_from_another_machine_gets_its_own_record():
    answers = [packet(T, (2, 0), (1, 0), ARP, 2, mac=mac) for mac in (22, 66)]
    flows = records([packet(T, (1, 0), (2, 0), ARP, 1), *answers])
    assert flows[["src_mac", "dest_mac", "dest_packets"]].tolist() == [(1, 22, 1), (66, 1, 0)]


@pytest.mark.parametrize(("delay", "source"), [(0.5, 1), (30, 2)])
def test_an_arp_reply_is_an_answer_only_if_its_request_could_have_been_missed(delay, source):
    flows = records([packet(T, (8, 1), (9, 1), UDP), packet(T + delay, (2, 0), (1, 0), ARP, 2)])
    assert flows[flows["proto"] == ARP][["src_lo", "src_mac"]].tolist() == [(source, source)]


def test_a_slightly_late_packet_joins_its_record():
    assert records([packet(T), answer(T - 5)])[["start", "end", "dest_packets"]].tolist() == [(T - 5, T, 1)]


@pytest.mark.parametrize("time", [0, T - 200, LAST_TIME - 100])
def test_timeouts_go_on_after_a_clock_jump(time):
    table = FlowTable(8)
    assert gathered(table.add(np.array([*HANDSHAKE, packet(time, proto=UDP)], PACKET)))["proto"].tolist() == [TCP]
    assert gathered(table.advance(time + 2))[["proto", "emitted"]].tolist() == [(UDP, time + 2)]


def test_a_clock_that_jumps_at_every_packet_loses_nothing():
    flows = records([packet(number % 2 * LAST_TIME) for number in range(50_000)], FlowTable())
    assert flows["src_packets"].tolist() == [1] * 50_000


def test_the_same_conversation_on_many_vlans_stays_apart():
    packets = [make(T + step, vlan=vlan) for step in range(3) for make in (packet, answer) for vlan in range(1, 41)]
    flows = records(packets)
    assert sorted(flows[["vlan", "src_packets", "dest_packets"]].tolist()) == [(vlan, 3, 3) for vlan in range(1, 41)]


@pytest.mark.parametrize("vlans", [(0, 7), (7, 0)])
def test_a_mirror_may_tag_only_one_direction(vlans):
    flows = records([packet(T, vlan=vlans[0]), answer(T, vlan=vlans[1])])
    assert flows[["vlan", "src_packets", "dest_packets"]].tolist() == [(7, 1, 1)]


def test_a_routed_conversation_may_have_a_vlan_for_each_direction():
    packets = [make(T + step, vlan=vlan) for step in (0, 1, 100) for make, vlan in ((packet, 20), (answer, 10))]
    assert records(packets)[["vlan", "src_packets", "dest_packets"]].tolist() == [(20, 2, 2), (20, 1, 1)]


def test_cyclic_frames_are_told_apart_by_mac_address_and_make_few_records():
    ends = [((1, 0), (device, 0)) for device in range(2, 22)]
    cycle = np.array([packet(T, *pair[::way], PROFINET, 0) for pair in ends for way in (1, -1)], PACKET)
    packets = np.tile(cycle, 1000)
    packets["src_lo"] = packets["dest_lo"] = 0
    packets["time"] += np.arange(len(packets)) / len(packets) * 4
    flows = records(packets)
    assert Counter(flows[["src_mac", "dest_mac"]].tolist()) == {(1, device): 2 for device in range(2, 22)}
    assert flows["src_packets"].sum() == flows["dest_packets"].sum() == 20_000
