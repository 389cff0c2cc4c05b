"""Generated captures of any size, in the shapes that stress a flow meter in different ways."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edge_agent.flows.record import ACK, FIN, PSH, SYN

SNAP = 96
EPOCH = 1_800_000_000
_CHUNK = 200_000
_PORTS = np.array([443, 1883, 502])
_SERVERS = 40


@dataclass(frozen=True)
class Shape:
    packets_per_flow: int = 20
    devices: int = 250
    packets_per_second: int = 100_000
    is_ipv6: bool = False
    is_forged: bool = False


SHAPES = {
    "20 a flow": Shape(),
    "one-packet flood": Shape(packets_per_flow=1, is_forged=True),
    "few heavy flows": Shape(packets_per_flow=25_000, devices=8),
    "5,000 devices": Shape(devices=5000, packets_per_second=20_000),
    "IPv6": Shape(is_ipv6=True),
}


def pcap_header(snap: int) -> bytes:
    return struct.pack("<I2H4I", 0xA1B2C3D4, 2, 4, 0, 0, snap, 1)


def write_capture(path: Path, shape: Shape, packets: int, seed: int = 0) -> Path:
    """pcapng if the name says so, else pcap."""
    is_pcapng = path.suffix == ".pcapng"
    with path.open("wb") as file:
        if is_pcapng:
            file.write(struct.pack("<3I2HqI", 0x0A0D0D0A, 28, 0x1A2B3C4D, 1, 0, -1, 28))
            file.write(struct.pack("<2I2H2I", 1, 20, 1, 0, SNAP, 20))
        else:
            file.write(pcap_header(SNAP))
        for micros, sizes, frames in _chunks(shape, packets, np.random.default_rng(seed)):
            head = [6, SNAP + 32, 0, micros >> 32, micros] if is_pcapng else [micros // 10**6, micros % 10**6]
            parts = [_words([*head, SNAP, sizes], len(frames)), frames, _words([SNAP + 32] * is_pcapng, len(frames))]
            file.write(np.concatenate(parts, axis=1).data)
    return path


def _words(columns: list, count: int) -> np.ndarray:
    words = np.zeros((count, len(columns)), "<u4")
    for at, column in enumerate(columns):
        words[:, at] = column
    return words.view(np.uint8)


def _chunks(shape: Shape, packets: int, rng: np.random.Generator) -> Iterator[tuple[np.ndarray, ...]]:
    for done in range(0, packets, _CHUNK):
        count, length = min(_CHUNK, packets - done), shape.packets_per_flow
        flow, step = np.divmod(np.arange(count), length)
        flows, span = int(flow[-1]) + 1, count / shape.packets_per_second
        lasts = np.minimum(rng.uniform(0.002, 0.05, flows) * (length - 1), 0.9 * span)
        times = rng.uniform(0, span - lasts)[flow] + lasts[flow] * step / length + done / shape.packets_per_second
        device, habit = rng.integers(shape.devices, size=flows), rng.integers(len(_PORTS), size=flows)
        client, server = 0x0A010000 + device, 0x0A020000 + (device * 7 + habit) % _SERVERS
        if shape.is_forged:  # from the range that is reserved for benchmarks
            client, server, habit = 0xC6120000 + rng.integers(1 << 17, size=flows), server * 0 + 0x0A020000, habit * 0
        flags = np.select([step == 0, step == 1, step >= length - 2], [SYN, SYN | ACK, FIN | ACK], PSH | ACK)
        sizes = np.where(flags == PSH | ACK, rng.integers(SNAP, 600, count), SNAP)
        ends = [(client[flow], rng.integers(32768, 61000, flows)[flow]), (server[flow], _PORTS[habit][flow])]
        order = np.argsort(times, kind="stable")
        sender, receiver = np.where(step % 2, ends[1], ends[0]), np.where(step % 2, ends[0], ends[1])
        frames = _frames(shape, sender, receiver, flags, sizes, _sequences(step, flags, sizes - _headers(shape)))
        yield (times[order] * 1e6).astype(np.int64) + EPOCH * 10**6, sizes[order], frames[order]


def _headers(shape: Shape) -> int:
    return 74 if shape.is_ipv6 else 54


def _sequences(step: np.ndarray, flags: np.ndarray, payloads: np.ndarray) -> np.ndarray:
    """Without them, a connection's packets of one size would be the same bytes, as a mirror's copies are."""
    sent = payloads + (flags & (SYN | FIN) != 0)
    before = [np.cumsum(sent * (step % 2 == side)) - sent for side in (0, 1)]
    return np.where(step % 2, before[1], before[0]) % 2**32


def _frames(
    shape: Shape, sender: np.ndarray, receiver: np.ndarray, flags: np.ndarray, sizes: np.ndarray, sequences: np.ndarray
) -> np.ndarray:
    frames = np.zeros((len(flags), SNAP), np.uint8)

    def put(at: int, width: int, value: np.ndarray | int) -> None:
        frames[:, at : at + width] = np.asarray(value, f">u{width}").reshape(-1, 1).view(np.uint8)

    for at, (address, _) in ((0, receiver), (6, sender)):
        put(at, 1, 2)
        put(at + 2, 4, address)
    if shape.is_ipv6:
        fields = [(12, 2, 0x86DD), (14, 1, 0x60), (18, 2, sizes - 54), (20, 2, 0x0640)]
        fields += [(22, 1, 0xFD), (34, 4, sender[0]), (38, 1, 0xFD), (50, 4, receiver[0])]
    else:
        fields = [(12, 2, 0x0800), (14, 1, 0x45), (16, 2, sizes - 14), (22, 2, 0x4006)]
        fields += [(26, 4, sender[0]), (30, 4, receiver[0])]
    tcp = _headers(shape) - 20
    fields.append((tcp + 4, 4, sequences))
    for field in (*fields, (tcp, 2, sender[1]), (tcp + 2, 2, receiver[1]), (tcp + 12, 1, 0x50), (tcp + 13, 1, flags)):
        put(*field)
    return frames
