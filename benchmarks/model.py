"""The network, calibration and training, within one process on one thread. Speed doesn't depend on the weights."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from benchmarks.measure import print_table
from calibration.heads import Model
from edge_agent.capture.files import read_flows
from edge_agent.features.activity import Activity
from edge_agent.files import DEMO, PACKAGED_MODEL
from edge_agent.habits.baseline import Baseline
from edge_agent.inference.backends import load_detector
from edge_agent.inference.scorer import Scorer
from edge_agent.offline import calibrated
from train.adapt import adapt
from train.config import Config
from train.corpus.build import build_windows
from train.fit import fit


def _seconds(work: Callable[[], object], repeats: int = 1) -> float:
    def once() -> float:
        started = time.perf_counter()
        work()
        return time.perf_counter() - started

    return min(once() for _ in range(repeats))


def _every_window(scorer: Scorer, model: Model, seen: np.ndarray) -> None:
    windows, detector = scorer.windows(seen)[1], replace(scorer.detector, model=model)
    detector.scores(windows.rows[windows.members], (windows.window_of, windows.step_of), scorer.heads)


def measure() -> None:
    torch.set_num_threads(1)
    normal, ours = read_flows(DEMO / "normal.pcap.gz"), load_detector(PACKAGED_MODEL, "cpu")
    config = Config().changed({"imagined_sites": 200, "fit.epochs": 1})
    checkpoint, layout, rows = fit([normal], config), ours.layout, []
    for batch in (1, 16, 256):
        random = np.random.default_rng(0)
        inputs = {name: random.random((batch, *shape), np.float32) for name, shape in layout.shapes.items()}
        times = [_seconds(partial(model, inputs, ours.heads), 200) / batch for model in (ours.model, checkpoint.run)]
        rows.append([batch, *(f"{seconds * 1e6:.1f}" for seconds in times), f"{times[1] / times[0]:.1f}x"])
    print_table("The network, microseconds a window", ["Batch", "ONNX Runtime", "PyTorch eager", "Ratio"], rows)

    baseline, rows = Baseline.of(Activity().observe(normal[: len(normal) // 2])), []
    attacks = read_flows(DEMO / "attacks.pcap.gz")
    for name, flows in (("Normal", normal[len(normal) // 2 :]), ("Mostly attacks", attacks)):
        scorer, seen = Scorer(ours, baseline, ours.heads), Activity().observe(flows)
        jobs = partial(scorer.score, seen), partial(_every_window, scorer, checkpoint.run, seen)
        times = [_seconds(job, 20) / len(seen) for job in jobs]
        rows.append([name, *(f"{seconds * 1e6:.1f}" for seconds in times), f"{times[1] / times[0]:.1f}x"])
    print_table("Scoring, microseconds a flow", ["Traffic", "The agent", "PyTorch on every window", "Ratio"], rows)

    on_device = _seconds(lambda: calibrated(ours, [normal]), 3)
    stage_two = _seconds(lambda: adapt(checkpoint, [normal], [normal]))
    imagining = _seconds(lambda: build_windows([normal], config))
    count = np.sum(~build_windows([normal], config)[0].injected.any(axis=1))
    one, three = (_seconds(partial(fit, [normal], config.changed({"fit.epochs": epochs}))) for epochs in (1, 3))
    fitting = [
        ["Calibration from 100 windows", f"{on_device:.2f} s"],
        ["Stage II on the same traffic", f"{stage_two:.1f} s, {stage_two / on_device:.0f}x as long"],
        ["Imagining sites", f"{count / imagining:,.0f} windows/s"],
        ["A stage I epoch", f"{2 * count / (three - one):,.0f} windows/s"],
    ]
    print_table("Fitting", ["Work", "Speed"], fitting)
