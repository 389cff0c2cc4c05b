"""Times whole processes on one core or two, and prints Markdown tables."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

AGENT = str(Path(sys.executable).with_name("edge-agent"))
_CORES = [*map(str, sorted(os.sched_getaffinity(0), reverse=True))]
CORE = _CORES[0]
_ENOUGH_SECONDS = 5


class Run(NamedTuple):
    seconds: float
    megabytes: float


def timed(*command: object, repeats: int = 3, limit: float = 120, cores: int = 1) -> Run | None:
    """The best of a few runs, or of one if it's slow. None if it passes `limit` seconds."""
    runs: list[Run] = []
    while len(runs) < repeats and sum(run.seconds for run in runs) < _ENOUGH_SECONDS:
        with tempfile.TemporaryFile() as errors, tempfile.NamedTemporaryFile("r") as peak:
            # GNU time, because a forked child's own peak would start at this process's size.
            words = [
                "/usr/bin/time",
                "-f%M",
                "-o",
                peak.name,
                "timeout",
                str(limit),
                "taskset",
                "-c",
                ",".join(_CORES[:cores]),
            ]
            started = time.perf_counter()
            done = subprocess.run([*words, *map(str, command)], stdout=subprocess.DEVNULL, stderr=errors)
            seconds = time.perf_counter() - started
            if done.returncode == 124:
                return None
            if done.returncode:
                errors.seek(0)
                raise RuntimeError(f"{command} failed: {errors.read().decode()[-2000:]}")
            runs.append(Run(seconds, int(peak.read()) / 1024))
    return min(runs)


def must(run: Run | None) -> Run:
    if run is None:
        raise TimeoutError("one of our own commands passed the time limit")
    return run


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(f"\n### {title}\n\n| {' | '.join(header)} |\n|---|{'--:|' * (len(header) - 1)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)
