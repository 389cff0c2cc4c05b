"""Captures and Zeek logs, one or many, as one stream of frames or of flow records in time order."""

import logging
from collections.abc import Callable, Generator, Iterator
from typing import NamedTuple

import numpy as np

from edge_agent.capture.ahead import read_ahead
from edge_agent.capture.decode import BATCH, Decoder
from edge_agent.capture.inputs import Inputs, Paths
from edge_agent.capture.merge import NO_DATA, Batch, Stream, merged
from edge_agent.errors import UserError
from edge_agent.flows.record import FLOW, joined
from edge_agent.flows.table import FlowTable
from edge_agent.protocols.backlog import Backlog
from edge_agent.protocols.record import NO_OPERATIONS

log = logging.getLogger(__name__)

BATCH_FLOWS, BATCH_OPERATIONS = 8192, 32_768


def stream_frames(paths: Paths) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """(bytes, at most BATCH frames within them) of all the captures among the inputs, each valid until the next."""
    inputs = Inputs(paths)
    if not inputs.captures:
        raise UserError(f"{inputs.name} holds Zeek's records and no packets; give a pcap or pcapng file")
    yield from _frames(inputs)
    inputs.raise_errors()


class Traffic(NamedTuple):
    """What a source yields: flow records up to a whole second, and the operations before that second."""

    flows: np.ndarray
    operations: np.ndarray = NO_OPERATIONS


def stream_traffic(paths: Paths) -> Iterator[Traffic]:
    """Of files and folders, or of standard input for "-". Zeek's logs have no operations."""
    inputs = Inputs(paths)
    yield from _early(_traffic(inputs), inputs)


def _early[T](batches: Generator[T], inputs: Inputs) -> Generator[T]:
    """A pipe may never end, and a thread that waits on it couldn't be stopped."""
    return batches if inputs.is_piped else read_ahead(batches)


def _traffic(inputs: Inputs) -> Generator[Traffic]:
    waiting = Backlog(BATCH_OPERATIONS)
    for flows in _flows(inputs, waiting):
        yield Traffic(flows, waiting.take(flows["emitted"][-1]))
    if waiting:
        yield Traffic(np.zeros(0, FLOW), waiting.take(np.inf))


def stream_flows(paths: Paths) -> Iterator[np.ndarray]:
    """The flow records alone, which spares parsing."""
    inputs = Inputs(paths)
    return _early(_flows(inputs, None), inputs)


def _flows(inputs: Inputs, operations: Backlog | None) -> Generator[np.ndarray]:
    def is_due(count: int) -> bool:
        is_live = inputs.is_piped and count > 0
        return is_live or count >= BATCH_FLOWS or len(operations or ()) >= BATCH_OPERATIONS

    streams = list(inputs.logs)
    if inputs.captures:
        streams.append(Stream(-np.inf, lambda: ((NO_DATA, flows) for flows in _capture_records(inputs, operations))))
    yield from _in_whole_seconds((flows for _, flows in merged(streams, "emitted")), is_due)
    inputs.raise_errors()


def read_flows(paths: Paths) -> np.ndarray:
    return joined([np.zeros(0, FLOW), *stream_flows(paths)])


def _frames(inputs: Inputs) -> Iterator[Batch]:
    for data, frames in merged(inputs.captures, "time"):
        for start in range(0, len(frames), BATCH):
            yield data, frames[start : start + BATCH]


def _capture_records(inputs: Inputs, operations: Backlog | None) -> Iterator[np.ndarray]:
    """One decoder and one table serve all captures, so a conversation may span them."""
    decoder, table = Decoder(), FlowTable()
    if operations is not None:
        from edge_agent.protocols.dissector import Dissector

        dissector = Dissector()
    for data, frames in _frames(inputs):
        packets = decoder.decode(data, frames)
        if operations is not None:
            operations.add(dissector.parse_in_place(data, packets))
        yield from table.add(packets)
    yield from table.flush()
    _report_unread(decoder, inputs)
    if table.evicted:
        log.warning("%s: the flow table was full, so %d records were written early", inputs.name, table.evicted)


def _report_unread(decoder: Decoder, inputs: Inputs) -> None:
    for counts, fate in ((decoder.undecoded, "are in no flow"), (decoder.unopened, "count only as their tunnel")):
        causes, total = ", ".join(f"{count} {cause}" for cause, count in counts.items()), sum(counts.values())
        if total and total == decoder.frames and not decoder.unopened:
            remedy = "capture IP traffic, on a link type that docs/flows.md lists"
            inputs.errors.append(UserError(f"no packet of {inputs.name} could be decoded: {causes}; {remedy}"))
        elif total:
            log.warning("%s: %d of %d packets %s: %s", inputs.name, total, decoder.frames, fate, causes)


def _in_whole_seconds(records: Iterator[np.ndarray], is_due: Callable[[int], bool]) -> Iterator[np.ndarray]:
    """A second is split only if it fills several batches."""
    held, count = [np.zeros(0, FLOW)], 0
    for part in (flows[at : at + BATCH_FLOWS] for flows in records for at in range(0, len(flows), BATCH_FLOWS)):
        held.append(part)
        count += len(part)
        is_one_second = next((each["emitted"][0] for each in held if len(each)), None) == part["emitted"][-1]
        if is_due(count) and (count >= 4 * BATCH_FLOWS or not is_one_second):
            flows = joined(held)
            earlier = np.flatnonzero(flows["emitted"] != flows["emitted"][-1:])
            cut = count if count >= 4 * BATCH_FLOWS and not len(earlier) else earlier[-1] + 1 if len(earlier) else 0
            held, count = [flows[cut:]], count - cut
            if cut:
                yield flows[:cut]
    if count:
        yield joined(held)
