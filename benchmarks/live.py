"""The live agent on a veth pair in a network namespace of its own. Needs root, iproute2 and tcpreplay."""

import json
import os
import re
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.measure import AGENT, CORE, must, print_table, timed
from benchmarks.plant import CONTROLLERS, PANELS, write_plant
from tests.broker import wait_for

RATE, SECONDS, QUIET_SECONDS = 500_000, 10, 15
DEVICES = 5000
_PACE = f"--pps={RATE}", "--pps-multi=100"  # looking at the clock for each packet would hold tcpreplay back


@contextmanager
def _namespace() -> Iterator[list[str]]:
    """Holds only the two ends of one link, with no addresses, so that frames go nowhere else."""
    name = f"cda-benchmark-{os.getpid()}"
    subprocess.run(["ip", "netns", "add", name], check=True)
    try:
        links = "link add near type veth peer name far\nlink set near up\nlink set far up\nlink set lo up"
        subprocess.run(["ip", "-netns", name, "-batch", "-"], input=links, text=True, check=True)
        yield ["ip", "netns", "exec", name]
    finally:
        subprocess.run(["ip", "netns", "delete", name], check=True)


def cpu_seconds(pid: int) -> float:
    tasks = Path(f"/proc/{pid}/task").glob("*/schedstat")
    return sum(int(task.read_text().split()[0]) for task in tasks) / 1e9


def _megabytes(pid: int) -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) / 1024


def measure(work: Path) -> None:
    state, sensors = work / "live", DEVICES - CONTROLLERS - PANELS
    capture = write_plant(work / "test.pcap", RATE * SECONDS, sensors=sensors)
    normal = write_plant(work / "normal.pcap", 10**6, seed=1, sensors=sensors)
    must(timed(AGENT, "calibrate", "--read", normal, "--state", state, repeats=1))
    with _namespace() as inside:
        started = time.perf_counter()
        command = [*inside, "taskset", "-c", CORE, AGENT, "--iface", "far", "--state", str(state)]
        agent = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        try:
            wait_for((state / "status.json").exists)
            ready, before = time.perf_counter() - started, cpu_seconds(agent.pid)
            time.sleep(QUIET_SECONDS)
            quiet, quiet_size = cpu_seconds(agent.pid) - before, _megabytes(agent.pid)
            replay = [*inside, "taskset", "-c", "0", "tcpreplay", "-q", "-K", "-i", "near", *_PACE, str(capture)]
            sent = subprocess.run(replay, capture_output=True, text=True, check=True, timeout=20 * SECONDS).stdout
            busy, busy_size = cpu_seconds(agent.pid) - before - quiet, _megabytes(agent.pid)
        finally:
            agent.terminate()
            agent.wait()
    counters = json.loads((state / "status.json").read_text())["counters"]
    rate = float(re.findall(r"([\d.]+) pps", sent)[0])
    rows = [
        ["Start to watching", f"{ready:.2f} s"],
        ["A quiet link", f"{quiet / QUIET_SECONDS:.2%} of a core, {quiet_size:.0f} MB"],
        [
            f"{RATE * SECONDS:,} packets at {rate:,.0f} a second",
            f"{busy / (RATE * SECONDS / rate):.0%} of a core, {busy_size:.0f} MB",
        ],
        *(
            [f"... {name.replace('_', ' ')}", f"{counters[name]:,}"]
            for name in ("packets", "kernel_drops", "flows", "skipped_flows")
        ),
    ]
    print_table("Live", ["Work", "Result"], rows)
