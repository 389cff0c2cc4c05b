"""Packets and IP bytes for each conversation and direction, against other tools on their own test captures."""

import csv
import io
import json
import math
import shutil
import subprocess
from collections import Counter
from ipaddress import ip_address
from xml.etree import ElementTree

import pytest

from edge_agent.capture.files import read_flows
from edge_agent.flows.csv import FLOWS_HEADER, flow_rows
from edge_agent.flows.record import ARP, PROTOCOL_NUMBERS, SCTP, TCP, UDP
from tests.shared_data import DATA, needs_data

pytestmark = needs_data
FORMATS = DATA / "formats"
CAPTURES = sorted(path for path in FORMATS.rglob("*.pcap*") if path.parent.name != "expected")
_PORTED = {TCP: "tcp", UDP: "udp", SCTP: "sctp"}


def each(paths):
    return pytest.mark.parametrize("path", sorted(paths), ids=lambda path: path.name)


def rows_of(path):
    return list(csv.DictReader(io.StringIO((FLOWS_HEADER + flow_rows(read_flows(path))).decode())))


def add(totals, proto, source, destination, packets, size):
    ends = [(ip_address(address), int(port) if proto in _PORTED else 0) for address, port in (source, destination)]
    totals.update({(proto, *ends, "packets"): int(packets), (proto, *ends, "bytes"): int(size)})


def ours(path):
    totals = Counter()
    for row in (row for row in rows_of(path) if row["src_ip"]):
        for side, other in (("src", "dest"), ("dest", "src")):
            ends = [(row[f"{end}_ip"], row[f"{end}_port"]) for end in (side, other)]
            add(totals, PROTOCOL_NUMBERS[row["proto"]], *ends, row[f"{side}_packets"], row[f"{side}_bytes"])
    return +totals


def innermost(packet):
    """The fields of a dissected packet from its last IP or ARP header on. What an ICMP error quotes lies deeper."""
    layers = packet.findall("proto")
    starts = [at for at, layer in enumerate(layers) if layer.get("name") in ("ip", "ipv6", "arp")]
    fields = [field for layer in layers[starts[-1] :] for field in layer.iter("field")] if starts else []
    return {field.get("name"): field.get("show") for field in reversed(fields)}


def without_copies(packets):
    """Leaves out the IP packets that repeat one from the same sender within 5 ms."""
    compared = ("src", "dst", "id", "len", "checksum", "frag_offset", "offset", "seq_raw", "ack_raw", "fin", "type")
    seen, time = {}, 0.0
    for packet in packets:
        time = float(packet.find("proto/field[@name='timestamp']").get("value")) or time  # a simple block has none
        if fields := innermost(packet):
            key = frozenset(item for item in fields.items() if item[0].rpartition(".")[2] in compared)
            key |= {field.get("show") for field in packet.iter("field") if field.get("name") == "eth.src"}
            if "arp.opcode" in fields or abs(time - seen.get(key, -1)) > 0.005:
                yield fields
            seen[key] = time


def tsharks(path):
    options = ["-o", "ip.defragment:FALSE", "-o", "ipv6.defragment:FALSE", "-J", "eth ip ipv6 arp tcp udp sctp icmpv6"]
    pdml = subprocess.run(["tshark", "-nr", path, "-T", "pdml", *options], capture_output=True, check=True).stdout
    totals, first_pieces = Counter(), {}
    for f in without_copies(ElementTree.fromstring(pdml)):
        if f.get("arp.opcode") == "3":  # RARP is reported as undecoded
            continue
        if "arp.opcode" in f:
            add(totals, ARP, (f["arp.src.proto_ipv4"], 0), (f["arp.dst.proto_ipv4"], 0), 1, 28)
            continue
        if "ip.src" in f:
            source, destination, proto, size = f["ip.src"], f["ip.dst"], int(f["ip.proto"]), f["ip.len"]
        else:
            source, destination, size = f["ipv6.src"], f["ipv6.dst"], int(f["ipv6.plen"]) + 40
            proto = int(next(value for name, value in f.items() if name.endswith(".nxt")))
        name, datagram = _PORTED.get(proto), (source, destination, f.get("ip.id") or f.get("ipv6.fraghdr.ident"))
        if f"{name}.srcport" in f:
            first_pieces[datagram] = f[f"{name}.srcport"], f[f"{name}.dstport"]
        ports = first_pieces.get(datagram, (0, 0))
        headers = int(size) - int(f.get("tcp.len", 0))
        count = (
            math.ceil(int(f["tcp.len"]) / (1500 - headers))
            if proto == TCP and int(size) > 1500 and "tcp.len" in f
            else 1
        )
        add(totals, proto, (source, ports[0]), (destination, ports[1]), count, int(size) + (count - 1) * headers)
    return totals


