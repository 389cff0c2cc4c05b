import numpy as np
import pytest

from tests.evaluation.labelled import SMALL, traffic
from train.evaluation.judge import Fitted, judge
from train.evaluation.ours import calibration_for, fitted_in_agent, load_model
from train.evaluation.rivals import Rival, fitted_rival
from train.evaluation.traffic import Split, split
from train.studies.metrics import measure


def judged(labels):
    scores = np.array([0, 0, 0, 9, 0, 1, 9, 2], float)
    parts = Split(np.zeros(4), [scores], np.array(labels), np.arange(8) // 2, 2, ["test"], 3600)
    return judge(Fitted(lambda own: (own, (own > 4).astype(np.uint64)), np.array([0, 0, 0, 4.0])), parts, 1.0)


def test_windows_and_flows_without_point_adjustment():
    outcomes = judged(["", "", "dos", "dos", "", "scan", "ignore", ""])
    window, flow = outcomes["window"], outcomes["flow"]
    assert window.classes.tolist() == ["", "dos", "scan", ""]
    assert window.scores.tolist() == [0, 4.5, 0.5, 2] and window.notes["threshold"] == 2
    assert window.flagged.tolist() == [False, True, False, False]
    assert flow.attack.sum() == 3 and flow.flagged.tolist() == [False] * 3 + [True] + [False] * 3


def test_labels_change_no_verdict():
    first, second = judged([""] * 7 + ["dos"]), judged(["dos"] * 7 + [""])
    assert all((first[unit].flagged == second[unit].flagged).all() for unit in first)


@pytest.mark.parametrize("kind", ["autoencoder", "vae", "anomaly-transformer", "graph-deviation-network", "neighbours"])
def test_each_rival_finds_a_scan_and_repeats_itself(kind):
    parts = split(traffic(), SMALL, 0)
    first, again = (judge(fitted_rival(Rival(kind=kind, epochs=3), [], parts, 0, 0.95), parts, 0.95) for _ in range(2))
    figures = measure(first["window"])
    assert figures["auc_roc"] > 0.95 and figures["sensitivity"] > 0.9 and figures["specificity"] > 0.3
    assert np.allclose(first["flow"].scores, again["flow"].scores)
    assert first["flow"].notes["caught"] == ["scan"]
    assert measure(first["flow"])["specificity"] > 0.98  # by incident, where a percentile would flag 1 in 20


def test_ours_gets_no_floor_under_its_threshold():
    parts, detector = split(traffic(), SMALL, 0), load_model(None)
    fitted = fitted_in_agent(detector, calibration_for(detector, parts, vetted=False), parts.window)
    assert judge(fitted, parts, 0.5)["window"].notes["threshold"] < 0.01


def test_the_shipped_model_flags_flows_by_incident():
    parts, detector = split(traffic(), SMALL, 0), load_model(None)
    fitted = fitted_in_agent(detector, calibration_for(detector, parts, vetted=False), parts.window)
    figures = measure(judge(fitted, parts, 0.5)["flow"])  # a median would flag many normal flows
    assert figures["specificity"] > 0.99 and figures["sensitivity"] > 0.9
