"""`edge-agent --read` beside deep inspection, on a capture with whole payloads. Needs Suricata 7 and ndpiReader."""

import os
from pathlib import Path

from benchmarks.measure import AGENT, must, print_table, timed
from benchmarks.plant import write_plant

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


def compare(work: Path, packets: int, capture: Path | None, normal: Path | None) -> None:
    """The agent is calibrated on `normal`, or else on the capture itself."""
    if capture is None:
        capture = write_plant(work / "test.pcap", packets)
        normal = normal or write_plant(work / "normal.pcap", packets // 10, seed=1)
    (config := work / "suricata.yaml").write_text(_SURICATA_CONFIG)
    state, parsers_alone = ("--state", work / "state"), ("-k", "none", "--runmode", "single", "--disable-detection")
    must(timed(AGENT, "calibrate", "--read", normal or capture, *state, repeats=1))
    ours = must(timed(AGENT, "--read", capture, *state))
    runs = {
        "`edge-agent --read`": ours,
        "Suricata's parsers": must(timed("suricata", "-c", config, "-r", capture, "-l", work, *parsers_alone)),
        "ndpiReader": must(timed("ndpiReader", "-q", "-i", capture)),
    }
    rows = [
        [name, f"{run.seconds:.2f}", f"{run.megabytes:.0f}", f"{run.seconds / ours.seconds:.2f}x"]
        for name, run in runs.items()
    ]
    print_table("Beside deep inspection", ["Program", "Seconds", "MB", "Ours to it"], rows)
    if (os.process_cpu_count() or 1) > 1:
        rows = [
            [name, f"{run.seconds:.2f}", f"{run.megabytes:.0f}", f"{ours.seconds / run.seconds:.2f}x"]
            for name, run in (("1", ours), ("2", must(timed(AGENT, "--read", capture, *state, cores=2))))
        ]
        print_table("A second core", ["Cores", "Seconds", "MB", "Speed"], rows)
