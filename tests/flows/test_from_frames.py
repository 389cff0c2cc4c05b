"""What the decoder and the table do together: copies, offload and direction."""

import pytest
from scapy.layers.dns import DNS
from scapy.layers.inet import ICMP, IP, TCP, UDP, fragment
from scapy.layers.inet6 import ICMPv6EchoReply, IPv6
from scapy.layers.l2 import GRE, Dot1Q, Ether

from edge_agent.capture.decode import Decoder
from edge_agent.flows.record import address_text, joined, mac_text
from edge_agent.flows.table import FlowTable
from tests.capture import samples as s

ROUTER = "02:00:00:00:00:fe"
COUNTS = ["src_packets", "dest_packets", "src_bytes", "dest_bytes"]


def records(timed, batch=4096):
    data, frames = s.batch([(1, bytes(frame)) for _, frame in timed])
    frames["time"] = [s.START + time for time, _ in timed]
    decoder, table, parts = Decoder(), FlowTable(64), []
    for start in range(0, len(frames), batch):
        parts += table.add(decoder.decode(data, frames[start : start + batch]))
    return joined([*parts, *table.flush()])


def count(timed, **options):
    flows = records(timed, **options)
    return flows["src_packets"].sum() + flows["dest_packets"].sum()


KINDS = {name: bytes(s.ether() / packet) for name, (packet, _) in s.PAYLOADS.items()}
KINDS |= {"arp": s.WHO_HAS, "profinet": s.CYCLIC}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("sightings", [2, 4])
def test_a_mirrors_copies_count_once_and_a_retransmission_again(kind, sightings):
    assert count([(sent + copy * 1e-4, KINDS[kind]) for sent in (0, 0.2) for copy in range(sightings)]) == 2


@pytest.mark.parametrize("kind", ["tcp", "udp", "arp", "profinet"])
@pytest.mark.parametrize("gap", [0, 1e-5, 0.004, 0.02])
@pytest.mark.parametrize("batch", [3, 4096])
def test_a_flood_of_like_packets_counts_in_full(kind, gap, batch):
    assert count([(number * gap, KINDS[kind]) for number in range(500)], batch=batch) == 500


def test_a_copy_may_be_tagged_padded_or_tunnelled():
    packet = s.V4 / s.SEGMENT
    copies = [s.ether() / packet, s.ether() / Dot1Q(vlan=5) / packet, bytes(s.ether() / packet) + b"pad"]
    assert count([(0, frame) for frame in [*copies, s.ether() / s.OUTER / GRE(proto=0x88BE) / copies[0]]]) == 1


def test_packets_that_differ_at_all_are_no_copies():
    frames = [s.ether() / IP(src=s.A, dst=s.B, id=number) / s.SEGMENT for number in (7, 8)]
    frames += [s.ether() / s.V6 / s.DATAGRAM / bytes(200) / last for last in (b"a", b"b")]
    frames += [s.ether() / piece for piece in fragment(s.V4 / s.DATAGRAM / bytes(2000), 600)]
    frames += [s.CYCLIC + bytes(99) + counter for counter in (b"\1", b"\2")]
    frames += [s.ether() / Dot1Q(vlan=cell) / s.V4 / s.SEGMENT for cell in (1, 2)]
    frames += [Ether(src=mac, dst=s.MAC_B) / s.V4 / ICMP() for mac in (s.MAC_A, s.STATION)]
    assert count([(0, frame) for frame in frames]) == len(frames)


def routed(time, sender, receiver, segment, copy=None):
    """A packet on both sides of a router, with a VLAN on each."""
    (mac, address, vlan), (far_mac, far_address, far_vlan) = sender, receiver
    near = Ether(src=mac, dst=ROUTER) / Dot1Q(vlan=vlan) / IP(src=address, dst=far_address, ttl=64)
    far = Ether(src=ROUTER, dst=far_mac) / Dot1Q(vlan=far_vlan) / IP(src=address, dst=far_address, ttl=63)
    return [(time, near / segment), (time + 0.0005, far / (copy or segment))]


