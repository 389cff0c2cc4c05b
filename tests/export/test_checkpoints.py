from dataclasses import replace

import numpy as np
import pytest

from calibration.heads import Heads
from edge_agent.errors import UserError
from edge_agent.features.activity import Activity
from edge_agent.habits.baseline import Baseline
from edge_agent.inference.backends import detector_for
from edge_agent.inference.scorer import Scorer
from edge_agent.offline import calibrated
from export import graph
from export.checkpoints import bundle_of, profile_of
from tests.train.small import PUBLISHED, TINY, polling, trained
from train.adapt import adapt
from train.checkpoint import Checkpoint

SEEN = Activity().observe(polling())
LARGER = Activity().observe(polling(seed=1, size=900))


def test_swapping_heads_changes_scores_as_in_pytorch():
    checkpoint, random = trained(), np.random.default_rng(0)
    checkpoint = replace(checkpoint, scoring=replace(checkpoint.scoring, levels=np.float32([0, 100])))  # no clipping
    loaded = detector_for(bundle_of(checkpoint), "cpu")
    other = Heads(*(random.normal(0, 0.3, part.shape).astype(np.float32) for part in loaded.heads))
    found, expected = (
        [Scorer(detector, Baseline.of(SEEN), heads).score(LARGER).scores for heads in (loaded.heads, other)]
        for detector in (loaded, checkpoint.detector())
    )
    np.testing.assert_allclose(found, expected, atol=1e-5)
    assert np.abs(found[0] - found[1]).mean() > 1e-3


@pytest.mark.parametrize("config", [TINY, TINY.changed({"scoring": "deviations"}), PUBLISHED])
def test_a_bundle_gives_its_network_back(config):
    bundle = bundle_of(trained(config))
    again = Checkpoint.of_bundle(bundle)
    assert bundle_of(again).graph == bundle.graph
    assert again.config.roles() == config.roles() and again.scoring is bundle.scoring


def test_the_published_recipe_needs_its_source():
    with pytest.raises(UserError, match="as --source"):
        adapt(trained(PUBLISHED), [], [polling()])


def test_adapting_leaves_the_graph_as_it_was():
    assert bundle_of(adapt(trained(), [polling()], [polling(seed=1)])).graph == bundle_of(trained()).graph


@pytest.mark.parametrize(
    ("config", "rebuilt"),
    [
        (TINY.changed({"features": ["new_peer"]}), ["new_peer"]),
        (TINY.changed({"features": ["tcp", "bytes_sent"], "variational": False}), ["bytes_sent", "tcp"]),
        (TINY.changed({"features": ["tcp", "bytes_sent"], "scoring": "deviations"}), ["odd_bytes_sent"]),
        (PUBLISHED.changed({"features": ["bytes_sent", "tcp"]}), ["bytes_sent"]),
    ],
)
def test_a_model_of_few_features_calibrates_and_scores(config, rebuilt):
    detector = detector_for(bundle_of(trained(config)), "cpu")
    profile = calibrated(detector, [SEEN["flow"]])
    assert detector.layout.features == rebuilt
    assert np.isfinite(
        Scorer(detector, Baseline(profile.habits.all, profile.age), profile.heads).score(LARGER).scores
    ).all()


@pytest.mark.parametrize(
    ("part", "right", "wrong"),
    [
        ("_GRAPH", "Mul (x, input_scale)", "Mul (x, one)"),
        ("_GRAPH", "Softmax <axis = 0>", "Softmax <axis = 1>"),
        ("_HABIT_HEAD", "(features, habit_scale)", "(features, one)"),
    ],
)
def test_a_graph_that_differs_from_pytorch_fails_the_export(monkeypatch, part, right, wrong):
    monkeypatch.setattr(graph, part, getattr(graph, part).replace(right, wrong))
    with pytest.raises(UserError, match="differ by"):
        bundle_of(trained())


def test_a_profile_needs_a_target():
    with pytest.raises(UserError, match="no target site"):
        profile_of(trained(), bundle_of(trained()))
