"""CDA-ADN, or a method in its place. Calibration, scores and incidents come from the agent's own code."""

import copy
import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from calibration.heads import Heads, Inputs, Outputs
from calibration.score import SUSPECT
from edge_agent.engine import Engine, Policy
from edge_agent.features.activity import Activity
from edge_agent.features.catalog import DEVIATIONS, FEATURES
from edge_agent.features.services import hashed
from edge_agent.features.windows import Layout
from edge_agent.files import PACKAGED_MODEL
from edge_agent.habits.baseline import Baseline
from edge_agent.incidents.alerts import Origin
from edge_agent.inference.backends import load_detector
from edge_agent.inference.scorer import Detector, Scorer
from edge_agent.inference.scoring import DeviationScoring, PublishedScoring
from edge_agent.offline import attack_free, calibrated
from edge_agent.site.site import Schedule, Site
from train.checkpoint import Checkpoint
from train.config import Config
from train.evaluation.judge import HELD_OUT, Fitted, folds_of, window_threshold
from train.evaluation.traffic import Split, Traffic
from train.studies.results import fingerprint

log = logging.getLogger(__name__)

_WINDOWS_AT_ONCE = 128  # of the model's, so that no batch ends inside one of the published scoring

Model = Checkpoint | Detector
StepScores = Callable[[np.ndarray], np.ndarray]  # (windows, steps, columns) to (windows, steps)
FlowScores = Callable[[Scorer, np.ndarray], np.ndarray]  # of OBSERVATIONs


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
    weights += detector.scoring.arrays.values()
    return f"{detector.graph_hash} {detector.scoring.threshold} {fingerprint(*detector.heads, *weights)}"


def stand_in(unexplained: StepScores) -> Detector:
    """In the model's place: reads all FEATURES, and rebuilds each flow's deviations less an `unexplained` share."""

    def model(inputs: Inputs, heads: Heads) -> Outputs:
        features, context = inputs["features"], inputs["context"]
        rebuilt = features * (1 - unexplained(np.concatenate([features, context], axis=2)))[..., None]
        return Outputs(rebuilt, rebuilt, np.zeros((*features.shape[:2], 1), np.float32))

    context, count = [name for name in FEATURES if name not in DEVIATIONS], len(FEATURES)
    layout = Layout([*DEVIATIONS], context, Config().steps, [0.0] * count, [1.0] * count)
    return Detector(model, layout, Heads.identity(1, len(DEVIATIONS)), DeviationScoring())


def without_model() -> Detector:
    """Rebuilds nothing, so that a flow's score is the length of its deviations."""
    return stand_in(lambda windows: np.ones(windows.shape[:2], np.float32))


@dataclass(frozen=True)
class Calibration:
    site: Site
    normal: np.ndarray  # the OBSERVATIONs that it was made from

    @property
    def heads(self) -> Heads:
        assert self.site.heads
        return self.site.heads


def calibration_for(model: Model, split: Split, vetted: bool, normal: np.ndarray | None = None) -> Calibration:
    """Unless the calibration flows are `vetted`, blatant attacks among them are left out."""
    detector, flows = detector_of(model), split.calibration
    site = calibrated(detector, [flows], -(-len(flows) // split.window), vetted)
    if isinstance(model, Checkpoint) and model.target:
        site.heads = model.target.heads
    if normal is None:
        normal = Activity().observe(flows) if vetted else attack_free(detector, [flows])
    return Calibration(site, normal)


def in_batches(score: FlowScores, scorer: Scorer, seen: np.ndarray) -> np.ndarray:
    size = _WINDOWS_AT_ONCE * scorer.detector.layout.steps
    return np.concatenate([score(scorer, seen[start : start + size]) for start in range(0, len(seen), size)])


_agents_scores: FlowScores = partial(in_batches, lambda scorer, seen: scorer.score(seen).scores)


def fitted_in_agent(
    detector: Detector, calibration: Calibration, window: int, scores_of: FlowScores = _agents_scores
) -> Fitted:
    """The agent's engine finds the incidents, and learns no more. `scores_of` ranks the flows.

    The ranking reads the tests against the same baseline as the held-out flows. Some features tell how much a baseline
    has seen, so with two baselines a method would take its threshold from other traffic than it meets.
    """
    normal = calibration.normal
    is_held = folds_of(len(normal), window) == HELD_OUT
    baseline = Baseline.of(normal.compress(~is_held))

    def ranked(seen: np.ndarray) -> np.ndarray:
        return scores_of(Scorer(detector, baseline, calibration.heads), seen)

    def judged(seen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        site, seen = copy.deepcopy(calibration.site), seen.copy()
        site.inventory.identify(seen)
        engine = Engine(detector, Policy(Origin("evaluation"), schedule=Schedule(is_frozen=True)), site)
        step = engine.step_observed(seen, float(seen["flow"]["emitted"][-1]))
        incidents = [int(event["incident"]["id"], 16) for event in step.events if "incident" in event]
        return ranked(seen), step.cases * np.isin(step.cases, np.array(incidents, np.uint64))

    return Fitted(
        judged, ranked(normal.compress(is_held)), detector.scoring.bar, {"calibration_flows_kept": len(normal)}
    )


def with_targets_threshold(detector: Detector, calibration: Calibration, window: int, quantile: float) -> Detector:
    """A model that scores as the paper does brings the source's threshold. Others take the target's anyway."""
    if detector.scoring.threshold is None:
        return detector
    level = window_threshold(fitted_in_agent(detector, calibration, window).normal_scores, window, quantile)
    return replace(detector, scoring=PublishedScoring(detector.scoring.threshold * level / SUSPECT))
