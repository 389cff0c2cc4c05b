"""`edge-agent --read` beside deep inspection, on a capture with whole payloads. Needs Suricata 7 and ndpiReader."""

import tempfile
from pathlib import Path

import click

from benchmarks.measure import AGENT, must, print_table, timed

# Suricata's parsers alone. By default it leaves out Modbus, and stops reading a connection after its first megabyte.
_SURICATA_CONFIG = """%YAML 1.1
---
stats.enabled: no
unix-command.enabled: no
stream.reassembly.depth: 0
app-layer:
  protocols:
    mqtt: {enabled: yes}
    modbus: {enabled: yes, stream-depth: 0, detection-ports: {dp: 502}}
    dns: {udp: {enabled: yes, detection-ports: {dp: 53}}, tcp: {enabled: yes, detection-ports: {dp: 53}}}
    tls: {enabled: yes, encryption-handling: bypass, detection-ports: {dp: 443}}
"""
_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command(help=__doc__)
@click.argument("normal", type=_FILE)
@click.argument("capture", type=_FILE)
def main(normal: Path, capture: Path) -> None:
    with tempfile.TemporaryDirectory() as work:
        (config := Path(work, "suricata.yaml")).write_text(_SURICATA_CONFIG)
        state = "--state", Path(work, "state")
        parsers_alone = "-k", "none", "--runmode", "single", "--disable-detection"
        must(timed(AGENT, "calibrate", "--read", normal, *state, repeats=1))
        commands: dict[str, list[object]] = {
            "`edge-agent --read`": [AGENT, "--read", capture, *state],
            "Suricata's parsers": ["suricata", "-c", config, "-r", capture, "-l", work, *parsers_alone],
            "ndpiReader": ["ndpiReader", "-q", "-i", capture],
        }
        runs = {name: must(timed(*command)) for name, command in commands.items()}
    ours = runs["`edge-agent --read`"].seconds
    rows = [
        [name, f"{run.seconds:.2f}", f"{run.megabytes:.0f}", f"{run.seconds / ours:.2f}x"] for name, run in runs.items()
    ]
    print_table("Beside deep inspection", ["Program", "Seconds", "MB", "Ours to it"], rows)


if __name__ == "__main__":
    main()
