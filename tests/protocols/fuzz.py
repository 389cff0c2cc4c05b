"""Mutated conversations through all parsers. Run as a module, with NUMBA_BOUNDSCHECK=1: PACKETS [CAPTURE]..."""

import json
import sys
from collections import Counter

import numpy as np

from edge_agent.capture.decode import BATCH, Decoder
from edge_agent.capture.files import stream_frames
from edge_agent.compiled import kernel
from edge_agent.protocols import record as r
from edge_agent.protocols import words
from edge_agent.protocols.csv import request_rows
from edge_agent.protocols.dissector import Dissector
from edge_agent.protocols.octets import be16
from tests.capture.fuzz import mutate
from tests.capture.samples import START, batch
from tests.protocols import messages as m
from tests.protocols.wire import Connection, datagram


def reads_past_the_end_are_caught():
    def overrun(data):
        return be16(data[2:6], 3)

    try:
        kernel(overrun)(np.zeros(16, np.uint8))
    except IndexError:
        return True
    return False


def seeds(paths):
    """(data, packets) of the examples, whole and split, and then of the captures."""
    frames = [frame for frames, _ in m.EXAMPLES.values() for frame in frames]
    for port, messages, _ in m.TCP_EXAMPLES.values():
        link = Connection(port, 41000)
        frames += link.open() + link.pieces(b"".join(messages[::2]), 23 if port != 443 else 700)
    link, alias = Connection(1883, 42000), b"\3\x23\0\1"
    frames += link.pieces(m.connect(b"c", 5) + m.publish(b"t" * 600, alias + bytes(5000)) + m.publish(b"", alias), 1400)
    answer = m.dns(b"a.example", (b"\xc0\x0c", 1, bytes(4)), (m.name(b"b.local"), 28, bytes(16)), flags=0x8180)
    frames += [datagram(port, answer, True) for port in (53, 5353)] + [
        datagram(20000, m.dnp3(13) + m.dnp3(1, b"\1\2\6"))
    ]
    data, index = batch([(1, frame) for frame in frames] * (BATCH // len(frames)))
    yield data, Decoder().decode(data, index)
    for path in paths:
        for data, index in stream_frames(path):
            yield data.copy(), Decoder().decode(data, index)


def fuzz(count, paths, random):
    (made_up, *captured), dissector, totals, found = seeds(paths), Dissector(), Counter(), Counter()
    while totals["packets"] < count:
        clean, whole = captured[random.integers(len(captured))] if captured and random.random() < 0.9 else made_up
        data, packets, size = clean.copy(), whole.copy(), len(whole)
        chosen = packets[np.repeat(np.arange(size), random.choice([1, 1, 2, 6]))]
        reach = np.minimum(chosen["payload_size"], random.choice([16, 64, 2**16]))
        mutate(data, (chosen["payload_at"] + (random.random(len(chosen)) * reach).astype(int))[reach > 0], random)
        is_cut = random.random(size) < random.choice([0, 0.1, 0.9])
        packets["payload_size"][is_cut] = random.integers(0, packets["payload_size"][is_cut] + 1)
        if random.random() < 0.5:  # or else the message itself is short, not the capture
            packets["payload_wire_size"] = packets["payload_size"]
        packets["sequence"] += np.uint32(random.integers(2**32))
        packets["sequence"][random.integers(0, size, size // 20)] += random.integers(-99, 99, size // 20).astype("u4")
        packets["payload_wire_size"][random.integers(0, size, size // 1000)] = 2**32 - 1
        packets["vlan"], packets["time"] = random.integers(0, 4095), START + totals["packets"] / 1000
        swapped = random.integers(0, size, size // 20)
        for field in ("payload_at", "payload_size", "payload_wire_size"):  # one protocol's bytes to another's parser
            packets[field][swapped] = packets[field][swapped[::-1]]
        packets["payload_wire_size"] = np.maximum(packets["payload_wire_size"], packets["payload_size"])
        operations = dissector.parse(data, packets)
        sample = operations[random.integers(0, len(operations), 20)] if len(operations) else operations
        assert all(words.phrase(made).isprintable() for made in sample)
        assert request_rows(sample).count(b"\n") == ((sample["kind"] == r.REQUEST) & (sample["item"] == 0)).sum()
        totals.update(packets=int((packets["payload_size"] > 0).sum()), operations=len(operations))
        found.update(dict(zip(r.PROTOCOLS, np.bincount(operations["protocol"]).tolist(), strict=False)))
    return {**totals, "protocols": +found}


if __name__ == "__main__":
    result = fuzz(int(sys.argv[1]), sys.argv[2:], np.random.default_rng(1))
    print(json.dumps({"checked": reads_past_the_end_are_caught(), **result}))
