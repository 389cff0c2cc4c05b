"""Start-up, and the commands that don't read packets at length."""

import sys
from functools import cache
from pathlib import Path

import numpy as np

from benchmarks import tables
from benchmarks.measure import AGENT, Run, must, print_table, timed
from benchmarks.traffic import SHAPES, write_capture
from edge_agent.capture.files import read_flows
from edge_agent.files import DEMO
from edge_agent.flows.record import address_text

_ZEEK_FIELDS = (
    "ts id.orig_h id.orig_p id.resp_h id.resp_p proto duration history orig_pkts orig_ip_bytes resp_pkts resp_ip_bytes"
)
_TO_WINDOWS = (
    "import sys, pathlib; from train.config import Config; from train.corpus.build import read_windows; "
    "read_windows([pathlib.Path(sys.argv[1])], Config(imagined_sites=0))"
)


def _write_zeek(path: Path, flows: np.ndarray) -> Path:
    ends = [[f"{end}_{part}" for part in ("hi", "lo", "port")] for end in ("src", "dest")]
    counts = flows[["src_packets", "src_bytes", "dest_packets", "dest_bytes"]].tolist()
    columns = flows[["start", "end"]].tolist(), flows[ends[0]].tolist(), flows[ends[1]].tolist(), counts
    text_of = cache(address_text)
    with path.open("w") as file:
        print("#fields", *_ZEEK_FIELDS.split(), sep="\t", file=file)
        for (start, end), source, peer, sizes in zip(*columns, strict=True):
            cells = text_of(*source[:2]), source[2], text_of(*peer[:2]), peer[2], "tcp", f"{end - start:.6f}"
            file.write("\t".join(map(str, (f"{start:.6f}", *cells, "ShADdFf", *sizes))) + "\n")
    return path


def measure(work: Path, packets: int) -> None:
    state, attacks = ["--state", work / "state"], DEMO / "attacks.pcap.gz"
    normal = write_capture(work / "normal.pcap", SHAPES["20 a flow"], packets // 10, seed=1)
    capture = write_capture(work / "test.pcap", SHAPES["20 a flow"], packets)
    log = _write_zeek(work / "conn.log", flows := read_flows(capture))
    tables.generate(work / "table.csv")
    cold = ["env", f"NUMBA_CACHE_DIR={work / 'cache'}"]

    def once(*command: object) -> Run:
        return must(timed(*command, repeats=1))

    def best(*command: object) -> Run:
        return must(timed(*command))

    runs = {
        "`demo`, the first time, compiling": once(*cold, AGENT, "demo"),
        "`demo`": best(AGENT, "demo"),
        "`calibrate` on 1,900 flows": best(AGENT, "calibrate", "--read", DEMO / "normal.pcap.gz", *state),
        "`--read` on 4,700 flows, two attacks": best(AGENT, "--read", attacks, *state),
        "`--help`": best(AGENT, "--help"),
        "`status`": best(AGENT, "status", *state),
        f"`calibrate` on {packets // 200:,} flows": best(AGENT, "calibrate", "--read", normal, *state),
        f"`--read --scores` on {packets:,} packets": best(AGENT, "--read", capture, *state, "--scores", work / "s.csv"),
        "`--read` on the same, with no profile": best(AGENT, "--read", capture, "--state", work / "none"),
        "`report` on the same": best(AGENT, "report", "--read", capture, *state),
        f"`flows` on a Zeek log of {len(flows):,} rows": best(AGENT, "flows", "--read", log),
        "`--read` on that log": best(AGENT, "--read", log, *state),
        f"A table of {tables.ROWS:,} rows to training windows": once(
            sys.executable, "-c", _TO_WINDOWS, work / "table.csv"
        ),
    }
    rows = [[name, f"{run.seconds:.2f}", f"{run.megabytes:.0f}"] for name, run in runs.items()]
    print_table("Other commands", ["Work", "Seconds", "MB"], rows)
