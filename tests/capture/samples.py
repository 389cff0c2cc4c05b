"""Frames of every link type and encapsulation, and capture files and logs to put them in."""

import json
import struct

import numpy as np
from scapy.contrib.erspan import ERSPAN_II, ERSPAN_III, ERSPAN_PlatformSpecific
from scapy.contrib.geneve import GENEVE, GeneveOptions
from scapy.contrib.mpls import MPLS
from scapy.layers.dot11 import Dot11, Dot11QoS, RadioTap
from scapy.layers.inet import ICMP, IP, TCP, UDP, IPOption_Router_Alert, fragment
from scapy.layers.inet6 import (
    ICMPv6EchoRequest,
    IPv6,
    IPv6ExtHdrDestOpt,
    IPv6ExtHdrFragment,
    IPv6ExtHdrHopByHop,
    IPv6ExtHdrRouting,
)
from scapy.layers.ipsec import AH
from scapy.layers.l2 import ARP, GRE, GRE_PPTP, LLC, SNAP, CookedLinux, CookedLinuxV2, Dot1AD, Dot1Q, Dot3, Ether
from scapy.layers.ppp import PPPoE
from scapy.layers.sctp import SCTP
from scapy.layers.vxlan import VXLAN
from scapy.packet import Raw

from edge_agent.capture.decode import FRAME, first_layer

A, B, A6, B6 = "192.0.2.1", "192.0.2.2", "2001:db8::1", "2001:db8::2"
MAC_A, MAC_B, STATION = "02:00:00:00:00:0a", "02:00:00:00:00:0b", "02:00:00:00:00:0c"
START = 1_700_000_000

V4, V6 = IP(src=A, dst=B), IPv6(src=A6, dst=B6)
SEGMENT = TCP(sport=40000, dport=502, flags="PA") / b"hello"
DATAGRAM = UDP(sport=40000, dport=9999) / b"hello"
OUTER = IP(src="198.51.100.1", dst="198.51.100.2")


def ether(**fields):
    return Ether(src=MAC_A, dst=MAC_B, **fields)


def _wifi(flags, *addresses, subtype=0):
    return Dot11(type=2, subtype=subtype, FCfield=flags, **{f"addr{n}": a for n, a in enumerate(addresses, 1)})


