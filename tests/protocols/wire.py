"""Generated conversations, and what the dissector makes of them."""

import socket
import struct

import numpy as np

from edge_agent.capture.decode import BATCH, Decoder
from edge_agent.flows.record import ACK, PSH, SYN
from edge_agent.protocols import record as r
from edge_agent.protocols import words
from edge_agent.protocols.dissector import Dissector
from tests.capture.samples import START, batch

CLIENT, SERVER = "192.0.2.1", "192.0.2.2"
CLIENT_MAC, SERVER_MAC = bytes.fromhex("02000000000a"), bytes.fromhex("02000000000b")
HEADERS = 54  # before a segment's payload


def ethernet(ether_type, payload, is_reply=False, vlan=0):
    tag = struct.pack(">HH", 0x8100, vlan) if vlan else b""
    macs = CLIENT_MAC + SERVER_MAC if is_reply else SERVER_MAC + CLIENT_MAC
    return macs + tag + struct.pack(">H", ether_type) + payload


def _ip(proto, ports, body, is_reply, vlan=0):
    way = -1 if is_reply else 1
    ends = b"".join(map(socket.inet_aton, (CLIENT, SERVER)[::way])) + struct.pack(">HH", *ports[::way])
    return ethernet(
        0x800, struct.pack(">BBHIBBH", 0x45, 0, 24 + len(body), 0, 64, proto, 0) + ends + body, is_reply, vlan
    )


def datagram(port, payload, is_reply=False, client_port=40000):
    return _ip(17, (client_port, port), struct.pack(">HH", 8 + len(payload), 0) + payload, is_reply)


class Connection:
    """Each method returns frames, so that a test can drop, repeat, cut or reorder them."""

    def __init__(self, port, client_port=40000, first=1000, vlans=(0, 0)):
        self.ports, self.next, self.vlans = (client_port, port), [first, 7], vlans

    def send(self, payload=b"", is_reply=False, flags=PSH | ACK):
        sequence, acknowledged = self.next[is_reply] % 2**32, self.next[not is_reply] % 2**32
        self.next[is_reply] += len(payload) + bool(flags & SYN)
        header = struct.pack(">IIBBHI", sequence, acknowledged, 0x50, flags, 64000, 0)
        return _ip(6, self.ports, header + payload, is_reply, self.vlans[is_reply])

    def open(self):
        return [self.send(flags=SYN), self.send(is_reply=True, flags=SYN | ACK), self.send(flags=ACK)]

    def pieces(self, payload, size):
        return [self.send(payload[at : at + size]) for at in range(0, len(payload), size)]


def talk(port, *messages):
    """A connection in which client and server take turns."""
    connection = Connection(port)
    return connection.open() + [connection.send(message, turn % 2 == 1) for turn, message in enumerate(messages)]


def dissect(frames, size=BATCH, dissector=None):
    decoder, dissector, parts = Decoder(), dissector or Dissector(), []
    for at in range(0, len(frames), size):
        data, index = batch([(1, frame) for frame in frames[at : at + size]])
        index["time"] = START + (at + np.arange(len(index))) / 100  # too far apart for a mirror's copies
        parts.append(dissector.parse(data, decoder.decode(data, index)))
    return np.concatenate(parts)


def told(frames, size=BATCH):
    """Each request and refusal as an alert would put it."""
    found = dissect(frames, size)
    return [
        ("refused: " if made["kind"] == r.REFUSAL else "") + words.phrase(made)
        for made in found[found["kind"] <= r.REFUSAL]
    ]
