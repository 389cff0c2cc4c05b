"""A new site's traffic to the K windows that stage II sees, and to the sample that its checkpoint keeps."""

import numpy as np

from edge_agent.errors import UserError
from edge_agent.features.activity import MEASURED_FLOW
from edge_agent.features.services import hashed
from edge_agent.habits.table import habit_keys
from edge_agent.inference.scorer import Detector
from edge_agent.offline import attack_free
from edge_agent.site.site import MIN_FLOWS
from train.config import Config
from train.corpus.build import Corpus, held_out_rows, strided

MAX_STORED = 50_000


def observed(detector: Detector, recordings: list[np.ndarray]) -> np.ndarray:
    if (count := sum(map(len, recordings))) < MIN_FLOWS:
        raise UserError(f"the target needs at least {MIN_FLOWS} normal flows and has {count}; give it more traffic")
    return attack_free(detector, recordings)


def stored(seen: np.ndarray) -> np.ndarray:
    """Enough to rebuild the site's habits from: as many flows of each, starting with those that set its ranges."""
    if len(seen) > MAX_STORED:
        habits, highest = np.unique(habit_keys(seen), return_inverse=True)[1], np.zeros_like(seen["measures"])
        np.maximum.at(highest, habits, seen["measures"])
        records = (seen["measures"] == highest[habits]).sum(axis=1)
        order = np.lexsort((hashed(seen["flow"]["end"].view(np.uint64), 0), -records, habits))
        rank = np.arange(len(seen)) - np.searchsorted(habits[order], habits[order])
        seen = seen.take(np.sort(order[np.argsort(rank, kind="stable")[:MAX_STORED]]))
    kept = np.zeros(len(seen), MEASURED_FLOW)
    for name in MEASURED_FLOW.names or ():
        kept[name] = seen[name]
    return kept


def target_windows(seen: np.ndarray, config: Config) -> Corpus:
    """Spread over all the traffic, and cut as the model's training windows were."""
    rows, streams = held_out_rows(seen)
    windows = strided(rows, np.zeros_like(streams) if config.is_published else streams, config)
    return windows[np.unique(np.linspace(0, len(windows) - 1, config.adapt.windows).astype(int))]
