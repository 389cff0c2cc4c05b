"""Mutated packets and files through every compiled stage. Run as a module, with NUMBA_BOUNDSCHECK=1."""

import gzip
import json
import logging
import lzma
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np

from edge_agent.capture.decode import BATCH, Decoder
from edge_agent.capture.files import stream_flows
from edge_agent.capture.octets import u8
from edge_agent.compiled import kernel
from edge_agent.errors import UserError
from edge_agent.features.activity import Activity
from edge_agent.flows.csv import FLOWS_HEADER, flow_rows
from edge_agent.flows.record import LAST_TIME, TCP
from edge_agent.flows.table import MTU, FlowTable
from tests.capture import samples as s

# Extremes, and bytes that select a protocol or a length.
TELLING = np.frombuffer(bytes.fromhex("00 01 04 06 08 11 29 2b 2c 2f 33 3a 3c 45 4f 60 7f 80 81 86 88 dd ff"), np.uint8)


def reads_past_the_end_are_caught():
    """Through the decoder's own accessor and compiler options, one byte past a frame but inside its buffer."""

    def overrun(data):
        return u8(data[2:6], 4)

    try:
        kernel(overrun)(np.zeros(16, np.uint8))
    except IndexError:
        return True
    return False


def mutate(data, places, random):
    choices = [random.integers(0, 256, len(places)), random.choice(TELLING, len(places))]
    data[places] = np.choose(random.integers(0, 3, len(places)), [*choices, data[places] ^ 1 << choices[0] % 8])


def consume(batches, activity, totals):
    for flows in batches:
        text = bytes(flow_rows(flows))
        assert (text.count(b"\n"), text.count(b",")) == (len(flows), len(flows) * FLOWS_HEADER.count(b","))
        assert np.isfinite(activity.observe(flows)["measures"]).all()
        assert ((flows["start"] >= 0) & (flows["start"] <= flows["end"]) & (flows["end"] <= LAST_TIME)).all()
        totals["records"] += len(flows)
        for unit in ("packets", "bytes"):
            totals[unit] += int(flows[f"src_{unit}"].sum()) + int(flows[f"dest_{unit}"].sum())


def on_the_wire(packets):
    size, payload = packets["bytes"].astype(int), packets["payload_wire_size"].astype(int)
    segments = np.maximum(-(-payload // np.maximum(MTU - (size - payload), 536)), 1)
    more = (segments - 1) * ((packets["proto"] == TCP) & (size > MTU))
    totals = {"packets": (1 + more).sum(), "bytes": (size + more * (size - payload)).sum(), "decoded": len(packets)}
    return {name: int(total) for name, total in totals.items()}


def fuzz_packets(count, random):
    cases = s.every_frame()
    decoder, table, activity, totals = Decoder(), FlowTable(1024), Activity(256), Counter()
    clean, whole = s.batch([cases[index % len(cases)] for index in range(BATCH)])
    decoded = Counter()
    while decoder.frames < count:
        data, frames = clean.copy(), whole.copy()
        mutate(data, random.integers(0, len(data), BATCH * random.choice([1, 2, 4, 16])), random)
        frames["size"] = np.minimum(frames["size"], random.integers(0, 2 * frames["size"]))
        frames["layer"] = np.where(random.random(BATCH) < 0.05, random.permutation(frames["layer"]), frames["layer"])
        frames["time"] = s.START + decoder.frames / 1000 + random.normal(0, 1, BATCH)
        frames["time"][random.integers(0, BATCH, 3)] = random.choice([0, LAST_TIME, random.uniform(0, LAST_TIME)], 3)
        frames["wire_size"][random.integers(0, BATCH, 400)] = random.choice([0, 2**31, 2**32 - 1], 400)
        packets = decoder.decode(data, frames)
        assert (packets["payload_at"] + packets["payload_size"] <= len(data)).all()
        decoded.update(on_the_wire(packets))
        consume(table.add(packets), activity, totals)
    consume(table.flush(), activity, totals)
    assert (totals["packets"], totals["bytes"]) == (decoded["packets"], decoded["bytes"])
    missing = decoder.frames - decoded["decoded"] - sum(decoder.undecoded.values())  # copies, and tunnels' pieces
    assert 0 <= missing < decoder.frames / 50
    assert decoder.unopened
    return {"frames": decoder.frames, "evicted": table.evicted, "undecoded": decoder.undecoded, **totals}


def sample_files():
    cases = s.every_frame()[::9]
    rows = [s.conn_row(n, id_orig_h=s.A6 if n % 2 else s.A, orig_l2_addr=s.MAC_A, ip_proto=6) for n in range(5)]
    files = [s.conn_log(rows), s.json_log(rows)]
    for order in "<>":
        ng = s.Pcapng(order)
        blocks = [ng.section(), *(ng.interface(link) for link, _ in cases), ng.simple(s.WHO_HAS)]
        blocks += [(ng.packet, ng.obsolete)[n % 2](n * 10**6, frame, n) for n, (_, frame) in enumerate(cases)]
        files += [b"".join(blocks) * 2, s.pcap([(s.START, frame) for link, frame in cases if link == 1], order)]
    return [*files, gzip.compress(files[2], mtime=0), lzma.compress(files[3]), gzip.compress(files[0], mtime=0)]


def fuzz_files(count, random, path):
    files, activity, totals = sample_files(), Activity(256), Counter()
    for number in range(count):
        data = np.frombuffer(files[number % len(files)], np.uint8).copy()
        mutate(data, random.integers(0, len(data), random.choice([1, 3, 10])), random)
        cut, resume = random.integers(0, 2 * len(data), 2)  # nothing, a truncation, a gap or a repeat
        path.write_bytes(data[:cut].tobytes() + data[resume:].tobytes())
        try:
            consume(stream_flows(path), activity, totals)
            totals["read"] += 1
        except UserError as error:
            assert "\n" not in str(error)
            totals["refused"] += 1
    return {key: totals[key] for key in ("read", "refused", "records")}


if __name__ == "__main__":
    logging.disable()
    packet_count, file_count = map(int, sys.argv[1:])
    with tempfile.TemporaryDirectory() as folder:
        result = {
            "checked": reads_past_the_end_are_caught(),
            "packets": fuzz_packets(packet_count, np.random.default_rng(1)),
            "files": fuzz_files(file_count, np.random.default_rng(2), Path(folder, "mutated")),
        }
    print(json.dumps(result))
