"""Scoring a site's own traffic as if it were new: each block against a baseline made from the others."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from calibration.heads import Heads
from calibration.threshold import CLEAR_PEAK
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

    @cached_property
    def as_trained(self) -> Scored:
        return self.scored(self.scorer.heads)


def hold_out(detector: Detector, seen: np.ndarray, trusted: np.ndarray | None = None) -> list[HeldOut]:
    """Blocks that show what the heads and the threshold should allow for.

    Trusted flows, and episodes that look like attacks, are in every baseline. The site may do those very things again,
    but one scanner that it tolerates mustn't make the agent lenient about every scan.
    """
    is_excused = np.zeros(len(seen), bool) if trusted is None else trusted
    blocks = list(_blocks(detector, seen, is_excused))
    if detector.published_threshold is None:
        cases, ids = episodes(block.as_trained for block in blocks)
        if clear := [case.id for case in cases if case.peak > CLEAR_PEAK]:
            blocks.clear()  # two sets at once would double a refit's memory
            blocks += _blocks(detector, seen, is_excused | np.isin(ids, np.array(clear, np.uint64)))
    return blocks


def _blocks(detector: Detector, seen: np.ndarray, is_excused: np.ndarray) -> Iterator[HeldOut]:
    for start, end in pairwise(np.linspace(0, len(seen), BLOCKS + 1).astype(int)):
        is_known = np.ones(len(seen), bool)
        is_known[start:end] = is_excused[start:end]
        yield HeldOut.against(detector, seen[start:end], seen.compress(is_known))


def episodes(blocks: Iterable[Scored]) -> tuple[list[Case], np.ndarray]:
    """The cases that the blocks would give, and each flow's."""
    tracker = Tracker(math.inf)
    ids = [tracker.add(block) for block in blocks]
    return [*tracker.ended, *tracker.cases.values()], np.concatenate(ids)


def spread_windows(blocks: list[HeldOut], count: int) -> np.ndarray:
    """At most `count` windows (K, T, columns), spread over the traffic: of each stretch, the least explained."""
    chosen = []
    for number, block in enumerate(blocks):
        windows = block.windows
        size = np.bincount(windows.window_of, block.as_trained.errors.sum(axis=1))
        in_time = np.argsort(windows.members[:, -1])
        share = (count + number) // len(blocks)
        stretches = np.array_split(in_time, min(share, len(windows))) if share else []
        chosen += [windows.rows[windows.members[stretch[size[stretch].argmax()]]] for stretch in stretches]
    return np.stack(chosen)
