"""Hosts, and the Ethernet frames between them, collected in memory and written as a pcap file."""

import math
import struct
from dataclasses import dataclass, replace
from ipaddress import ip_address
from operator import itemgetter
from pathlib import Path
from random import Random

SNAP = 128
ICMP, TCP, UDP, ICMPV6 = 1, 6, 17, 58
_CHECKSUM_AT = {ICMP: 2, TCP: 16, UDP: 6, ICMPV6: 2}
_IPV4 = struct.Struct("!HHHHHBBH")
_RECORD = struct.Struct("<IIII")


@dataclass(frozen=True)
class Host:
    role: str
    mac: bytes  # the router's, for a host outside the site
    ip: bytes
    ip6: bytes = b""
    ports: tuple[int, ...] = ()  # open TCP ports
    embedded: bool = False  # a small TCP stack: no timestamps, source ports in sequence
    ttl: int = 64
    delay: float = 0.0006  # typical seconds until its answer reaches the sensor
    arp_age: float = 60  # seconds for which it trusts a neighbour's address

    @property
    def address(self):
        return str(ip_address(self.ip))

    def v6(self, link_local=False):
        return replace(self, ip=b"\xfe\x80" + bytes(6) + self.ip6[8:] if link_local else self.ip6)


def group(address):
    """The destination for a multicast address, or for 255.255.255.255."""
    ip = ip_address(address).packed
    if len(ip) == 16:
        return Host("group", b"\x33\x33" + ip[-4:], ip)
    return Host("group", b"\xff" * 6 if ip[0] == 255 else b"\x01\x00\x5e" + bytes([ip[1] & 127]) + ip[2:], ip)


EVERYONE = group("255.255.255.255")


def _checksum(data, extra=0):
    # Summing 16-bit words with carry is taking the whole number modulo 65535.
    return -((int.from_bytes(data, "big") << 8 * (len(data) & 1)) + extra) % 65535


class Wire:
    """What a mirror port sees. Frames may be added in any order of time."""

    def __init__(self, router: Host, rng: Random):
        self.router, self.rng = router, rng
        self.frames = []  # (time, first bytes, true length)
        self.outages = {}  # MAC address -> (from, until)
        self._contacts = []
        self._last_port = {}

    def is_up(self, host, t):
        since, until = self.outages.get(host.mac, (0, 0))
        return not since <= t < until

    def next_outage(self, host, t):
        since, _ = self.outages.get(host.mac, (0, 0))
        return since if since > t else math.inf

    def lag(self, host):
        return host.delay * (0.8 + self.rng.expovariate(3))

    def source_port(self, host):
        if not host.embedded:
            return self.rng.randrange(32768, 61000)
        self._last_port[host.mac] = last = self._last_port.get(host.mac, self.rng.getrandbits(14)) + 1
        return 49152 + last % 16384

    def ip(self, t, src, dest, proto, head, size):
        """A packet of `size` bytes above IP: `head`, with its checksum still zero, then zeros."""
        addresses, at = src.ip + dest.ip, _CHECKSUM_AT[proto]
        check = _checksum(head) if proto == ICMP else _checksum(addresses + head, proto + size)
        if proto == UDP and not check:
            check = 65535  # zero would mean "no checksum"
        if len(addresses) == 8:
            ident = len(self.frames) * 7919 & 65535
            words = 0x4500 + 20 + size + ident + 0x4000 + (src.ttl << 8) + proto
            header = _IPV4.pack(0x800, 0x4500, 20 + size, ident, 0x4000, src.ttl, proto, _checksum(addresses, words))
        else:
            header = struct.pack("!HIHBB", 0x86DD, 6 << 28, size, proto, 255 if proto == ICMPV6 else src.ttl)
        frame = b"".join((dest.mac, src.mac, header, addresses, head[:at], check.to_bytes(2, "big"), head[at + 2 :]))
        self.frames.append((t, frame, len(frame) - len(head) + size))

    def udp(self, t, src, sport, dest, dport, payload, size=0):
        size = 8 + max(size, len(payload))
        self.ip(t, src, dest, UDP, struct.pack("!HHHH", sport, dport, size, 0) + payload, size)

    def icmp(self, t, src, dest, kind, body, code=0):
        self.ip(t, src, dest, ICMP if len(src.ip) == 4 else ICMPV6, bytes([kind, code, 0, 0]) + body, 4 + len(body))

    def arp(self, t, src, dest, reply=False):
        target = dest.mac if reply else bytes(6)
        body = struct.pack("!HHHBBH", 0x806, 1, 0x800, 6, 4, 1 + reply) + src.mac + src.ip + target + dest.ip
        self.frames.append((t, (dest.mac if reply else EVERYONE.mac) + src.mac + body, 42))

    def contact(self, t, src, dest):
        """Note that `src` needs its next hop's MAC address; `write` adds the look-ups that its cache misses."""
        self._contacts.append((t, src, dest))

    def _find_neighbours(self):
        known = {}
        for t, *ends in sorted(self._contacts, key=itemgetter(0)):
            src, dest = (self.router if end.role == "outside" else end for end in ends)
            key = (ends[0].ip if src is ends[0] else src.ip, dest.mac, len(ends[1].ip))
            if known.get(key, 0) > t:
                continue
            known[key] = t + src.arp_age * self.rng.uniform(0.5, 1.5)
            if len(ends[1].ip) == 4:
                self.arp(t - 0.002, src, dest)
                if self.is_up(dest, t):
                    self.arp(t - 0.001, dest, src, reply=True)
            else:
                src, dest = src.v6(link_local=True), dest.v6(link_local=True)
                self.icmp(t - 0.002, src, dest, 135, bytes(4) + dest.ip + b"\x01\x01" + src.mac)
                self.icmp(t - 0.001, dest, src, 136, b"\x60\0\0\0" + dest.ip)
        self._contacts.clear()

    def write(self, path, start, end, gap=(0, 0)):
        """Write the frames from `start` to `end`, less those in the gap."""
        self._find_neighbours()
        self.frames.sort(key=itemgetter(0))
        with Path(path).open("wb") as file:
            file.write(struct.pack("<IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, SNAP, 1))
            for t, frame, length in self.frames:
                if start <= t < end and not gap[0] <= t < gap[1]:
                    length = max(length, 60)  # Ethernet pads short frames
                    kept = min(length, SNAP)
                    file.write(_RECORD.pack(int(t), int(t % 1 * 1e6), kept, length) + frame[:kept].ljust(kept, b"\0"))
