"""A capture file or Zeek log, compressed or not, as a stream of flow records."""

import io
import logging
import sys
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import numpy as np

from edge_agent.capture.compressed import DECOMPRESSORS, Decompressed
from edge_agent.capture.decode import Decoder
from edge_agent.capture.pcap import MAGIC_NUMBERS, CaptureReader
from edge_agent.capture.zeek import ZEEK_STARTS, ZeekReader
from edge_agent.errors import UserError
from edge_agent.flows.record import FLOW, joined
from edge_agent.flows.table import FlowTable

log = logging.getLogger(__name__)

BATCH_FLOWS = 8192
_HEAD_SIZE = 16


def stream_flows(path: Path | str) -> Iterator[np.ndarray]:
    """The records of a file, or of standard input for "-", in batches that end on a whole second where they can."""
    held, count = [np.zeros(0, FLOW)], 0
    try:
        for flows in _records(Path(path)):
            held.append(flows)
            count += len(flows)
            if count >= BATCH_FLOWS or str(path) == "-":  # a pipe may be live, so nothing waits for a full batch
                flows = joined(held)
                earlier = np.flatnonzero(flows["emitted"] != flows["emitted"][-1:])
                cut = count if count >= 4 * BATCH_FLOWS and not len(earlier) else earlier[-1] + 1 if len(earlier) else 0
                held, count = [flows[cut:]], count - cut
                if cut:
                    yield flows[:cut]
    except UserError:
        if count:  # what lies before the damage is still good
            yield joined(held)
        raise
    if count:
        yield joined(held)


def read_flows(path: Path | str) -> np.ndarray:
    return joined([np.zeros(0, FLOW), *stream_flows(path)])


def _records(path: Path) -> Iterator[np.ndarray]:
    name = "standard input" if str(path) == "-" else str(path)
    try:
        with ExitStack() as stack:
            stream: Any = sys.stdin.buffer if str(path) == "-" else stack.enter_context(path.open("rb"))
            head = _head(stream)
            if head[:2] in DECOMPRESSORS:
                stream = Decompressed(stream, name, head)
                head = _head(stream)
            if head.startswith(MAGIC_NUMBERS):
                yield from _capture_records(CaptureReader(stream, name, head), name)
            elif head.lstrip(b"\xef\xbb\xbf \r\n").startswith(ZEEK_STARTS):
                yield from _zeek_records(ZeekReader(stream, name, head), name)
            else:
                cause = "is not a capture" if head else "is empty"
                raise UserError(f"{name} {cause}; give a pcap or pcapng file or a Zeek conn.log, plain, gzip or xz")
    except OSError as error:
        raise UserError(f"can't read {name}: {error.strerror}; check the path and its permissions") from error


def _head(stream: io.BufferedIOBase) -> bytes:
    """The first bytes, which a pipe may hand over one at a time."""
    head = b""
    with suppress(EOFError):
        while len(head) < _HEAD_SIZE and (more := stream.read1(_HEAD_SIZE - len(head))):
            head += more
    return head


def _capture_records(reader: CaptureReader, name: str) -> Iterator[np.ndarray]:
    decoder, table = Decoder(), FlowTable()
    try:
        for data, frames in reader:
            yield from table.add(decoder.decode(data, frames))
    except UserError:
        yield from table.flush()
        raise
    yield from table.flush()
    if undecoded := decoder.undecoded:
        causes = ", ".join(f"{count} {cause}" for cause, count in undecoded.items())
        log.warning("%s: %d of %d packets are in no flow: %s", name, sum(undecoded.values()), decoder.frames, causes)
    if table.evicted:
        log.warning("%s: the flow table was full, so %d records were written early", name, table.evicted)


def _zeek_records(reader: ZeekReader, name: str) -> Iterator[np.ndarray]:
    count = 0
    for flows in reader:
        count += len(flows)
        for start in range(0, len(flows), BATCH_FLOWS):
            yield flows[start : start + BATCH_FLOWS]
    if reader.unusable and not count:
        raise UserError(f"{name} has no usable row; give a conn.log as Zeek wrote it")
    if reader.unusable:
        rows = reader.unusable + count
        log.warning("%s: left out %d of %d rows that are damaged or not from a conn.log", name, reader.unusable, rows)
