"""Where the network puts a source's and a target's windows, before and after adaptation."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from sklearn.decomposition import PCA

from calibration.heads import Heads
from edge_agent.features.activity import Activity
from edge_agent.flows.record import joined
from edge_agent.habits.baseline import Baseline
from edge_agent.inference.scorer import Detector, Scorer
from train.evaluation.ours import Calibration
from train.evaluation.traffic import Split
from train.evaluation.truth import IGNORE
from train.studies.plots import save

_POINTS = 400  # of each group
_MOST_FLOWS = 200_000


def _latents(detector: Detector, baseline: Baseline, heads: Heads, seen: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The mean latent of the windows of some of the wanted flows."""
    windows = Scorer(detector, baseline, heads).windows(seen)[1]
    chosen = np.random.default_rng(0).permutation(np.unique(windows.window_of[wanted]))[:_POINTS]
    return detector.model(detector.layout.inputs(windows.rows[windows.members[chosen]]), heads).latents.mean(axis=1)


def plot_latents(
    source_detector: Detector, source: np.ndarray, calibration: Calibration, split: Split, path: Path
) -> dict[str, dict[str, np.ndarray]]:
    """Before adaptation, the target is read with the source's baseline and heads. Returns the points by panel."""
    known, later = np.array_split(Activity().observe(source[:_MOST_FLOWS]), 2)
    before, after = (Baseline.of(known), source_detector.heads), (Baseline.of(calibration.normal), calibration.heads)
    from_source = _latents(source_detector, *before, later, np.ones(len(later), bool))
    seen = joined(split.tests)
    stretches = np.arange(len(seen)) // split.window % -(-len(seen) // _MOST_FLOWS) == 0
    seen, labels = seen.compress(stretches), split.labels[stretches]
    groups = {"Target, normal": labels == "", "Target, attack": ~np.isin(labels, ["", IGNORE])}
    panels = {
        title: {"Source, normal": from_source}
        | {name: _latents(source_detector, *state, seen, wanted) for name, wanted in groups.items() if wanted.any()}
        for title, state in (("Before adaptation", before), ("After adaptation", after))
    }
    points = np.concatenate([latents for panel in panels.values() for latents in panel.values()])
    plane = PCA(min(2, points.shape[1]), svd_solver="full").fit(points)
    figure = Figure((11, 5), layout="constrained")
    for axes, (title, panel) in zip(figure.subplots(1, 2, sharex=True, sharey=True), panels.items(), strict=True):
        for (name, latents), colour in zip(panel.items(), ("tab:gray", "tab:blue", "tab:orange"), strict=False):
            axes.scatter(*plane.transform(latents).T[[0, -1]], s=10, alpha=0.5, label=name, color=colour)
        axes.set(title=title, xlabel="First principal component of the mean latent", ylabel="Second")
        axes.legend()
    save(figure, path)
    return panels
