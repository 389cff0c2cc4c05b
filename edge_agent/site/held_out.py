"""Scoring a site's own traffic as if it were new: each block against a baseline made from the others."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from calibration.heads import Heads
from edge_agent.features.baseline import Baseline, Features
from edge_agent.features.windows import Windows
from edge_agent.incidents.tracker import Case, Tracker
from edge_agent.inference.scorer import Detector, Scored, Scorer

BLOCKS = 5


@dataclass(frozen=True)
class HeldOut:
    scorer: Scorer
    seen: np.ndarray
    features: Features
    windows: Windows

    @classmethod
    def against(cls, detector: Detector, block: np.ndarray, others: np.ndarray) -> "HeldOut":
        scorer = Scorer(detector, Baseline(others), detector.heads)
        return cls(scorer, block, *scorer.windows(block))

    def scored(self, heads: Heads) -> Scored:
        return self.scorer.score_windows(self.seen, self.features, self.windows, heads)


def hold_out(detector: Detector, seen: np.ndarray, trusted: np.ndarray | None = None) -> Iterator[HeldOut]:
    """Trusted flows are in every baseline, so that accepting one thing doesn't make the agent lenient about others."""
    for start, end in pairwise(np.linspace(0, len(seen), BLOCKS + 1).astype(int)):
        is_known = np.ones(len(seen), bool)
        is_known[start:end] = False if trusted is None else trusted[start:end]
        yield HeldOut.against(detector, seen[start:end], seen.compress(is_known))


def episodes(blocks: Iterable[HeldOut], heads: Heads) -> tuple[list[Case], np.ndarray]:
    """The cases that the blocks would give, and each flow's."""
    tracker = Tracker(math.inf)
    ids = [tracker.add(block.scored(heads)) for block in blocks]
    return [*tracker.ended, *tracker.cases.values()], np.concatenate(ids)


def spread_windows(blocks: list[HeldOut], count: int) -> np.ndarray:
    """At most `count` windows (K, T, columns), spread over the traffic: of each stretch, the least explained."""
    chosen = []
    for number, block in enumerate(blocks):
        windows = block.windows
        size = np.bincount(windows.window_of, block.scored(block.scorer.heads).errors.sum(axis=1))
        in_time = np.argsort(windows.members[:, -1])
        share = (count + number) // len(blocks)
        stretches = np.array_split(in_time, min(share, len(windows))) if share else []
        chosen += [windows.rows[windows.members[stretch[size[stretch].argmax()]]] for stretch in stretches]
    return np.stack(chosen)
