"""One model on one set of labelled traffic: a flow study of one method, and a plot of its latents."""

from dataclasses import replace
from pathlib import Path

from edge_agent.capture.files import read_flows
from edge_agent.files import DEMO
from train.checkpoint import Checkpoint
from train.evaluation.compare import Bench, CdaAdn, FlowStudy
from train.evaluation.latents import plot_latents
from train.evaluation.ours import calibration_for, detector_of
from train.evaluation.traffic import split

_ANOTHER_NETWORK = DEMO / "normal.pcap.gz"


def evaluate(study: FlowStudy, output: Path) -> str:
    """Writes the report under `output` and returns its Markdown."""
    (method,), (target,), seed = study.methods.values(), study.datasets.values(), study.seeds[0]
    assert isinstance(method, CdaAdn)
    bench = Bench(study, output, Path(), Path())
    report = bench.report()

    traffic = bench.traffic(target)
    parts = split(traffic, target, seed)
    model = bench.adapted(method, bench.start(method, traffic), parts, seed)
    unadapted = detector_of(replace(model, target=None) if isinstance(model, Checkpoint) else model)
    source = max(bench.source, key=len) if study.source else read_flows(_ANOTHER_NETWORK)
    plot_latents(
        unadapted, source, calibration_for(model, parts, method.vetted), parts, output / "plots" / "latents.png"
    )
    return report
