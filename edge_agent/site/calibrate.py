"""Normal flows to a site profile.

Each block of time is scored against a baseline made from the others, so it looks as new traffic will. That shows
what to trim as contamination, what the heads should learn to explain, and how high the threshold has to be.
"""

import logging
import math
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from calibration.heads import Heads, fit_heads
from calibration.threshold import TYPICAL_DAILY_PEAK
from edge_agent.errors import UserError
from edge_agent.features.baseline import Baseline, Features, watched_seconds
from edge_agent.features.windows import Windows
from edge_agent.flows.record import joined
from edge_agent.incidents.tracker import Case, Tracker
from edge_agent.inference.scorer import Detector, Scorer
from edge_agent.site.profile import Profile
from edge_agent.site.sample import NOTE, Sample

log = logging.getLogger(__name__)

MIN_FLOWS = 50
WINDOWS = 100
BLOCKS = 5
MEMORY_SECONDS = 35 * 86400.0  # long enough for a monthly job to stay known
# Evidence above which an episode is taken for an attack, and the share of the flows that may be trimmed for it.
TRIMMING = ((1.5 * TYPICAL_DAILY_PEAK, 0.1), (8 * TYPICAL_DAILY_PEAK, 0.9))


@dataclass(frozen=True)
class HeldOut:
    scorer: Scorer
    seen: np.ndarray
    features: Features
    windows: Windows


def calibrate(
    detector: Detector,
    seen: np.ndarray,
    windows: int = WINDOWS,
    notes: np.ndarray | None = None,
    heads: Heads | None = None,
) -> Profile:
    """`seen` is OBSERVATIONs, mostly normal. `heads` are used as they are, in place of fitted ones."""
    if len(seen) < MIN_FLOWS:
        raise UserError(f"calibration needs at least {MIN_FLOWS} flows and got {len(seen)}; give it more traffic")
    age, is_published = watched_seconds(seen), detector.published_threshold is not None
    notes = np.zeros(len(seen), NOTE) if notes is None else notes
    blocks = hold_out(detector, seen, notes["trusted"])
    if not is_published:
        cases, ids = _episodes(blocks, detector.heads)
        is_kept = notes["trusted"] | ~np.isin(ids, _contamination(cases, len(seen)))
        if not is_kept.all() and is_kept.sum() >= MIN_FLOWS:
            seen, notes = seen.compress(is_kept), notes.compress(is_kept)
            blocks.clear()
            blocks = hold_out(detector, seen, notes["trusted"])
    if heads is None:
        rows = spread_windows(blocks, windows, len(detector.layout.features))
        features, context = (np.ascontiguousarray(part) for part in np.split(rows, [len(detector.layout.features)], 2))
        heads = fit_heads(detector.model, detector.heads, features, context, np.asarray(rows.any(axis=2), np.float32))
    peaks = None if is_published else np.array([case.peak for case in _episodes(blocks, heads)[0]])
    return Profile(detector.graph_hash, heads, seen, notes, peaks, age)


def learn(detector: Detector, profile: Profile | None, more: Sample, windows: int = WINDOWS) -> Profile:
    """A profile from the stored flows of the last one, if any, and `more`."""
    sample = Sample(profile.normal, profile.notes) if profile else Sample()
    sample.add(*more.arrays())
    seen, notes = sample.arrays()
    age = max(profile.age if profile else 0.0, float(notes["age"].max(initial=0)))
    is_current = notes["trusted"] | (notes["age"] > age - MEMORY_SECONDS)
    if MIN_FLOWS <= is_current.sum() < len(seen):
        seen, notes = seen.compress(is_current), notes.compress(is_current)
    return replace(calibrate(detector, seen, windows, notes), age=age, accepted=profile.accepted if profile else ())


def for_graph(detector: Detector, profile: Profile, windows: int) -> Profile:
    if profile.graph_hash == detector.graph_hash:
        return profile
    log.info("The profile was made for another model; refitting it from its %d stored flows.", len(profile.normal))
    return learn(detector, profile, Sample(), windows)


def hold_out(detector: Detector, seen: np.ndarray, trusted: np.ndarray | None = None) -> list[HeldOut]:
    """Trusted flows are in every baseline, so that accepting one thing doesn't make the agent lenient about others."""
    blocks = []
    for start, end in pairwise(np.linspace(0, len(seen), BLOCKS + 1).astype(int)):
        block = seen[start:end]
        vouched = block[:0] if trusted is None else block.compress(trusted[start:end])
        scorer = Scorer(detector, Baseline(joined([seen[:start], vouched, seen[end:]])), detector.heads)
        blocks.append(HeldOut(scorer, block, *scorer.windows(block)))
    return blocks


def _episodes(blocks: list[HeldOut], heads: Heads) -> tuple[list[Case], np.ndarray]:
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


def spread_windows(blocks: list[HeldOut], count: int, width: int) -> np.ndarray:
    """At most `count` windows (K, T, columns), spread over the traffic: of each stretch, the most deviating."""
    chosen = []
    for number, block in enumerate(blocks):
        windows = block.windows
        size = np.bincount(windows.window_of, np.abs(windows.rows[: len(block.seen), :width]).sum(axis=1))
        in_time = np.argsort(windows.members[:, -1])
        share = (count + number) // len(blocks)
        stretches = np.array_split(in_time, min(share, len(windows))) if share else []
        chosen += [windows.rows[windows.members[stretch[size[stretch].argmax()]]] for stretch in stretches]
    return np.stack(chosen)
