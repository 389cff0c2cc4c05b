"""A generated capture of a busy plant, with whole payloads: Modbus polls, MQTT readings, and some DNS and TLS.

One round of the plant's life is built packet by packet. Each repeat gets new times, sequence numbers and ports.
"""

import random
import struct
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.traffic import EPOCH, pcap_header
from edge_agent.flows.record import ACK, FIN, PSH, SYN, TCP, UDP
from tests.protocols import messages
from tests.protocols.messages import counted

CONTROLLERS, PANELS, SENSORS = 50, 100, 400
_ROUND = 20  # seconds
_VISITS = 500  # to a cloud in a round, each after a look-up
_PORTS, _FIRST_PORT = 28_000, 32_768
_GATEWAY, _BROKER, _CLOUD = 0x0A030001, 0x0A030002, 0xC6336401
_CIPHER = b"\x13\1"
_CLIENT, _SERVER = range(2)
_IP, _TRANSPORT = 30, 50  # places in a packet's record


class _Link:
    def __init__(self, client: int, server: int, ports: tuple[int, int], proto: int = TCP, is_brief: bool = False):
        self.addresses, self.ports, self.proto, self.is_brief = (client, server), ports, proto, is_brief
        self.sent = [0, 0]


class _Packet(NamedTuple):
    time: float
    frame: bytes
    link: _Link
    side: int


def _mac(address: int) -> bytes:
    return struct.pack("!HI", 0x0200, address if address >> 24 == 10 else _GATEWAY)


def _packet(time: float, link: _Link, side: int, payload: bytes = b"", flags: int = PSH | ACK) -> _Packet:
    source, destination = link.addresses[side], link.addresses[1 - side]
    body = struct.pack("!HH", link.ports[side], link.ports[1 - side])
    if link.proto == TCP:
        body += struct.pack("!IIBBH4x", link.sent[side], link.sent[1 - side], 0x50, flags, 8192) + payload
        link.sent[side] += len(payload) + bool(flags & (SYN | FIN))
    else:
        body += struct.pack("!H2x", 8 + len(payload)) + payload
    header = struct.pack("!H2BH4x2B2x2I", 0x0800, 0x45, 0, 20 + len(body), 64, link.proto, source, destination)
    return _Packet(time, _mac(destination) + _mac(source) + header + body, link, side)


def _opening(time: float, link: _Link) -> list[_Packet]:
    steps = (_CLIENT, SYN), (_SERVER, SYN | ACK), (_CLIENT, ACK)
    return [_packet(time + step / 2000, link, side, flags=flags) for step, (side, flags) in enumerate(steps)]


def _exchange(time: float, link: _Link, question: bytes, answer: bytes) -> list[_Packet]:
    packets = [_packet(time, link, _CLIENT, question), _packet(time + 0.002, link, _SERVER, answer)]
    return [*packets, _packet(time + 0.003, link, _CLIENT, flags=ACK)] if link.proto == TCP else packets


def _hello(kind: int, choices: bytes, extensions: bytes, dice: random.Random) -> bytes:
    """Of TLS 1.3."""
    body = b"\3\3" + dice.randbytes(32) + b"\0" + choices + counted(extensions)
    return b"\x16\3\3" + counted(bytes([kind, 0]) + counted(body))


def _visit(time: float, client: int, number: int, dice: random.Random) -> Iterator[_Packet]:
    host, cloud = b"api%d.cloud%d.example" % (client % 3, client % 8), _CLOUD + client % 8
    answer = messages.dns(host, (b"\xc0\x0c", 1, cloud.to_bytes(4)), flags=0x8180)
    lookup = _Link(client, _GATEWAY, (_FIRST_PORT + number, 53), UDP, is_brief=True)
    yield from _exchange(time, lookup, messages.dns(host), answer)
    link = _Link(client, cloud, (_FIRST_PORT + number, 443), is_brief=True)
    yield from _opening(time + 0.01, link)
    name = b"\0\0" + counted(counted(b"\0" + counted(host)))
    hello = _hello(1, counted(_CIPHER) + b"\1\0", name + b"\0\x2b\0\3\2\3\4" + b"\0\x15" + counted(bytes(200)), dice)
    welcome = _hello(2, _CIPHER + b"\0", b"\0\x2b\0\2\3\4", dice)
    sealed = [b"\x17\3\3" + counted(dice.randbytes(size)) for size in (900, 200, 300)]
    yield from _exchange(time + 0.02, link, hello, welcome + sealed[0])
    yield from _exchange(time + 0.03, link, *sealed[1:])
    for step, (side, flags) in enumerate([(_CLIENT, FIN | ACK), (_SERVER, FIN | ACK), (_CLIENT, ACK)]):
        yield _packet(time + 0.04 + step / 2000, link, side, flags=flags)


