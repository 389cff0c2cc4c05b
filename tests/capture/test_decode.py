import struct

import numpy as np
import pytest
from scapy.contrib.mpls import MPLS
from scapy.layers.dot11 import Dot11
from scapy.layers.inet import IP, TCP, UDP, fragment
from scapy.layers.inet6 import IPv6, IPv6ExtHdrFragment, fragment6
from scapy.layers.l2 import GRE, Dot1Q, Ether
from scapy.packet import Raw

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


def test_an_unread_tunnel_is_named_and_keeps_its_own_mac_addresses():
    outer = Ether(src=s.STATION, dst=s.STATION) / s.OUTER
    frames = [
        outer / UDP(sport=5, dport=4789) / b"\x08" / bytes(7) / s.ether(type=0x88A4) / bytes(40),
        outer / GRE(proto=0x2000) / bytes(40),
        outer / UDP(sport=5, dport=5247) / b"\x01" / bytes(40),
        outer / UDP(sport=5, dport=37008) / b"no tunnel at all",
        outer / GRE(proto=0),
    ]
    decoder = Decoder()
    packets = decoder.decode(*s.batch([(1, bytes(frame)) for frame in frames]))
    assert [mac_text(mac) for mac in packets["src_mac"]] == [s.STATION] * 5
    assert not decoder.undecoded
    assert decoder.unopened == {
        "neither IP nor ARP (EtherType 0x88a4) inside VXLAN": 1,
        "neither IP nor ARP (EtherType 0x2000) inside GRE": 1,
        "encrypted CAPWAP": 1,
    }


def test_any_number_of_unknown_types_fits_one_line():
    decoder = Decoder()
    kinds = [0x88A4] * 9 + list(range(0x3000, 0x3800))
    decoder.decode(*s.batch([(1, bytes(12) + struct.pack(">H40x", kind)) for kind in kinds]))
    assert len(decoder.undecoded) <= 7 and sum(decoder.undecoded.values()) == len(kinds)
    assert decoder.undecoded["neither IP nor ARP (EtherType 0x88a4)"] == 9


@pytest.mark.parametrize("mac", ["00:1b:1b:00:00:01", "45:00:00:2d:00:01", "60:00:00:00:00:01", "f0:00:00:00:00:01"])
@pytest.mark.parametrize("control_word", [b"", bytes(4)])
@pytest.mark.parametrize("tag", [Raw(b"\x08\x00"), Raw(b"\x81\x00\x00\x05\x08\x00")])
def test_a_pseudowire_is_read_whatever_its_first_mac_address_looks_like(mac, control_word, tag):
    inner = bytes(Ether(src=s.MAC_A, dst=mac))[:12] / tag / s.V4 / s.SEGMENT
    (packet,) = decoded([s.ether(type=0x8847) / MPLS(s=1) / (control_word + bytes(inner))])
    assert (mac_text(packet["dest_mac"]), packet["dest_port"]) == (mac, 502)


@pytest.mark.parametrize("tunnel", [GRE(proto=0x88BE), UDP(sport=5, dport=37008) / b"\1\0\0\1\1"])
@pytest.mark.parametrize("version", [4, 6])
def test_a_fragmented_mirror_packet_counts_once_as_its_content(tunnel, version):
    def pieces(number):
        content = tunnel / bytes(s.ether() / s.V4 / TCP(seq=number, dport=502) / bytes(range(146)) / bytes(1314))
        if version == 4:
            return fragment(IP(src=s.B, dst=s.A, id=number) / content, 600)
        return fragment6(s.V6 / IPv6ExtHdrFragment(id=number) / content, 650)

    frames = [*pieces(1), *reversed(pieces(2))]
    assert decoded(frames, 101)[["sequence", "bytes", "dest_port"]].tolist() == [(1, 1500, 502), (2, 1500, 502)]
    for payload, wire_size in payloads((101, frame) for frame in frames):
        assert payload.startswith(bytes(range(146))) and len(payload) < wire_size == 1460


def test_capwap_splits_frames_itself():
    frame, outer = bytes(s.ether() / s.V4 / s.SEGMENT / bytes(99)), s.OUTER / UDP(sport=5, dport=5247)
    first, last = bytes.fromhex("00104280 00070000") + frame[:80], bytes.fromhex("001042c0 00070050") + frame[80:]
    assert decoded([outer / first, outer / last], 101)[["bytes", "dest_port"]].tolist() == [(144, 502)]


def test_what_is_not_decoded_is_counted_by_cause():
    nested = s.ether()
    for _ in range(30):
        nested /= Dot1Q()
    cases = [
        (1, b""),
        (1, s.WHO_HAS[:30]),
        (1, s.ether() / IP(src=s.A, dst=s.B, ihl=2)),
        (1, nested / s.V4),
        (1, s.ether(type=0x88A4) / bytes(40)),
        (1, s.ether(type=0x88E5) / b"\x2c" / bytes(40)),
        (147, bytes(60)),
        (105, Dot11(type=2, FCfield=0x41) / bytes(40)),
        (1, s.WHO_HAS),
    ]
    decoder = Decoder()
    assert len(decoder.decode(*s.batch([(link, bytes(frame)) for link, frame in cases]))) == 1
    assert decoder.frames == 9
    assert decoder.undecoded == {
        "cut short": 2, "malformed": 2, "neither IP nor ARP (EtherType 0x88a4)": 1,
        "of the unsupported link type 147": 1, "encrypted Wi-Fi": 1, "encrypted MACsec": 1,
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
