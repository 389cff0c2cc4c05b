"""Normal flows to a site profile.

Traffic scored as if it were new shows what to trim as contamination, what the heads should learn to explain, and how
high the threshold has to be.
"""

import logging
from dataclasses import replace

import numpy as np

from calibration.heads import Heads, fit_heads
from edge_agent.errors import UserError
from edge_agent.features.baseline import watched_seconds
from edge_agent.inference.scorer import Detector
from edge_agent.site.held_out import episodes, hold_out, spread_windows
from edge_agent.site.profile import Profile
from edge_agent.site.sample import NOTE, Sample
from edge_agent.site.trimming import is_attack

log = logging.getLogger(__name__)

MIN_FLOWS = 50
WINDOWS = 100
MEMORY_SECONDS = 35 * 86400.0  # long enough for a monthly job to stay known


def calibrate(
    detector: Detector,
    seen: np.ndarray,
    windows: int = WINDOWS,
    notes: np.ndarray | None = None,
    heads: Heads | None = None,
    is_vetted: bool = False,
) -> Profile:
    """`seen` is OBSERVATIONs, mostly normal, or wholly if `is_vetted`. `heads` are taken in place of fitted ones."""
    if len(seen) < MIN_FLOWS:
        raise UserError(f"calibration needs at least {MIN_FLOWS} flows and got {len(seen)}; give it more traffic")
    age, is_published = watched_seconds(seen), detector.published_threshold is not None
    notes = np.zeros(len(seen), NOTE) if notes is None else notes
    if not (is_published or is_vetted) and not (is_kept := survives_trimming(detector, seen)).all():
        seen, notes = seen.compress(is_kept), notes.compress(is_kept)
    blocks = hold_out(detector, seen, notes["trusted"])
    if heads is None:
        features, context = detector.layout.inputs(spread_windows(blocks, windows))
        heads = fit_heads(detector.model, detector.heads, features, context, is_published)
    peaks = None
    if not is_published:
        peaks = np.array([case.peak for case in episodes(block.scored(heads) for block in blocks)[0] if case.peak])
    return Profile(detector.graph_hash, heads, seen, notes, peaks, age)


def survives_trimming(detector: Detector, seen: np.ndarray) -> np.ndarray:
    """The flows that don't look like an attack, or all if too few would be left."""
    is_kept = ~is_attack(detector, seen)
    if not MIN_FLOWS <= is_kept.sum() < len(seen):
        return np.ones(len(seen), bool)
    log.info("Left out %d of %d flows that look like an attack.", (~is_kept).sum(), len(seen))
    return is_kept


def learn(detector: Detector, profile: Profile | None, more: Sample, windows: int = WINDOWS) -> Profile:
    """A profile from the stored flows of the last one, if any, and `more`."""
    sample = Sample(profile.normal, profile.notes) if profile else Sample()
    sample.add(*more.arrays())
    seen, notes = sample.arrays()
    age = max(profile.age if profile else 0.0, float(notes["age"].max(initial=0)))
    is_current = notes["trusted"] | (notes["age"] > age - MEMORY_SECONDS)
    if MIN_FLOWS <= is_current.sum() < len(seen):
        seen, notes = seen.compress(is_current), notes.compress(is_current)
    # Once there is a profile, flows get here only by passing it unflagged.
    made = calibrate(detector, seen, windows, notes, is_vetted=profile is not None)
    if profile is None:
        return replace(made, age=age, is_self_taught=True)
    return replace(made, age=age, accepted=profile.accepted, is_self_taught=profile.is_self_taught)


def for_graph(detector: Detector, profile: Profile, windows: int) -> Profile:
    if profile.graph_hash == detector.graph_hash:
        return profile
    log.info("The profile was made for another model; refitting it from its %d stored flows.", len(profile.normal))
    return learn(detector, profile, Sample(), windows)