def wrapped(packet):
    """name: (link type, frame) for every way to carry an IP packet."""
    is_v4, inner = packet.version == 4, Raw(bytes(packet))
    kind, ppp = (0x0800, b"\x00\x21") if is_v4 else (0x86DD, b"\x00\x57")
    framed, snap = Raw(bytes(ether(type=kind) / inner)), LLC(dsap=0xAA, ssap=0xAA, ctrl=3) / SNAP(code=kind) / inner
    tunnel, address = Ether(src=STATION, dst=STATION) / OUTER, bytes.fromhex(MAC_A.replace(":", ""))
    qos = _wifi(1, STATION, MAC_A, MAC_B, subtype=8) / Dot11QoS()
    option = GeneveOptions(length=1, data=b"1234")
    station = qos / snap
    swapped, typed = bytes(station)[1::-1] + bytes(station)[2:], Raw(struct.pack(">H", kind)) / inner
    outer, hexed = Ether(src=STATION, dst=STATION), bytes.fromhex

    def over_udp(port, header, content, link=tunnel):
        return 1, link / UDP(sport=45000, dport=port) / hexed(header) / content

    def nflog(order):
        fields = [(1, struct.pack(">HH", kind, 0)), (10, b"drop\0"), (8, hexed("00060000") + address + bytes(2))]
        fields.append((9, bytes(inner)))
        parts = (struct.pack(order + "HH", 4 + len(v), t) + v + bytes(-len(v) % 4) for t, v in fields)
        return 239, bytes([2 if is_v4 else 10, 0, 0, 5]) + b"".join(parts)

    routed = ether() / OUTER
    cases = {
        "ethernet": (1, framed),
        "ethernet padded": (1, framed / bytes(20)),
        "vlan": (1, ether() / Dot1Q(type=kind) / inner),
        "qinq": (1, ether() / Dot1AD() / Dot1Q(type=kind) / inner),
        "old qinq": (1, ether(type=0x9100) / Dot1Q() / Dot1Q(type=kind) / inner),
        "snap": (1, Dot3(src=MAC_A, dst=MAC_B) / snap),
        "mpls": (1, ether(type=0x8847) / MPLS(s=0) / MPLS(s=1) / inner),
        "mpls multicast": (1, ether(type=0x8848) / MPLS(s=1) / inner),
        "pseudowire": (1, ether(type=0x8847) / MPLS(s=1) / bytes(4) / framed),
        "pppoe": (1, ether(type=0x8864) / PPPoE() / ppp / inner),
        "ip in ip": (1, ether() / IP(src=B, dst=A, proto=4 if is_v4 else 41) / inner),
        "ip in ipv6": (1, ether() / IPv6(src=B6, dst=A6, nh=4 if is_v4 else 41) / inner),
        "gre": (1, ether() / OUTER / GRE(proto=kind) / inner),
        "gre options": (
            1,
            ether() / OUTER / GRE(chksum_present=1, key_present=1, seqnum_present=1, proto=kind) / inner,
        ),
        "gre bridge": (1, tunnel / GRE(proto=0x6558) / framed),
        "pptp": (1, ether() / OUTER / GRE_PPTP(seqnum_present=1, acknum_present=1) / ppp[1:] / inner),
        "erspan 1": (1, tunnel / GRE(proto=0x88BE) / framed),
        "erspan 2": (1, tunnel / GRE(proto=0x88BE, seqnum_present=1) / ERSPAN_II() / framed),
        "erspan 3": (1, tunnel / GRE(proto=0x22EB) / ERSPAN_III() / framed),
        "erspan 3 long": (1, tunnel / GRE(proto=0x22EB) / ERSPAN_III(o=1) / ERSPAN_PlatformSpecific() / framed),
        "vxlan": (1, tunnel / UDP(sport=5, dport=4789) / VXLAN(flags=8) / framed),
        "geneve": (1, tunnel / UDP(sport=5, dport=6081) / GENEVE(proto=0x6558, options=[option]) / framed),
        "vxlan linux": over_udp(8472, "08000000 00000100", framed),
        "vxlan gpe": over_udp(4790, f"0c00000{1 if is_v4 else 2} 00000100", inner, routed),
        "mpls in udp": over_udp(6635, "00010140", inner, routed),
        "tzsp": over_udp(37008, "01000001 01", framed),
        "tzsp tags": over_udp(37008, "01000001 00 290200aa 0a0101 01", framed),
        "tzsp wifi": over_udp(37008, "01000012 01", station),
        "hp erm": over_udp(7932, "00" * 12, framed),
        "capwap": over_udp(5247, "00104200 00000000", framed),
        "capwap wifi": over_udp(5247, "00204310 00000000 06020000 00000c00", station),
        "capwap cisco": over_udp(5247, "00104300 00000000", swapped),
        "capwap back": (1, tunnel / UDP(sport=5247, dport=45000) / hexed("00104200 00000000") / framed),
        "gtp": over_udp(2152, f"30ff{len(inner):04x} 00000007", inner, routed),
        "gtp sequence": over_udp(2152, f"32ff{len(inner) + 4:04x} 00000007 00010085", inner, routed),
        "gtp extension": over_udp(2152, f"34ff{len(inner) + 8:04x} 00000007 00000085 01100900", inner, routed),
        "l2tp": over_udp(1701, "0002 00010001 ff03", Raw(ppp) / inner, routed),
        "l2tp options": over_udp(1701, f"4a02 {len(inner) + 18:04x} 00010001 00000000 0002aaaa", ppp / inner, routed),
        "l2tp 3": over_udp(1701, "00030000 00000009", framed),
        "l2tp 3 cookie": (1, outer / IP(proto=115, src=B, dst=A) / hexed("00000009 0123456789abcdef") / framed),
        "aruba": (1, tunnel / GRE(proto=0x8200) / station),
        "aruba decrypted": (1, tunnel / GRE(proto=0x8310) / _wifi(0x41, STATION, MAC_A, MAC_B) / snap),
        "aruba wired": (1, tunnel / GRE(proto=0, key_present=1) / framed),
        "eoip": (1, tunnel / GRE(proto=0x6400, key_present=1) / framed),
        "hsr": (1, ether(type=0x892F) / hexed("002e 081c") / typed),
        "r-tag": (1, ether(type=0xF1C1) / hexed("0000 0009") / typed),
        "vn-tag": (1, ether(type=0x8926) / hexed("0000 0007 8100 0005") / typed),
        "e-tag": (1, ether(type=0x893F) / hexed("0000 0007 0000") / typed),
        "cisco metadata": (1, ether(type=0x8909) / hexed("0101 0001 0010") / typed),
        "fabricpath": (1, Ether(src=STATION, dst=STATION, type=0x8903) / hexed("0060") / framed),
        "pbb": (1, outer / Dot1AD(type=0x88E7) / hexed("00000009") / framed),
        "macsec": (1, ether(type=0x88E5) / hexed("0000 00000001") / typed / bytes(16)),
        "macsec channel": (1, ether(type=0x88E5) / hexed("2000 00000001 02000000000a0001") / typed / bytes(16)),
        "pseudowire without control word": (1, ether(type=0x8847) / MPLS(s=1) / framed),
        "ppi": (192, Raw(struct.pack("<HHI", 0, 8, 1)) / framed),
        "ppi wifi": (192, Raw(struct.pack("<HHIHH4x", 0, 16, 105, 30000, 4)) / station),
        "pktap": (258, Raw(struct.pack("<3I96x", 108, 1, 1)) / framed),
        "prism": (119, Raw(struct.pack("<II136x", 0x44, 144)) / station),
        "avs": (163, Raw(struct.pack(">II56x", 0x80211001, 64)) / station),
        "cooked nflog": nflog("<"),
        "cooked nflog big-endian": nflog(">"),
        "bare pflog": (117, Raw(struct.pack("BB62x", 61, 2 if is_v4 else 24)) / inner),
        "bare cisco hdlc": (104, Raw(hexed("0f00")) / typed),
        "wifi": (105, _wifi(0, MAC_B, MAC_A, STATION) / snap),
        "wifi from network": (105, _wifi(2, MAC_B, STATION, MAC_A) / snap),
        "wifi bridge": (105, _wifi(3, STATION, STATION, MAC_B, MAC_A) / snap),
        "radiotap": (127, RadioTap() / qos / snap),
        "radiotap padded": (127, RadioTap() / qos / bytes(2) / snap),
        "cooked": (113, CookedLinux(lladdrlen=6, src=address, proto=kind) / inner),
        "cooked 2": (276, CookedLinuxV2(lladdrlen=6, src=address, proto=kind) / inner),
        "bare null": (0, Raw(struct.pack("<I", 2 if is_v4 else 30)) / inner),
        "bare loop": (108, Raw(struct.pack(">I", 2 if is_v4 else 24)) / inner),
        "bare ppp": (9, Raw(ppp) / inner),
        "bare ppp hdlc": (50, Raw(b"\xff\x03" + ppp) / inner),
        "bare pppoe": (51, PPPoE() / ppp / inner),
        **{f"bare ip {link}": (link, inner) for link in (12, 14, 101, 228 if is_v4 else 229)},
    }
    return {name: (link, bytes(frame)) for name, (link, frame) in cases.items()}