@pytest.mark.skipif(not shutil.which("tshark"), reason="no tshark")
@each(CAPTURES)
def test_tshark_agrees_once_copies_are_dropped_and_merged_packets_split(path):
    assert ours(path) == tsharks(path) != Counter()


@each(FORMATS.glob("zeek/expected/*.conn.log"))
def test_zeek_agrees_except_for_arp_and_outer_connections(path):
    lines = [line.split("\t") for line in path.read_text().splitlines()]
    names, expected = next(line[1:] for line in lines if line[0] == "#fields"), Counter()
    for row in (dict(zip(names, line, strict=True)) for line in lines if not line[0].startswith("#")):
        for side, other in (("orig", "resp"), ("resp", "orig")) if row["service"] != "vxlan" else ():
            ends = [(row[f"id.{end}_h"], row[f"id.{end}_p"]) for end in (side, other)]
            add(expected, int(row["ip_proto"]), *ends, row[f"{side}_pkts"], row[f"{side}_ip_bytes"])
    found = ours(FORMATS / "zeek" / path.name.removesuffix(".conn.log"))
    if path.name.startswith("q-in-q"):  # which shows a BACnet broadcast twice
        expected = Counter({key: count // 2 if key[1][1] == 47808 else count for key, count in expected.items()})
    assert {key: count for key, count in found.items() if key[0] != ARP} == +expected


# Bytes of link header in each frame. NFStream counts them, and Ethernet's padding, and leaves ARP out.
@pytest.mark.parametrize(
    ("name", "link_header"), [("dhcp_big_endian.pcapng", 14), ("modbus.pcap", 14), ("nats.pcap", 4), ("raw.pcap", 0)]
)
def test_nfstream_agrees_but_for_the_link_header(name, link_header):
    packets, sizes = Counter(), Counter()
    for row in rows_of(FORMATS / "nfstream" / name):
        packets[row["community_id"]] += (count := int(row["src_packets"]) + int(row["dest_packets"]))
        sizes[row["community_id"]] += int(row["src_bytes"]) + int(row["dest_bytes"]) + count * link_header
    rows = csv.DictReader((FORMATS / "nfstream" / "expected" / f"{name}.csv").read_text().splitlines())
    expected = [(int(row["bidirectional_packets"]), int(row["bidirectional_bytes"])) for row in rows]
    assert sorted((packets[key], sizes[key]) for key in packets) == sorted(expected)


@pytest.mark.parametrize(("name", "later_pieces"), [("android.pcap", 0), ("dns_fragmented.pcap", 7 + 2)])
def test_nfstream_counts_the_same_packets_but_for_later_fragments_and_segments(name, later_pieces):
    rows = [row for row in rows_of(FORMATS / "nfstream" / name) if row["proto"] != "ARP"]
    expected = list(csv.DictReader((FORMATS / "nfstream" / "expected" / f"{name}.csv").read_text().splitlines()))
    packets = sum(int(row["src_packets"]) + int(row["dest_packets"]) for row in rows)
    assert len({row["community_id"] for row in rows}) == len(expected)
    assert packets - later_pieces == sum(int(row["bidirectional_packets"]) for row in expected)


def test_community_ids_match_the_baseline():
    baseline = json.loads((FORMATS / "community-id" / "expected" / "baseline_deflt.json").read_text())
    rows = [row for row in rows_of(FORMATS / "community-id" / "combined.pcap.gz") if row["proto"] != "ARP"]
    found = {(row["community_id"], frozenset((row["src_ip"], row["dest_ip"]))) for row in rows}
    assert found == {(row["communityid"], frozenset((row["saddr"], row["daddr"]))) for row in baseline}