def _round(polls: list[_Link], feeds: list[_Link], dice: random.Random) -> Iterator[_Packet]:
    for number, link in enumerate(polls):
        for turn in range(4 * _ROUND):
            registers = 8 << turn % 4
            question = messages.modbus(3, 200 * (turn % 4), registers, transaction=turn)
            answer = messages.modbus(3, tail=counted(dice.randbytes(2 * registers), "B"), transaction=turn)
            yield from _exchange((turn + 0.9 * number / len(polls)) / 4, link, question, answer)
    for number, link in enumerate(feeds):
        for second in range(_ROUND):
            topic, reading = b"works/line%d/probe%d" % (number % 16, number), b'{"bar":%.3f}' % dice.uniform(4, 6)
            yield _packet(time := second + 0.9 * number / len(feeds), link, _CLIENT, messages.publish(topic, reading))
            yield _packet(time + 0.001, link, _SERVER, flags=ACK)
    for number in range(_VISITS):
        client = (polls + feeds)[number % (PANELS + SENSORS)].addresses[_CLIENT]
        yield from _visit(number * (_ROUND - 0.1) / _VISITS, client, number, dice)


def _repeats(packets: list[_Packet], first_second: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Without end: the packets as pcap records, and where each one ends."""
    packets = sorted(packets, key=lambda packet: packet.time)
    records = [
        struct.pack("<4I", first_second + int(time), int(time % 1 * 1e6), len(frame), len(frame)) + frame
        for time, frame, _, _ in packets
    ]
    data, ends = np.frombuffer(b"".join(records), np.uint8).copy(), np.cumsum([*map(len, records)])
    starts, sides = np.r_[0, ends[:-1]], np.array([packet.side for packet in packets])
    is_tcp, is_brief = np.array([(packet.link.proto == TCP, packet.link.is_brief) for packet in packets]).T

    def field(places: np.ndarray, kind: str) -> np.ndarray:
        return data[places[:, None] + np.arange(np.dtype(kind).itemsize)].view(kind)[:, 0].astype(np.int64)

    def put(places: np.ndarray, kind: str, values: np.ndarray) -> None:
        data[places[:, None] + np.arange(np.dtype(kind).itemsize)] = values.astype(kind)[:, None].view(np.uint8)

    tcp, ports = starts[is_tcp] + _TRANSPORT, (starts + _TRANSPORT + 2 * sides)[is_brief]
    numbers = np.r_[tcp + 4, tcp + 8]
    begun: dict[tuple[_Link, int], int] = {}
    segments = [(packet.link, packet.side) for packet in packets if packet.link.proto == TCP]
    for segment, sequence in zip(segments, field(tcp + 4, ">u4").tolist(), strict=True):
        begun.setdefault(segment, sequence)
    growth = [link.sent[side ^ turn] - begun[link, side ^ turn] for turn in range(2) for link, side in segments]
    steps = np.array(growth) * np.tile(~is_brief[is_tcp], 2)
    for number in count():
        put(starts + _IP + 4, ">u2", np.arange(len(starts)) + number * len(starts))
        yield data, ends
        put(starts, "<u4", field(starts, "<u4") + _ROUND)
        put(numbers, ">u4", field(numbers, ">u4") + steps)
        put(ports, ">u2", _FIRST_PORT + (field(ports, ">u2") - _FIRST_PORT + _VISITS) % _PORTS)


def write_plant(path: Path, packets: int, seed: int = 0, sensors: int = SENSORS) -> Path:
    dice = random.Random(seed)
    polls = [_Link(0x0A030101 + n, 0x0A030201 + n % CONTROLLERS, (20_001 + n, 502)) for n in range(PANELS)]
    feeds = [_Link(0x0A030301 + n + n // 200 * 56, _BROKER, (21_001 + n, 1883)) for n in range(sensors)]
    pause = 0.4 / (PANELS + sensors)
    start = [packet for number, link in enumerate(polls + feeds) for packet in _opening(number * pause, link)]
    for number, link in enumerate(feeds):
        start += _exchange(0.55 + number * pause, link, messages.connect(b"probe%d" % number), b"\x20\2\0\0")
    first = next(_repeats(start, EPOCH))
    rounds = _repeats(list(_round(polls, feeds, dice)), EPOCH + 1)
    with path.open("wb") as file:
        file.write(pcap_header(0xFFFF))
        data, ends = first
        while packets > 0:
            file.write(data[: ends[:packets][-1]].data)
            packets, (data, ends) = packets - len(ends), next(rounds)
    return path
