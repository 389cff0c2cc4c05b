"""Record the demo's captures on the testbed."""

import gzip
import time
from pathlib import Path

import click

from edge_agent.files import DEMO
from tests.testbed import Testbed, unavailable


@click.command()
@click.option(
    "--output", type=click.Path(file_okay=False, path_type=Path), default=DEMO, help="Default: edge_agent/demo."
)
def main(output):
    """Record normal.pcap.gz, attacks.pcap.gz and write.pcap.gz. Needs root, and takes about six minutes."""
    if reason := unavailable():
        raise click.ClickException(reason)
    output.mkdir(parents=True, exist_ok=True)
    with Testbed() as bed:
        click.echo("Recording 240 s of normal traffic", err=True)
        with bed.capture(bed.folder / "normal.pcap"):
            time.sleep(240)
        click.echo("Recording 90 s with a scan and a flood", err=True)
        with bed.capture(bed.folder / "attacks.pcap"):
            time.sleep(20)
            bed.scan()
            time.sleep(38)
            bed.flood(packets=3000)
            time.sleep(26)
        click.echo("Recording 8 s with a write", err=True)
        with bed.capture(bed.folder / "write.pcap"):
            time.sleep(3)
            bed.write()
            time.sleep(5)
        for capture in bed.folder.glob("*.pcap"):
            (output / f"{capture.name}.gz").write_bytes(gzip.compress(capture.read_bytes(), mtime=0))


if __name__ == "__main__":
    main()
