"""CDA-ADN under evaluation. Calibration, scores and incidents come from the agent's own code."""

import copy
import logging
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from calibration.heads import Heads, Outputs
from calibration.score import SUSPECT
from edge_agent.engine import Engine, Policy
from edge_agent.features.activity import Activity
from edge_agent.features.services import hashed
from edge_agent.files import PACKAGED_MODEL
from edge_agent.habits.baseline import Baseline
from edge_agent.incidents.alerts import Origin
from edge_agent.inference.backends import load_detector
from edge_agent.inference.scorer import Detector, Scorer
from edge_agent.offline import attack_free, calibrated
from edge_agent.site.site import Schedule, Site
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


@dataclass(frozen=True)
class Calibration:
    site: Site
    normal: np.ndarray  # the OBSERVATIONs that it was made from

    @property
    def heads(self) -> Heads:
        assert self.site.heads
        return self.site.heads


def calibration_for(model: Model, split: Split, vetted: bool) -> Calibration:
    """Unless the calibration flows are `vetted`, blatant attacks among them are left out."""
    detector, flows = detector_of(model), split.calibration
    site = calibrated(detector, [flows], -(-len(flows) // split.window), vetted)
    if isinstance(model, Checkpoint) and model.target:
        site.heads = model.target.heads
    return Calibration(site, Activity().observe(flows) if vetted else attack_free(detector, [flows]))


def fitted_cda_adn(detector: Detector, calibration: Calibration, window: int, source_threshold: bool = True) -> Fitted:
    """`source_threshold` is the paper's, for a model that scores as the paper does. Others take the target's."""
    normal, is_published = calibration.normal, detector.published_threshold is not None
    notes = {"calibration_flows_kept": len(normal)}

    def plain(seen: np.ndarray, baseline: Baseline) -> np.ndarray:
        scorer, size = Scorer(detector, baseline, calibration.heads), _WINDOWS_AT_ONCE * detector.layout.steps
        return np.concatenate([scorer.score(seen[start : start + size]).scores for start in range(0, len(seen), size)])

    def judged(seen: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        site, seen = copy.deepcopy(calibration.site), seen.copy()
        site.inventory.identify(seen)
        scores = plain(seen, Baseline(site.habits.all, site.age))
        if is_published:
            return scores, None
        engine = Engine(detector, Policy(Origin("evaluation"), schedule=Schedule(is_frozen=True)), site)
        step = engine.step(seen, float(seen["flow"]["emitted"][-1]))
        incidents = [int(event["incident"]["id"], 16) for event in step.events if "incident" in event]
        return scores, np.isin(step.cases, np.array(incidents, np.uint64))

    if is_published and source_threshold:
        return Fitted(judged, np.zeros(0), SUSPECT, notes)
    folds, held_out = folds_of(len(normal), window), np.zeros(len(normal), np.float32)
    for fold in range(FOLDS):
        held_out[folds == fold] = plain(normal.compress(folds == fold), Baseline.of(normal.compress(folds != fold)))
    return Fitted(judged, held_out, notes=notes)
