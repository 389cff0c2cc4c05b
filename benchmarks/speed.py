"""Runs the product beside its peers on one core, and prints Markdown tables. docs/speed.md has the set-up."""

import logging
import tempfile
from pathlib import Path

import click

from benchmarks import commands, live, meters, model

PARTS = ("meters", "commands", "model", "live")


@click.command(help=__doc__)
@click.argument("parts", nargs=-1, type=click.Choice(PARTS))
@click.option("--packets", default=10_000_000, show_default=True)
@click.option("--peers", type=click.Path(path_type=Path), help="A Python that has nfstream and cicflowmeter.")
@click.option("--data", type=click.Path(path_type=Path), help="The research data, for its real captures.")
def main(parts: tuple[str, ...], packets: int, peers: Path | None, data: Path | None) -> None:
    logging.disable(logging.WARNING)
    jobs = {
        "meters": lambda work: meters.compare(work, packets, peers, data),
        "commands": lambda work: commands.measure(work, packets),
        "model": lambda _: model.measure(),
        "live": live.measure,
    }
    for part in parts or PARTS:
        with tempfile.TemporaryDirectory() as work:
            jobs[part](Path(work))


if __name__ == "__main__":
    main()
