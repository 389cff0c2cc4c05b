"""Normal flows to a site profile.

Each block of time is scored against a baseline made from the others, so it looks as new traffic will. That shows
what to trim as contamination, what the heads should learn to explain, and how high the threshold has to be.
"""

import logging
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from calibration.heads import Heads, fit_heads
from edge_agent.errors import UserError
from edge_agent.features.baseline import Baseline, Features, watched_seconds
from edge_agent.features.windows import Windows
from edge_agent.incidents.tracker import Case, Tracker
from edge_agent.inference.scorer import Detector, Scorer
from edge_agent.site.profile import Profile
from edge_agent.site.sample import NOTE, Sample
from edge_agent.site.trimming import contaminating, unproven_channels

log = logging.getLogger(__name__)

MIN_FLOWS = 50
WINDOWS = 100
BLOCKS = 5
MEMORY_SECONDS = 35 * 86400.0  # long enough for a monthly job to stay known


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
    if not is_published:
        channels = unproven_channels(seen)
        cases, ids = _episodes(hold_out(detector, seen, notes["trusted"], channels >= 0), detector.heads)
        is_attack = np.isin(ids, contaminating(cases, len(seen)))
        is_attack |= (channels >= 0) & np.isin(channels, channels[is_attack])
        is_kept = notes["trusted"] | ~is_attack
        if MIN_FLOWS <= is_kept.sum() < len(seen):
            seen, notes = seen.compress(is_kept), notes.compress(is_kept)
    blocks = list(hold_out(detector, seen, notes["trusted"]))
    if heads is None:
        rows = spread_windows(blocks, windows, len(detector.layout.features))
        features, context = (np.ascontiguousarray(part) for part in np.split(rows, [len(detector.layout.features)], 2))
        heads = fit_heads(detector.model, detector.heads, features, context, np.asarray(rows.any(axis=2), np.float32))
    peaks = None if is_published else np.array([case.peak for case in _episodes(blocks, heads)[0] if case.peak])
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


def hold_out(
    detector: Detector, seen: np.ndarray, trusted: np.ndarray | None = None, unproven: np.ndarray | None = None
) -> Iterator[HeldOut]:
    """Trusted flows are in every baseline, so that accepting one thing doesn't make the agent lenient about others.

    A source's unproven flows are held out together, whichever blocks they're in.
    """
    sources = seen["flow"]["src_lo"]
    for start, end in pairwise(np.linspace(0, len(seen), BLOCKS + 1).astype(int)):
        is_known = np.ones(len(seen), bool)
        is_known[start:end] = False
        if unproven is not None:
            is_proven = ~(unproven & np.isin(sources, sources[start:end][unproven[start:end]]))
            is_known &= is_proven | ((is_known & is_proven).sum() < len(seen) / 3)  # unless too little would be left
        if trusted is not None:
            is_known |= trusted
        scorer = Scorer(detector, Baseline(seen.compress(is_known)), detector.heads)
        yield HeldOut(scorer, seen[start:end], *scorer.windows(seen[start:end]))


def _episodes(blocks: Iterable[HeldOut], heads: Heads) -> tuple[list[Case], np.ndarray]:
    tracker = Tracker(math.inf)
    ids = [
        tracker.add(block.scorer.score_windows(block.seen, block.features, block.windows, heads)) for block in blocks
    ]
    return [*tracker.ended, *tracker.cases.values()], np.concatenate(ids)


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
