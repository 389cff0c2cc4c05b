"""The K normal windows that the heads are fitted on, drawn from the traffic as it is scored."""

import numpy as np

from calibration.heads import Heads, fit_heads
from calibration.score import SUSPECT
from edge_agent.features.services import hashed
from edge_agent.inference.scorer import Detector, Scored
from edge_agent.site.site import Site


def draw_windows(site: Site, scored: Scored, ages: np.ndarray, is_normal: np.ndarray, count: int) -> None:
    """By lot among those that the network got wrong, later ones being likelier. None holds a first or an attack."""
    windows, flows = scored.windows, scored.seen["flow"]
    is_spoiled = ~is_normal | (scored.scores > 2 * SUSPECT)
    is_fit = np.bincount(windows.window_of, is_spoiled[windows.flows], len(windows)) == 0
    last = windows.flows[windows.members[:, -1]]
    chosen = np.flatnonzero(is_fit & (scored.scores[last] > 0))
    last = last[chosen]
    draws = (hashed(flows["end"][last].view(np.uint64), flows["src_port"][last]) >> np.uint64(11)) / 2**53
    lots = np.log1p(ages[last]) - np.log(-np.log(draws + 1e-18))
    best = np.argsort(-lots)[:count]
    best = best[lots[best] > (site.lots.min() if len(site.lots) >= count > 0 else -np.inf)]
    if len(best):
        drawn = windows.rows[windows.members[chosen[best]]]
        is_alike = site.windows.shape[1:] == drawn.shape[1:]
        pool, lots = (
            np.concatenate([site.windows, drawn]) if is_alike else drawn,
            np.r_[site.lots[: is_alike * count * 2], lots[best]],
        )
        kept = np.argsort(-lots)[:count]
        site.windows, site.lots = pool[kept], lots[kept]


def fitted_heads(detector: Detector, windows: np.ndarray) -> Heads:
    layout = detector.layout
    if windows.shape[1] != layout.steps:  # they were drawn for another model
        flows = windows[np.any(windows, axis=2)]
        windows = flows[: len(flows) // layout.steps * layout.steps].reshape(-1, layout.steps, flows.shape[1])
    if not len(windows):
        return detector.heads
    return fit_heads(detector.model, detector.heads, layout.inputs(windows), detector.scoring.head_errors)
