"""`edge-agent flows` and `edge-agent --read` beside other flow meters, each with its default settings."""

import gzip
import shutil
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from benchmarks.measure import AGENT, must, print_table, timed
from benchmarks.traffic import SHAPES, Shape, write_capture
from edge_agent.capture.files import stream_flows

_NFSTREAM = "import sys, nfstream; nfstream.NFStreamer(sys.argv[1], n_dissections=0, n_meters=1).to_csv(sys.argv[2])"
_CICFLOWMETER = (  # the command line of 0.5 fails on its own arguments
    "import sys; from cicflowmeter.sniffer import create_sniffer; "
    "sniffer, session = create_sniffer(sys.argv[1], None, 'csv', sys.argv[2]); "
    "sniffer.start(); sniffer.join(); session.flush_flows()"
)
_SCAPY = "import sys; from scapy.all import sniff; sniff(offline=sys.argv[1], store=False)"
_PYTHON_PEER_PACKETS = 20_000
_METER_SECONDS = 20  # a meter that takes longer isn't the fastest


def _c_meters(capture: Path, work: Path) -> dict[str, list[object]]:
    shutil.rmtree(work / "out", ignore_errors=True)
    (out := work / "out").mkdir()
    return {
        # softflowd can't write a file, so it is given nowhere to send its records.
        "softflowd": ["softflowd", "-d", "-6", "-r", capture, "-c", "none", "-p", out / "pid"],
        "nfpcapd": ["nfpcapd", "-r", capture, "-w", out],
        "Argus": ["argus", "-X", "-r", capture, "-w", out / "argus"],
    }


def _count(capture: Path) -> tuple[int, int]:
    """Flows and packets."""
    counts = [(len(f), int(f["src_packets"].sum() + f["dest_packets"].sum())) for f in stream_flows(capture)]
    return sum(flows for flows, _ in counts), sum(packets for _, packets in counts)


def _profile(shape: Shape, work: Path) -> Path:
    usual = (
        SHAPES["20 a flow"] if shape.is_forged else replace(shape, packets_per_flow=min(shape.packets_per_flow, 2000))
    )
    normal = write_capture(work / "normal.pcap", usual, max(1_000_000, usual.devices * 1000), seed=1)
    must(timed(AGENT, "calibrate", "--read", normal, "--state", work / "state", repeats=1))
    return work / "state"


def _cases(work: Path, packets: int, data: Path | None) -> Iterator[tuple[str, Path, Path]]:
    """Each capture's name, its file, and a state folder calibrated for it."""
    for name, shape in SHAPES.items():
        state = _profile(shape, work)
        count = packets if name == "20 a flow" else packets // (5 if shape.is_forged else 2)
        yield name, write_capture(work / "test.pcap", shape, count), state
        if name == "20 a flow":
            yield "... as pcapng", write_capture(work / "test.pcapng", shape, count // 2), state
            (work / "test.pcapng").unlink()
            yield "... a tenth", write_capture(work / "test.pcap", shape, count // 10), state
            yield "... a thousandth", write_capture(work / "test.pcap", shape, count // 1000), state
    for site, test in (("smart-locks", "test-clean"), ("camera-flood", "test-syn-flood")) if data else ():
        assert data
        folder = data / "sites" / site
        must(timed(AGENT, "calibrate", "--read", folder / "normal.pcap.gz", "--state", work / "state", repeats=1))
        (work / "test.pcap").write_bytes(gzip.decompress((folder / f"{test}.pcap.gz").read_bytes()))
        yield f"real: {site}", work / "test.pcap", work / "state"


def compare(work: Path, packets: int, peers: Path | None, data: Path | None) -> None:
    metering, detecting = [], []
    for name, capture, state in _cases(work, packets, data):
        flows, count = _count(capture)
        ours = must(timed(AGENT, "flows", "--read", capture, "--output", work / "flows.csv"))
        others = [timed(*command, limit=_METER_SECONDS) for command in _c_meters(capture, work).values()]
        best = min(run.seconds if run else _METER_SECONDS for run in others)
        times = [f"{run.seconds:.2f}" if run else f"over {_METER_SECONDS}" for run in (ours, *others)]
        metering.append([name, f"{count:,}", *times, f"{best / ours.seconds:.2f}x"])

        read = must(timed(AGENT, "--read", capture, "--state", state))
        row = [name, f"{read.seconds:.2f}", f"{count / read.seconds:,.0f}", f"{flows / read.seconds:,.0f}"]
        row.append(f"{read.megabytes:.0f}")
        if peers and not name.startswith("... as"):
            other = timed(peers, "-c", _NFSTREAM, capture, work / "flows.csv", repeats=1, limit=90)
            seconds, bound = (other.seconds, "") if other else (90, "over ")
            detecting.append([*row, f"{bound}{seconds:.2f}", f"{bound}{seconds / read.seconds:.1f}x"])
        else:
            detecting.append([*row, "", ""] if peers else row)
    names = list(_c_meters(work, work))
    print_table("Packets to flows, seconds", ["Traffic", "Packets", "`flows`", *names, "Ours to the fastest"], metering)
    header = ["Traffic", "Seconds", "Packets/s", "Flows/s", "MB"]
    header += ["NFStream, flows only", "Ours to NFStream"] if peers else []
    print_table("Packets to alerts", header, detecting)
    if peers:
        _python_peers(work, peers)


def _python_peers(work: Path, python: Path) -> None:
    capture = write_capture(work / "test.pcap", SHAPES["20 a flow"], _PYTHON_PEER_PACKETS)
    commands: dict[str, list[object]] = {
        "`flows`": [AGENT, "flows", "--read", capture],
        "cicflowmeter": [python, "-c", _CICFLOWMETER, capture, work / "flows.csv"],
        "scapy's `sniff()`": [python, "-c", _SCAPY, capture],
    }
    seconds = {name: must(timed(*command, repeats=1)).seconds for name, command in commands.items()}
    rows = [[name, f"{value:.2f}", f"{value / seconds['`flows`']:.1f}x"] for name, value in seconds.items()]
    print_table(f"Python peers, {_PYTHON_PEER_PACKETS:,} packets", ["Program", "Seconds", "Ours to it"], rows)
