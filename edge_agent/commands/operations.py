"""The command that lists what was asked inside a capture's connections."""

import logging
from pathlib import Path

import click

from edge_agent.commands.options import options
from edge_agent.commands.settings import open_output, started

log = logging.getLogger(__name__)


@click.command()
@options("read", "output")
def operations(read: tuple[Path, ...], output: Path | None) -> None:
    """Write the requests in captures as CSV: Modbus, MQTT, DNS and more."""
    if not read:
        raise click.UsageError("Give --read FILE.")
    from edge_agent.capture.decode import Decoder
    from edge_agent.capture.files import stream_frames
    from edge_agent.protocols.csv import HEADER, request_rows
    from edge_agent.protocols.dissector import Dissector

    batches, decoder, dissector = started(stream_frames(read)), Decoder(), Dissector()
    with open_output(output, read) as out:
        out.write(HEADER)
        for data, frames in batches:
            out.write(request_rows(dissector.parse(data, decoder.decode(data, frames))))
    if dissector.dropped:
        log.warning("Left out %d operations, as a few packets held more than can be kept at once.", dissector.dropped)
