"""CDA-ADN under evaluation. Calibration, scores and incidents come from the agent's own code."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from calibration.heads import Heads, Outputs
from calibration.score import DOUBTFUL, SUSPECT
from edge_agent.features.activity import Activity
from edge_agent.features.baseline import Baseline
from edge_agent.features.services import hashed
from edge_agent.files import PACKAGED_MODEL
from edge_agent.incidents.tracker import Tracker
from edge_agent.inference.backends import load_detector
from edge_agent.inference.scorer import Detector, Scored, Scorer
from edge_agent.pipeline import Policy
from edge_agent.site.calibrate import calibrate
from edge_agent.site.profile import Profile
from train.checkpoint import Checkpoint
from train.evaluation.judge import FOLDS, Fitted, folds_of
from train.evaluation.traffic import Split, Traffic
from train.studies.results import fingerprint

log = logging.getLogger(__name__)

_WINDOWS_AT_ONCE = 128  # of the model's, so that no batch ends inside one of the published scoring

Model = Checkpoint | Detector


def load_model(path: Path | None, traffic: Traffic | None = None) -> Model:
    """A checkpoint or a bundle. Heads that were tuned on some of `traffic`'s test flows are set aside."""
    if path is None or path.is_dir():
        return load_detector(path or PACKAGED_MODEL, "cpu")
    model = Checkpoint.load(path)
    if model.target and traffic:
        tuned_on = _keys(model.target.seen["flow"])
        if any(np.isin(_keys(test.flows), tuned_on).any() for test in traffic.tests):
            log.warning("%s was adapted to some of the test flows, so its target's heads aren't used", path)
            return replace(model, target=None)
    return model


def _keys(flows: np.ndarray) -> np.ndarray:
    return hashed(hashed(flows["end"].astype(np.float64).view(np.uint64), flows["src_port"]), flows["src_bytes"])


def detector_of(model: Model) -> Detector:
    return model.detector() if isinstance(model, Checkpoint) else model


def model_fingerprint(model: Model) -> str:
    detector = detector_of(model)
    weights = [part.numpy() for part in model.network.state_dict().values()] if isinstance(model, Checkpoint) else []
    return f"{detector.graph_hash} {detector.published_threshold} {fingerprint(*detector.heads, *weights)}"


def without_network(detector: Detector) -> Detector:
    """Rebuilds nothing, so that a flow's score is the length of its deviations."""

    def nothing(features: np.ndarray, context: np.ndarray, heads: Heads) -> Outputs:
        zeros = np.zeros_like(features)
        return Outputs(zeros, zeros, np.zeros((*features.shape[:2], len(heads.input_weight)), np.float32))

    return replace(detector, model=nothing)


def profile_for(model: Model, split: Split, vetted: bool) -> Profile:
    """Unless the calibration flows are `vetted`, those that look like attacks are trimmed."""
    seen = Activity().observe(split.calibration)
    heads = model.target.heads if isinstance(model, Checkpoint) and model.target else None
    return calibrate(detector_of(model), seen, -(-len(seen) // split.window), heads=heads, is_vetted=vetted)


def fitted_cda_adn(detector: Detector, profile: Profile, window: int, source_threshold: bool = True) -> Fitted:
    """`source_threshold` uses the scale that training gave the scores; without it, the target's quantile is all.

    That is the paper's threshold for a model that scores as the paper does. For ours it's a floor, where the agent
    starts to take notice: on a tidy site, nearly all scores are 0 and so is their quantile.
    """
    normal, is_published = profile.normal, detector.published_threshold is not None
    notes = {"calibration_flows_kept": len(normal)}

    def scored(baseline: Baseline, seen: np.ndarray) -> Iterator[Scored]:
        scorer, size = Scorer(detector, baseline, profile.heads), _WINDOWS_AT_ONCE * detector.layout.steps
        return (scorer.score(seen[start : start + size]) for start in range(0, len(seen), size))

    def plain(seen: np.ndarray, baseline: Baseline = profile.baseline) -> tuple[np.ndarray, None]:
        return np.concatenate([part.scores for part in scored(baseline, seen)]), None

    def with_incidents(seen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        tracker = Tracker(profile.threshold(Policy.false_alerts_per_day))
        scores, ids = zip(*((part.scores, tracker.add(part)) for part in scored(profile.baseline, seen)), strict=True)
        incidents = [case.id for case in (*tracker.ended, *tracker.cases.values()) if case.is_incident]
        return np.concatenate(scores), np.isin(np.concatenate(ids), np.array(incidents, np.uint64))

    if is_published and source_threshold:
        return Fitted(plain, np.zeros(0), SUSPECT, notes)
    folds, held_out = folds_of(len(normal), window), np.zeros(len(normal), np.float32)
    for fold in range(FOLDS):
        held_out[folds == fold] = plain(normal.compress(folds == fold), Baseline(normal.compress(folds != fold)))[0]
    least = DOUBTFUL if source_threshold else 0.0
    return Fitted(plain if is_published else with_incidents, held_out, notes=notes, least_threshold=least)
