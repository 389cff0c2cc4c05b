import struct

import numpy as np
import pytest
from scapy.layers.dot11 import Dot11
from scapy.layers.inet import IP, TCP, UDP, fragment
from scapy.layers.inet6 import IPv6, IPv6ExtHdrFragment, fragment6
from scapy.layers.l2 import GRE, Dot1Q

from edge_agent.capture.decode import FRAME, Decoder
from edge_agent.capture.live import index_block
from edge_agent.flows.csv import flow_rows
from edge_agent.flows.record import ARP, GOOSE, LLDP, PROFINET, address_text, mac_text
from edge_agent.flows.table import FlowTable
from tests.capture import samples as s


def decoded(frames, link=1):
    return Decoder().decode(*s.batch([(link, bytes(frame)) for frame in frames]))


def facts(packet):
    addresses = address_text(packet["src_hi"], packet["src_lo"]), address_text(packet["dest_hi"], packet["dest_lo"])
    return (*addresses, *packet[["bytes", "proto", "src_port", "dest_port", "flags"]].item())


@pytest.mark.parametrize("payload", s.PAYLOADS)
def test_every_wrapping_gives_the_inner_packet(payload):
    sent, transport = s.PAYLOADS[payload]
    for name, (link, frame) in s.wrapped(sent).items():
        (packet,) = decoded([frame], link)
        assert facts(packet) == (sent.src, sent.dst, len(sent), *transport), name
        macs = {"bare": ("", ""), "cooked": (s.MAC_A, "")}.get(name.split()[0], (s.MAC_A, s.MAC_B))
        assert (mac_text(packet["src_mac"]), mac_text(packet["dest_mac"])) == macs, name


def test_arp_gives_sender_and_target():
    assert facts(decoded([s.WHO_HAS])[0]) == (s.A, s.B, 28, ARP, 0, 0, 1)


def test_bytes_come_from_the_header_when_the_snap_length_is_short():
    assert decoded([bytes(s.ether() / s.V4 / s.SEGMENT / bytes(1000))[:54]])["bytes"] == 1045


@pytest.mark.parametrize("header", [IP(src=s.A, dst=s.B, len=0), IPv6(src=s.A6, dst=s.B6, plen=0)])
def test_an_offloaded_packet_takes_its_size_from_the_wire(header):
    data, frames = s.batch([(1, bytes(s.ether() / header / s.SEGMENT))])
    frames["wire_size"] = 90_014
    assert Decoder().decode(data, frames)["bytes"] == 90_000


@pytest.mark.parametrize(
    "pieces",
    [
        fragment(s.V4 / s.DATAGRAM / bytes(2500), 1000),
        fragment6(s.V6 / IPv6ExtHdrFragment(id=0xFFFFFFFF) / s.DATAGRAM / bytes(2500), 1000),
    ],
)
def test_fragments_take_the_ports_of_a_first_piece_that_came_before(pieces):
    first, second, third = pieces
    packets = decoded([third, first, second], link=101)
    assert packets[["proto", "dest_port"]].tolist() == [(17, 0), (17, 9999), (17, 9999)]
    assert packets["bytes"].tolist() == [len(third), len(first), len(second)]


def test_a_fragment_takes_no_ports_from_another_protocol_with_the_same_id():
    first = IP(src=s.A, dst=s.B, id=5, flags="MF") / s.DATAGRAM
    later = IP(src=s.A, dst=s.B, id=5, frag=10, proto=1) / bytes(16)
    assert decoded([first, later], link=101)["src_port"].tolist() == [40000, 0]


def test_a_tunnel_that_cannot_be_read_counts_as_its_outer_packet():
    tunnels = [s.V4 / GRE(proto=0x2000) / bytes(40), s.V4 / UDP(sport=5, dport=4789) / (b"\x08" + bytes(11))]
    assert [facts(packet)[:4] for packet in decoded(tunnels, 101)] == [(s.A, s.B, 64, 47), (s.A, s.B, 40, 17)]


