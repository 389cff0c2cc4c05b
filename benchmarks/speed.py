"""Runs the product beside its peers on one core, and prints Markdown tables. docs/speed.md has the set-up."""

import logging
import tempfile
from pathlib import Path

import click

from benchmarks import commands, inspection, live, meters, model, queries

PARTS = ("meters", "inspection", "live", "commands", "queries", "model")
_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command(help=__doc__)
@click.argument("parts", nargs=-1, type=click.Choice(PARTS))
@click.option("--packets", default=10_000_000, show_default=True)
@click.option("--peers", type=click.Path(path_type=Path), help="A Python that has nfstream and cicflowmeter.")
@click.option("--data", type=click.Path(path_type=Path), help="The research data, for its real captures.")
@click.option("--capture", type=_FILE, help="For inspection, in place of the generated plant.")
@click.option("--normal", type=_FILE, help="What to calibrate on for that capture.  [default: the capture]")
def main(
    parts: tuple[str, ...],
    packets: int,
    peers: Path | None,
    data: Path | None,
    capture: Path | None,
    normal: Path | None,
) -> None:
    logging.disable(logging.WARNING)
    jobs = {
        "meters": lambda work: meters.compare(work, packets, peers, data),
        "inspection": lambda work: inspection.compare(work, packets, capture, normal),
        "commands": lambda work: commands.measure(work, packets),
        "queries": queries.compare,
        "model": lambda _: model.measure(),
        "live": live.measure,
    }
    for part in parts or PARTS:
        with tempfile.TemporaryDirectory() as work:
            jobs[part](Path(work))


if __name__ == "__main__":
    main()
