"""Resident memory of the live agent, through a flood of forged sources or a month of generated traffic.

Only the interface and the clock are stand-ins. Run on Linux: python -m benchmarks.memory flood|month
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

import click

from edge_agent.live.footprint import economise, return_large_arrays
from edge_agent.startup import hurry

LIMIT_MB, MOST_GROWTH_MB = 350, 10
DAY = 86_400
VICTIM = "192.168.77.10"
_WRITE_DAY = "import sys; from tests.scenarios import Site; Site('plant', seed=1).write_normal(sys.argv[1])"
_COMPILE = "from tests.live.simulation import NORMAL, recorded; list(recorded(NORMAL))"


def megabytes(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e6


def _written() -> float:
    return int(re.findall(r"wchar: (\d+)", Path("/proc/self/io").read_text())[0]) / 1e6


def start_as_agent() -> object:
    """Call before NumPy is imported. Keep what it returns, as a real interface's ring is resident too."""
    hurry()
    economise()
    return_large_arrays()
    import numpy as np

    from edge_agent.capture.live import RING_BYTES

    return np.ones(RING_BYTES, np.uint8)


@click.command()
@click.argument("case", type=click.Choice(["flood", "month"]))
@click.option("--flows", default=10_000_000, show_default=True, help="Of the flood.")
@click.option("--rate", default=50_000, show_default=True, help="Of the flood, in flows a second.")
@click.option("--days", default=30, show_default=True)
def main(case: str, flows: int, rate: int, days: int) -> None:
    subprocess.run([sys.executable, "-c", _COMPILE], check=True)  # the compiler's memory isn't the agent's
    _ring = start_as_agent()
    import numpy as np

    from tests.live.simulation import NORMAL, Link, Simulation, recorded, syns

    with tempfile.TemporaryDirectory() as folder:
        sim = Simulation(Path(folder, "state"), Link(stride=1 if case == "flood" else 600))
        sizes = []

        def note(label: str, written: float) -> None:
            sizes.append(megabytes("VmRSS"))
            counts = f"{sim.agent.status['counters']['flows']:>11,} flows, {_written() - written:5.1f} MB written"
            print(f"{label:8} {sizes[-1]:4.0f} MB now, {megabytes('VmHWM'):4.0f} MB peak, {counts}", flush=True)

        if case == "flood":
            sim.run(245, recorded(NORMAL))
            sim.events.clear()
            sim.link.play(syns(flows, rate, VICTIM, port=1883))
            for tenth in range(1, 11):
                written = _written()
                sim.run(flows / rate / 10 + 5 * (tenth == 10))
                note(f"{10 * tenth}%", written)
        else:
            normal = Path(folder, "day.pcap")
            subprocess.run([sys.executable, "-c", _WRITE_DAY, normal], check=True)
            for day in range(1, days + 1):
                written = _written()
                sim.link.play(syns(5000, 500, f"10.99.{day % 256}.1", port=80), after=DAY / 2)
                sim.run(DAY, recorded(normal))
                note(f"day {day}", written)
        sim.agent.close()
    incidents, peak = len({alert["incident"]["id"] for alert in sim.alerts}), megabytes("VmHWM")
    third = max(len(sizes) // 3, 1)
    growth = float(np.median(sizes[-third:]) - np.median(sizes[-2 * third : -third]))
    print(f"peak {peak:.0f} MB; {growth:+.1f} MB from the middle third to the last; {incidents} incidents")
    print(sim.agent.status["counters"])
    if peak >= LIMIT_MB or growth > MOST_GROWTH_MB or (case == "flood" and incidents != 1):
        sys.exit(f"Failed: memory must be flat and under {LIMIT_MB} MB, and a flood one incident.")


if __name__ == "__main__":
    main()