CLIENT, SERVER = (s.MAC_A, s.A, 10), (s.MAC_B, s.B, 20)


def test_a_routed_conversation_is_one_record_with_its_senders_mac_addresses():
    syn, clamped = (TCP(sport=40000, dport=502, options=[("MSS", size)]) for size in (1460, 1400))
    timed = routed(0, CLIENT, SERVER, syn, clamped) + routed(
        0.01, SERVER, CLIENT, TCP(sport=502, dport=40000, flags=18)
    )
    (flow,) = records(timed + routed(0.02, CLIENT, SERVER, s.SEGMENT))
    assert (mac_text(flow["src_mac"]), mac_text(flow["dest_mac"])) == (s.MAC_A, s.MAC_B)
    assert flow[["src_packets", "dest_packets", "vlan"]].item() == (2, 1, 10)


def test_a_routed_flood_counts_once():
    (_, near), (_, far) = routed(0, CLIENT, SERVER, s.DATAGRAM)
    assert count([(number / 2000, frame) for number, frame in enumerate([bytes(near), bytes(far)] * 300)]) == 300


def test_a_flood_cannot_pass_for_a_routers_copies():
    frames = [s.ether() / IP(src=s.A, dst=s.B, ttl=ttl) / s.DATAGRAM for ttl in range(1, 201)]
    assert count([(0, frame) for frame in frames]) == 192


@pytest.mark.parametrize(("header", "segment"), [(s.V4, 1460), (s.V6, 1440)])
def test_merged_packets_count_as_their_segments(header, segment):
    size = 20 * segment + 7
    split = [s.ether() / header / TCP(seq=at) / bytes(min(segment, size - at)) for at in range(0, size, segment)]
    merged = records([(0, s.ether() / header / TCP() / bytes(size))])
    assert merged[COUNTS].tolist() == records([(0, frame) for frame in split])[COUNTS].tolist()
    assert merged["src_packets"] == 21


FIRST_PACKETS = {  # each from A, and whether it is an answer
    "echo reply": (s.V4 / ICMP(type=0), True),
    "echo reply 6": (s.V6 / ICMPv6EchoReply(), True),
    "router advertisement": (s.V4 / ICMP(type=9), False),
    "snmp": (s.V4 / UDP(sport=161, dport=50500) / b"data", True),
    "dns to a low port": (s.V4 / UDP(sport=53, dport=1030) / b"data", True),
    "bacnet": (s.V4 / UDP(sport=47808, dport=35000) / b"data", True),
    "dns between servers": (s.V4 / UDP(sport=53, dport=53) / DNS(qr=1), True),
    "dns question": (s.V4 / UDP(sport=53, dport=53) / DNS(), False),
    "ntp": (s.V4 / UDP(sport=123, dport=123) / b"\x24" / bytes(47), True),
    "ntp question": (s.V4 / UDP(sport=123, dport=123) / b"\x23" / bytes(47), False),
    "trap": (s.V4 / UDP(sport=161, dport=162) / b"data", False),
    "probe from port 53": (s.V4 / UDP(sport=53, dport=50500), False),
    "a client happens on a service's port": (s.V4 / UDP(sport=47808, dport=9999) / b"data", False),
    "multicast": (IP(src=s.A, dst="239.1.1.1") / UDP(sport=123, dport=50500) / b"data", False),
    "multicast 6": (IPv6(src=s.A6, dst="ff02::1") / UDP(sport=123, dport=50500) / b"data", False),
}


@pytest.mark.parametrize("case", FIRST_PACKETS)
def test_an_answer_does_not_make_its_sender_the_client(case):
    packet, is_answer = FIRST_PACKETS[case]
    (flow,) = records([(0, s.ether() / packet)])
    assert address_text(flow["src_hi"], flow["src_lo"]) == (packet.dst if is_answer else packet.src)
    assert flow[["dest_packets", "src_flags", "dest_flags"]].item() == (is_answer, 0, 0)