def test_what_is_not_decoded_is_counted_by_cause():
    nested = s.ether()
    for _ in range(30):
        nested /= Dot1Q()
    cases = [
        (1, b""),
        (1, s.WHO_HAS[:30]),
        (1, s.ether() / IP(src=s.A, dst=s.B, ihl=2)),
        (1, nested / s.V4),
        (1, s.ether(type=0x88F7) / bytes(40)),
        (147, bytes(60)),
        (105, Dot11(type=2, FCfield=0x41) / bytes(40)),
        (1, s.WHO_HAS),
    ]
    decoder = Decoder()
    assert len(decoder.decode(*s.batch([(link, bytes(frame)) for link, frame in cases]))) == 1
    assert decoder.frames == 8
    assert decoder.undecoded == {
        "cut short": 2, "malformed": 2, "neither IP nor ARP": 1, "of an unsupported link type": 1, "encrypted Wi-Fi": 1,
    }  # fmt: skip


def payloads(cases):
    data, frames = s.batch([(link, bytes(frame)) for link, frame in cases])
    places = Decoder().decode(data, frames)[["payload_at", "payload_size", "payload_wire_size"]].tolist()
    return [(data[at : at + size].tobytes(), wire_size) for at, size, wire_size in places]


@pytest.mark.parametrize("sent", [s.V4 / s.SEGMENT, s.V6 / s.DATAGRAM, s.V4 / TCP(options=[("MSS", 9)]) / b"hello"])
def test_the_payload_is_found_in_every_wrapping(sent):
    assert set(payloads(s.wrapped(sent).values())) == {(b"hello", 5)}


def test_the_payload_leaves_out_padding_and_knows_what_was_cut():
    frame = bytes(s.ether() / s.V4 / s.SEGMENT)
    assert payloads([(1, frame + bytes(9)), (1, frame[:-2]), (1, frame[:-9])]) == [(b"hello", 5), (b"hel", 5), (b"", 5)]


def test_sequence_number_and_ip_id():
    sent = s.ether() / IP(src=s.A, dst=s.B, id=513) / TCP(seq=2**32 - 2)
    assert decoded([sent, s.WHO_HAS])[["sequence", "ip_id"]].tolist() == [(2**32 - 2, 513), (0, 0)]


def test_the_vlan_is_the_innermost_id():
    inner = s.V4 / s.SEGMENT
    frames = [
        s.ether() / Dot1Q(vlan=10) / Dot1Q(vlan=4094, prio=7) / inner,
        s.ether() / inner,
        s.ether() / Dot1Q(vlan=10) / Dot1Q(vlan=0, prio=4) / inner,
        s.ether() / Dot1Q(vlan=10) / s.OUTER / GRE(proto=0x6558) / s.ether() / inner,
    ]
    assert decoded(frames)["vlan"].tolist() == [4094, 0, 10, 0]


@pytest.mark.parametrize(("status", "vlan"), [(0x11, 77), (0x01, 0)])
def test_the_ring_gives_back_the_tag_that_the_kernel_took(status, vlan):
    frame = bytes(s.ether() / s.V4 / s.SEGMENT)
    header = struct.pack("<6I2H2I20xH", 0, s.START, 0, len(frame), len(frame), status, 80, 94, 0, 0xA000 | 77, 1)
    block = np.frombuffer(struct.pack("<12x2I28x", 1, 48) + header.ljust(80, b"\0") + frame, np.uint8).copy()
    frames = np.zeros(4, FRAME)
    assert Decoder().decode(block, frames[: index_block(block, frames)])["vlan"].tolist() == [vlan]


@pytest.mark.parametrize(("ether_type", "proto"), [(0x8892, PROFINET), (0x88B8, GOOSE), (0x88CC, LLDP)])
def test_frames_without_ip_have_mac_addresses_only(ether_type, proto):
    frame = s.ether() / Dot1Q(vlan=3, type=ether_type) / bytes(range(46))
    assert facts(decoded([frame])[0]) == ("::", "::", 46, proto, 0, 0, 0)
    assert payloads([(1, frame)]) == [(bytes(range(46)), 46)]
    table = FlowTable(8)
    (flows,) = [*table.add(decoded([frame])), *table.flush()]
    assert bytes(flow_rows(flows)).decode().endswith(f",,0,,0,1,0,46,0,,,,0,0,{s.MAC_A},{s.MAC_B},0\n")