_EXTENSIONS = IPv6ExtHdrHopByHop() / IPv6ExtHdrRouting() / IPv6ExtHdrFragment(id=9) / IPv6ExtHdrDestOpt()
PAYLOADS = {  # the packet, then its protocol, ports and flags
    "tcp": (V4 / SEGMENT, (6, 40000, 502, 0x18)),
    "udp": (V6 / DATAGRAM, (17, 40000, 9999, 0)),
    "options": (IP(src=A, dst=B, options=[IPOption_Router_Alert()]) / SEGMENT, (6, 40000, 502, 0x18)),
    "extensions": (V6 / _EXTENSIONS / SEGMENT, (6, 40000, 502, 0x18)),
    "authenticated": (V6 / AH(nh=17, payloadlen=4, icv=bytes(12)) / DATAGRAM, (17, 40000, 9999, 0)),
    "sctp": (V4 / SCTP(sport=7, dport=8), (132, 7, 8, 0)),
    "ping": (V4 / ICMP(), (1, 8, 0, 0)),
    "unreachable": (V4 / ICMP(type=3, code=13) / V4 / DATAGRAM, (1, 3, 13, 0)),
    "ping6": (V6 / ICMPv6EchoRequest(), (58, 128, 129, 0)),
    "ospf": (IP(src=A, dst=B, proto=89) / b"12345678", (89, 0, 0, 0)),
}
WHO_HAS = bytes(ether() / ARP(hwsrc=MAC_A, psrc=A, pdst=B))
CYCLIC = bytes(ether(type=0x8892) / bytes(46))


