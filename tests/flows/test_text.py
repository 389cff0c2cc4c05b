"""The compiled CSV writer and Community ID against Python's own formatting and the reference library."""

import random
from ipaddress import IPv4Address, IPv6Address

import communityid
import numpy as np
from scapy.layers.inet import ICMP, IP
from scapy.layers.inet6 import IPv6

from edge_agent.capture.decode import Decoder
from edge_agent.flows.community_id import community_id
from edge_agent.flows.csv import FLOWS_HEADER, flow_rows, score_rows
from edge_agent.flows.record import ARP, FLOW, LAST_TIME, PROTOCOL_NAMES, joined, mac_text, pack_addresses
from edge_agent.flows.table import FlowTable
from tests.capture import samples as s


def reference_id(proto, source, destination, *ports):
    ports = ports if proto in (1, 6, 17, 58, 132) else ()
    return communityid.CommunityID().calc(communityid.FlowTuple(proto, source, destination, *ports))


def random_flows(count):
    """Flows without ICMP, and the cells that Python writes for them."""
    noise, flows, rows = random.Random(1), np.zeros(count, FLOW), []

    def number(bits):
        return noise.choice(
            [0, 2**bits - 1, noise.getrandbits(noise.randint(1, bits)), 10 ** noise.randint(0, bits // 4)]
        )

    def ipv6():
        address = IPv6Address(sum(number(16) * noise.randint(0, 1) << 16 * group for group in range(8)))
        return ipv6() if address.ipv4_mapped else address

    for flow in flows:
        is_v4 = noise.random() < 0.3
        addresses = [str(IPv4Address(number(32)) if is_v4 else ipv6()) for _ in range(2)]
        addresses[1] = addresses[noise.random() < 0.9]
        proto = noise.choice([6, 17, 132, ARP, 255, noise.randint(59, 254), noise.randint(2, 57)])
        times = [noise.choice([0, LAST_TIME, s.START + 0.9999998, noise.uniform(0, 2e9)]) for _ in range(2)]
        ports, packets, sizes, flags, macs = ([number(bits), number(bits)] for bits in (16, 32, 64, 8, 48))
        continued = noise.randint(0, 1)
        halves = pack_addresses(addresses).ravel().tolist()
        flows[len(rows)] = (*times, 0, *halves, *macs, *sizes, *packets, *ports, proto, *flags, continued, 0)
        name = reference_id(proto, *addresses, *ports) if proto < 255 else ""
        assert community_id(flow) == name
        cells = [*(f"{time:.6f}" for time in times), PROTOCOL_NAMES[proto], addresses[0], ports[0], addresses[1]]
        cells += [ports[1], *packets, *sizes, name, "", "", *flags, *map(mac_text, macs), continued]
        rows.append([str(cell) for cell in cells])
    return flows, rows


def cells_of(text):
    return [line.split(",") for line in bytes(text).decode().splitlines()]


def test_flow_rows():
    flows, rows = random_flows(5000)
    assert cells_of(flow_rows(flows)) == rows
    assert len(rows[0]) == len(cells_of(FLOWS_HEADER)[0])


def test_score_rows():
    flows, rows = random_flows(3)
    text = score_rows(flows, np.array([0, 1.25, 12345.678], np.float32), np.array([0, 0xAB, 2**64 - 1], np.uint64))
    ends = [["0.000000", ""], ["1.250000", "00000000000000ab"], ["12345.677734", "f" * 16]]
    assert cells_of(text) == [row[:7] + end for row, end in zip(rows, ends, strict=True)]


def test_the_longest_row_fits_its_buffer():
    flow = np.full(FLOW.itemsize, 255, np.uint8).view(FLOW)
    flow["start"], flow["end"], flow["continued"], flow["proto"] = LAST_TIME, LAST_TIME, True, 58
    assert bytes(flow_rows(flow)).endswith(b"ff:ff,1\n")


def test_every_icmp_type_in_both_directions():
    for proto, header, ends in ((1, IP(proto=1), (s.A, s.B)), (58, IPv6(nh=58), (s.A6, s.B6))):
        for header.src, header.dst in (ends, ends[::-1]):
            start = bytes(header / ICMP())[:-8]
            messages = [(101, start + bytes([kind, 3]) + bytes(6)) for kind in range(256)]
            table, packets = FlowTable(), Decoder().decode(*s.batch(messages))
            packets["dest_mac"] = 1 << 40  # to a group, so that a reply's sender stays the source
            flows = joined([*table.add(packets), *table.flush()])
            found = {int(row[12]): row[11] for row in cells_of(flow_rows(flows))}
            assert found == {kind: reference_id(proto, header.src, header.dst, kind, 3) for kind in range(256)}
            assert [cells_of(flow_rows(flows))[3][at] for at in (4, 6, 12, 13)] == ["0", "0", "3", "3"]
