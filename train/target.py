"""A new site's traffic to the K windows that stage II sees."""

import numpy as np

from edge_agent.errors import UserError
from edge_agent.features.activity import Activity
from edge_agent.features.catalog import FEATURES
from edge_agent.flows.record import joined
from edge_agent.inference.scorer import Detector
from edge_agent.site.calibrate import MIN_FLOWS, survives_trimming
from edge_agent.site.held_out import hold_out, spread_windows
from edge_agent.site.sample import Sample
from train.config import Config
from train.corpus.build import Corpus, held_out_rows, strided


def observed(recordings: list[np.ndarray]) -> np.ndarray:
    if (count := sum(map(len, recordings))) < MIN_FLOWS:
        raise UserError(f"the target needs at least {MIN_FLOWS} normal flows and has {count}; give it more traffic")
    activity = Activity()
    return joined([activity.observe(flows) for flows in recordings])


def stored(seen: np.ndarray) -> np.ndarray:
    """As many as the agent would keep."""
    return Sample(seen).arrays()[0]


def target_windows(detector: Detector, seen: np.ndarray, config: Config) -> Corpus:
    """Spread over all the traffic, and cut as the model's training windows were."""
    layout, count = detector.layout, config.adapt.windows
    if config.is_published:
        rows, devices = held_out_rows(seen, [FEATURES.index(name) for name in layout.features + layout.context])
        windows = strided(rows, np.zeros_like(devices), config)
        return windows[np.unique(np.linspace(0, len(windows) - 1, count).astype(int))]
    sample = stored(seen)
    normal = sample.compress(survives_trimming(detector, sample))
    rows = spread_windows(hold_out(detector, normal), count)
    is_real = np.asarray(rows.any(axis=2))
    return Corpus(
        (rows * layout.scale + layout.mean).astype(np.float32), np.zeros_like(is_real), is_real.astype(np.float16)
    )
