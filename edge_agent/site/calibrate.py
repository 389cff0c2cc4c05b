"""Normal flows to a site profile.

Each block of time is scored against a baseline made from the others, so it looks as new traffic will. That shows
what to trim as contamination, what the heads should learn to explain, and how high the threshold has to be.
"""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from calibration.heads import Heads, fit_heads
from calibration.threshold import TYPICAL_DAILY_PEAK, threshold_for
from edge_agent.errors import UserError
from edge_agent.features.baseline import Baseline, Features, watched_seconds
from edge_agent.features.windows import Windows
from edge_agent.flows.record import joined
from edge_agent.incidents.tracker import Case, Tracker
from edge_agent.inference.scorer import Detector, Scorer

MIN_FLOWS = 50
WINDOWS = 100
BLOCKS = 5
# Evidence above which an episode is taken for an attack, and the share of the flows that may be trimmed for it.
TRIMMING = ((1.5 * TYPICAL_DAILY_PEAK, 0.1), (8 * TYPICAL_DAILY_PEAK, 0.9))


@dataclass(frozen=True)
class Calibration:
    normal: np.ndarray  # the OBSERVATIONs that were kept
    heads: Heads
    peaks: np.ndarray  # the evidence of each normal episode
    seconds: float

    def threshold(self, false_alerts_per_day: float) -> float:
        return threshold_for(self.peaks, self.seconds / 86400, false_alerts_per_day)


@dataclass(frozen=True)
class _HeldOut:
    scorer: Scorer
    seen: np.ndarray
    features: Features
    windows: Windows


def calibrate(
    detector: Detector, seen: np.ndarray, windows: int = WINDOWS, trusted: np.ndarray | None = None
) -> Calibration:
    """`trusted` marks the flows that are never trimmed."""
    if len(seen) < MIN_FLOWS:
        raise UserError(f"calibration needs at least {MIN_FLOWS} flows and got {len(seen)}; give it more traffic")
    blocks = _hold_out(detector, seen)
    cases, ids = _episodes(blocks, detector.heads)
    is_kept = ~np.isin(ids, _contamination(cases, len(seen)))
    if trusted is not None:
        is_kept |= trusted
    if not is_kept.all() and is_kept.sum() >= MIN_FLOWS:
        seen = seen.compress(is_kept)
        blocks = _hold_out(detector, seen)
    heads = _fitted_heads(detector, blocks, windows)
    peaks = np.array([case.peak for case in _episodes(blocks, heads)[0]])
    return Calibration(joined([seen]), heads, peaks, watched_seconds(seen))


def _hold_out(detector: Detector, seen: np.ndarray) -> list[_HeldOut]:
    edges = np.linspace(0, len(seen), BLOCKS + 1).astype(int)
    blocks = []
    for start, end in pairwise(edges):
        scorer = Scorer(detector, Baseline(joined([seen[:start], seen[end:]])), detector.heads)
        blocks.append(_HeldOut(scorer, seen[start:end], *scorer.windows(seen[start:end])))
    return blocks


def _episodes(blocks: list[_HeldOut], heads: Heads) -> tuple[list[Case], np.ndarray]:
    tracker = Tracker(math.inf)
    ids = [
        tracker.add(block.scorer.score_windows(block.seen, block.features, block.windows, heads)) for block in blocks
    ]
    return [*tracker.ended, *tracker.cases.values()], np.concatenate(ids)


def _contamination(cases: list[Case], flows: int) -> np.ndarray:
    chosen, trimmed = [], 0
    for case in sorted(cases, key=lambda case: -case.peak):
        if any(case.peak > level and trimmed + case.flows <= share * flows for level, share in TRIMMING):
            chosen.append(case.id)
            trimmed += case.flows
    return np.array(chosen, np.uint64)


def _fitted_heads(detector: Detector, blocks: list[_HeldOut], count: int) -> Heads:
    """From `count` windows, spread over all the traffic: of each stretch, the one that deviates most."""
    width = len(detector.layout.features)
    chosen = []
    for number, block in enumerate(blocks):
        windows = block.windows
        size = np.bincount(windows.window_of, np.abs(windows.rows[: len(block.seen), :width]).sum(axis=1))
        in_time = np.argsort(windows.members[:, -1])
        share = (count + number) // len(blocks)
        stretches = np.array_split(in_time, min(share, len(windows))) if share else []
        chosen += [windows.rows[windows.members[stretch[size[stretch].argmax()]]] for stretch in stretches]
    rows = np.stack(chosen)
    features, context = (np.ascontiguousarray(part) for part in np.split(rows, [width], axis=2))
    return fit_heads(detector.model, detector.heads, features, context, rows.any(axis=2).astype(np.float32))
