import numpy as np
import pytest

from calibration.heads import SHRINKAGE, Heads, Outputs, fit_heads
from calibration.score import flow_scores, window_errors
from calibration.threshold import threshold_for
from edge_agent.inference.scoring import DeviationScoring, PublishedScoring


def test_the_score_is_the_unexplained_length_times_its_share_of_the_energy():
    errors, scores = flow_scores(np.array([[3.0, 4.0]] * 3), np.array([[0, 0], [1.5, 2], [9, -9]]))
    assert errors.tolist() == [[3, 4], [1.5, 2], [0, 4]]
    assert scores == pytest.approx([5, 2.5 / 4, 4 * 16 / 25], rel=1e-3)


def test_no_deviation_scores_zero_whatever_the_network_says():
    assert flow_scores(np.zeros((2, 3)), np.array([[-5.0] * 3, [5.0] * 3]))[1].tolist() == [0, 0]


def test_the_published_score_is_the_mean_squared_error():
    assert window_errors(np.zeros((1, 2, 2)), np.array([[[1.0, 1], [1, 3]]])).tolist() == [3]


def halving_model(inputs, heads):
    decoded, latents = inputs["features"] / 2 - 0.2, inputs["context"]
    scale, shift = np.split((latents.mean(axis=1) @ heads.output_weight + heads.output_bias)[:, None], 2, axis=2)
    return Outputs(decoded * (1 + scale) + shift, decoded, latents)


@pytest.mark.parametrize(("windows", "least", "most"), [(5000, 0, 0.01), (1, 0.3, 1)])
def test_heads_undo_a_sites_bias_as_far_as_the_evidence_goes(windows, least, most):
    rng = np.random.default_rng(0)
    features, context = rng.uniform(0, 2, (windows, 8, 3)), rng.normal(size=(windows, 8, 2))
    inputs, trained = {"features": features, "context": context}, Heads.identity(2, 3)
    heads = fit_heads(halving_model, trained, inputs, PublishedScoring(1.0).head_errors)
    before, after = (np.abs(halving_model(inputs, h).reconstruction - features).mean() for h in (trained, heads))
    assert least <= after / before < most
    assert not trained.output_bias.any()


def test_heads_learn_to_explain_a_deviation_that_the_site_has_and_leave_the_others():
    rng = np.random.default_rng(0)
    features, context = np.zeros((100, 8, 3)), rng.normal(size=(100, 8, 2))
    features[:, -1, 0] = 1
    inputs = {"features": features, "context": context}
    heads = fit_heads(halving_model, Heads.identity(2, 3), inputs, DeviationScoring().head_errors)
    rebuilt = halving_model({"features": np.ones((1, 8, 3)), "context": context[:1]}, heads).reconstruction[0, -1]
    learned = 100 / (100 + SHRINKAGE)  # a hundred flows, against the pull of the trained head
    assert rebuilt == pytest.approx([0.3 + 0.7 * learned, 0.3, 0.3], abs=0.05)


def test_without_evidence_the_threshold_follows_the_assumed_tail():
    assert [threshold_for(np.zeros(0), 0, rate) for rate in (1, 2**-2.5)] == pytest.approx([1, 4])
    assert [threshold_for(np.zeros(0), 30, rate) for rate in (1, 2**-2.5)] == pytest.approx([1, 2])


@pytest.mark.parametrize("rate", [0.2, 1, 3])
def test_the_threshold_gives_about_the_wanted_rate_on_new_days(rate):
    rng = np.random.default_rng(1)
    month, years = (0.5 * (1 + rng.pareto(3, 30 * days)) for days in (30, 1000))
    assert min(rate, 1) / 3 < (years > threshold_for(month, 30, rate)).sum() / 1000 < rate * 2