def every_frame():
    """(link type, frame) pairs that reach every branch of the decoder."""
    packets = [packet for packet, _ in PAYLOADS.values()] + fragment(V4 / DATAGRAM / bytes(40), 24)
    packets += fragment(OUTER / GRE(proto=0x6558) / ether() / V4 / SEGMENT / bytes(40), 64)
    carried = [case for packet in packets[:2] for case in wrapped(packet).values()]
    return carried + [(1, bytes(ether() / packet)) for packet in packets] + [(1, WHO_HAS), (1, CYCLIC)]


def batch(cases):
    """The decoder's arguments for (link type, frame) pairs."""
    frames = np.zeros(len(cases), FRAME)
    frames["size"] = frames["wire_size"] = sizes = [len(frame) for _, frame in cases]
    frames["time"] = np.arange(len(cases)) / 8  # so that like frames aren't a mirror's copies
    frames["offset"], frames["layer"] = np.cumsum(sizes) - sizes, [first_layer(link) for link, _ in cases]
    return np.frombuffer(b"".join(frame for _, frame in cases), np.uint8).copy(), frames


def pcap(packets, order="<", ticks=10**6, link=1):
    """`packets` are (time, frame) pairs."""
    parts = [struct.pack(order + "IHHiIII", 0xA1B2C3D4 if ticks == 10**6 else 0xA1B23C4D, 2, 4, 0, 0, 65535, link)]
    for time, frame in packets:
        parts.append(struct.pack(order + "4I", int(time), round(time % 1 * ticks), len(frame), len(frame)) + frame)
    return b"".join(parts)


class Pcapng:
    """Makes the blocks of one byte order."""

    def __init__(self, order="<"):
        self.order = order

    def block(self, kind, layout, *values, tail=b""):
        body = struct.pack(self.order + layout, *values) + tail + bytes(-len(tail) % 4)
        size = struct.pack(self.order + "I", len(body) + 12)
        return struct.pack(self.order + "I", kind) + size + body + size

    def section(self):
        return self.block(0x0A0D0D0A, "IHHq", 0x1A2B3C4D, 1, 0, -1)

    def interface(self, link=1, resolution=6, offset=0):
        options = struct.pack(self.order + "HH4sHHB3xHHqI", 2, 3, b"eth", 9, 1, resolution, 14, 8, offset, 0)
        return self.block(1, "HHI", link, 0, 0, tail=options)

    def packet(self, ticks, frame, interface=0):
        return self.block(6, "5I", interface, *divmod(ticks, 2**32), len(frame), len(frame), tail=frame)

    def obsolete(self, ticks, frame, interface=0):
        return self.block(2, "HH4I", interface, 7, *divmod(ticks, 2**32), len(frame), len(frame), tail=frame)

    def simple(self, frame):
        return self.block(3, "I", len(frame), tail=frame)


def conn_row(number=0, **changes):
    row = {
        "ts": START + number + 0.25, "uid": f"C{number}", "id.orig_h": A, "id.orig_p": 1024 + number % 60000,
        "id.resp_h": B, "id.resp_p": 502, "proto": "tcp", "duration": 1.5, "conn_state": "SF", "history": "ShADadFf",
        "orig_pkts": 6, "orig_ip_bytes": 400, "resp_pkts": 4, "resp_ip_bytes": 300, "tunnel_parents": None,
    }  # fmt: skip
    return row | {name.replace("id_", "id."): value for name, value in changes.items()}


def conn_log(rows):
    lines = ["#separator \\x09", "#path\tconn", "\t".join(["#fields", *rows[0]])]
    lines += ["\t".join("-" if cell is None else str(cell) for cell in row.values()) for row in rows]
    return "\n".join([*lines, "#close\t2024-01-01-00-00-00\n"]).encode()


def json_log(rows):
    lines = (json.dumps({name: cell for name, cell in row.items() if cell is not None}) + "\n" for row in rows)
    return "".join(lines).encode()
