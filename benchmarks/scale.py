"""The agent on large sites: its memory live, at a restart, in a flood and from a file, and its slowest steps.

Only the interface and the clock are stand-ins. Run on Linux: python -m benchmarks.scale
"""

import multiprocessing
import struct
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Any
from unittest import mock

import click

from benchmarks.measure import AGENT, must, print_table, timed
from benchmarks.memory import LIMIT_MB, megabytes, start_as_agent

if TYPE_CHECKING:
    from tests.live.simulation import Simulation, Traffic

LONGEST_REFIT = 10
HABITS, HOUR = 20, 3600
_PERIOD = 2 * HOUR  # of each habit
_DEVICES_A_SERVER = 50
_PORTS = (53, 123, 161, 514, 5683)
_FIRST_ADDRESS = 10 << 24 | 1
_FLOOD_FLOWS, _FLOOD_RATE = 1_000_000, 50_000
_STRIDE = 30  # seconds of traffic at each step of the agent

Figures = dict[str, float]


def _traffic(devices: int, seconds: float) -> Traffic:
    """Each device puts a UDP question to each of its own choice of servers, in turn, and gets an answer."""
    import numpy as np

    from edge_agent.capture.decode import BATCH, FRAME, first_layer

    def octets(numbers: np.ndarray, size: int) -> np.ndarray:
        return numbers.astype(">u8").view(np.uint8).reshape(-1, 8)[:, -size:]

    template = np.frombuffer(bytes.fromhex("020000000000 020000000000 0800 45000000 00000000 4011") + bytes(18), "u1")
    rng, habits, servers = np.random.default_rng(0), devices * HABITS, max(devices // _DEVICES_A_SERVER, HABITS + 1)
    packets = 2 * int(habits * seconds / _PERIOD)
    for done in range(0, packets, BATCH):
        flow, is_answer = np.divmod(np.arange(done, min(done + BATCH, packets)), 2)
        habit, device = np.divmod(flow % habits, devices)
        server = (device + 1 + habit) % servers
        hosts = np.where(is_answer, [server, device], [device, server])
        own_port, port = 32768 + flow % 28_000, np.take(_PORTS, habit % len(_PORTS))
        ports = np.where(is_answer, [port, own_port], [own_port, port])
        size = 80 + 10 * habit + 200 * is_answer + rng.integers(20, size=len(flow))
        data, frames = np.tile(template, (len(flow), 1)), np.zeros(len(flow), FRAME)
        data[:, 2:6], data[:, 8:12] = octets(1 + hosts[1], 4), octets(1 + hosts[0], 4)
        data[:, 16:18], data[:, 18:20], data[:, 38:40] = octets(size, 2), octets(flow, 2), octets(size - 20, 2)
        data[:, 26:30], data[:, 30:34] = (octets(_FIRST_ADDRESS + host, 4) for host in hosts)
        data[:, 34:36], data[:, 36:38] = (octets(port, 2) for port in ports)
        frames["time"] = (flow + 0.1 * is_answer) * _PERIOD / habits
        frames["offset"], frames["size"] = np.arange(len(flow)) * len(template), len(template)
        frames["wire_size"], frames["layer"] = 14 + size, first_layer(1)
        yield data.ravel(), frames


def _flood() -> Traffic:
    from tests.live.simulation import syns

    return syns(_FLOOD_FLOWS, _FLOOD_RATE, "10.0.0.1", port=1883)


def _seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def _simulation(folder: Path, after: float = 0.0) -> Simulation:
    from tests.live.simulation import START, Link, Simulation

    return Simulation(folder, Link(START + after, _STRIDE))


def _watch(folder: Path, devices: int, seconds: float) -> Figures:
    _ring = start_as_agent()
    sim, refits = _simulation(folder), []
    engine, step, idle = sim.agent.engine, sim.agent.engine.step, megabytes("VmRSS")

    def timed_step(*arguments: Any) -> Any:
        fitted_at, started = engine.site.fitted_at, time.perf_counter()
        outcome = step(*arguments)
        if engine.site.fitted_at != fitted_at:
            refits.append(time.perf_counter() - started)
        return outcome

    with mock.patch.object(engine, "step", timed_step):
        sim.run(seconds, _traffic(devices, seconds))
    resident, saving = megabytes("VmRSS"), _seconds(sim.agent.close)
    return {
        "Devices known": len(engine.site.inventory),
        "Habits": len(engine.site.habits),
        "Flows": sim.agent.status["counters"]["flows"],
        "Incidents": len({alert["incident"]["id"] for alert in sim.alerts}),
        "Health events": len(sim.health),
        "MB at the start": idle,
        "MB at the end": resident,
        "MB at the peak": megabytes("VmHWM"),
        "Seconds for the longest refit": max(refits),
        "Seconds to stop and save": saving,
        "MB stored": sim.state.database.stat().st_size / 1e6,
    }


def _restart(folder: Path, devices: int, after: float) -> Figures:
    _ring = start_as_agent()
    import tests.live.simulation  # noqa: F401 - importing is no part of the time

    started, sim = time.perf_counter(), _simulation(folder, after)
    figures = {"Seconds to restart": time.perf_counter() - started, "MB at the restart's peak": megabytes("VmHWM")}
    sim.run(_PERIOD, _traffic(devices, _PERIOD))
    sim.link.stride = 1
    sim.run(_FLOOD_FLOWS / _FLOOD_RATE + 5, _flood())
    sim.agent.close()
    return figures | {"MB at the peak of a flood after that": megabytes("VmHWM")}


def _from_file(work: Path, devices: int, seconds: float) -> Figures:
    """The same traffic and then the same flood, through `edge-agent --read`."""
    import numpy as np

    from tests.live.simulation import START

    with (capture := work / "site.pcap").open("wb") as file:
        file.write(struct.pack("<I2H4I", 0xA1B2C3D4, 2, 4, 0, 0, 65535, 1))
        for start, traffic in ((START, _traffic(devices, seconds)), (START + seconds, _flood())):
            for data, frames in traffic:
                whole, fraction = np.divmod(start + frames["time"], 1)
                heads = np.column_stack([whole, fraction * 1e6, frames["size"], frames["wire_size"]]).astype("<u4")
                file.write(np.hstack([heads.view(np.uint8), data.reshape(len(frames), -1)]).data)
    run = must(timed(AGENT, "--read", capture, "--state", work / "none", repeats=1, limit=600))
    return {"MB at the peak from a file, with the flood": run.megabytes * 2**20 / 1e6}


def _in_new_process(work: Callable[..., Figures], *arguments: object) -> Figures:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()


@click.command(help=__doc__)
@click.argument("sizes", nargs=-1, type=click.IntRange(100))
@click.option("--hours", type=click.IntRange(2), default=32, show_default=True, help="Past the first day's learning.")
def main(sizes: tuple[int, ...], hours: int) -> None:
    sites = {}
    with tempfile.TemporaryDirectory() as work:
        _in_new_process(_watch, Path(work, "compiling"), 100, _PERIOD)  # the compiler's memory isn't the agent's
        _from_file(Path(work), 100, _PERIOD)
        for devices in sizes or (2500, 5000, 10_000):
            folder = Path(work, str(devices))
            sites[devices] = _in_new_process(_watch, folder, devices, hours * HOUR)
            sites[devices] |= _in_new_process(_restart, folder, devices, hours * HOUR)
            sites[devices] |= _from_file(Path(work), devices, hours * HOUR)
    rows = [
        [name, *(f"{figures[name]:,.{2 * name.startswith('Seconds')}f}" for figures in sites.values())]
        for name in sites[devices]
    ]
    print_table("Scale", ["Devices", *(f"{devices:,}" for devices in sites)], rows)
    for figures in sites.values():
        peak = max(value for name, value in figures.items() if "peak" in name)
        if peak >= LIMIT_MB or figures["Seconds for the longest refit"] >= LONGEST_REFIT:
            sys.exit(f"Failed: memory must stay under {LIMIT_MB} MB, and a refit under {LONGEST_REFIT} s.")


if __name__ == "__main__":
    main()
