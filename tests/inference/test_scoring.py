from dataclasses import replace

import numpy as np
import pytest

from edge_agent.engine import Engine
from edge_agent.features.catalog import FEATURES
from edge_agent.inference.bundle import Bundle
from edge_agent.inference.classifier import Classifier, classifier_inputs
from edge_agent.inference.scoring import DeviationScoring
from edge_agent.offline import analysed, calibrated
from tests.traffic import HOUR, POLICY, detector, flows, merged, opened, plant


def always(logit):
    """A classifier that says the same of every flow."""
    return Classifier(["tcp"], np.float32([[0], [1]]), [np.array([[0], [logit]], np.float32)])


def test_the_classifier_reads_a_flow_the_one_before_and_the_mean_of_all_before():
    windows = np.zeros((1, 4, len(FEATURES)), np.float32)  # the first step is padding
    windows[0, 1:, FEATURES.index("odd_duration")] = 1, 3, 7
    windows[0, 1:, [FEATURES.index("tcp"), FEATURES.index("baseline_span")]] = 1
    found = classifier_inputs(["odd_duration", "tcp"], windows, (np.zeros(3, int), np.arange(1, 4)))
    assert found.tolist() == [[1, 1, 0, 0], [3, 1, 1, 1], [7, 1, 3, 2]]


@pytest.mark.parametrize(
    ("classifier", "rebuilt", "score"),
    [(None, 0, 4), (always(30), 0, 4), (always(30), 4, 3), (always(-30), 0, 1), (always(-30), 4, 0)],
)
def test_either_part_can_make_a_flow_suspect(classifier, rebuilt, score):
    windows, given, place = np.ones((1, 1, len(FEATURES)), np.float32), np.full((1, 1, 1), 4.0), ([0], np.array([0]))
    found = DeviationScoring(classifier).scores(windows, given, np.full_like(given, rebuilt), place)[1]
    assert found == pytest.approx([score], abs=1e-3)


def test_the_classifier_goes_no_further_than_its_training_did():
    classifier = Classifier(["sources"], np.float32([[0], [3]]), [np.float32([[-1], [3]])])
    windows = np.full((2, 1, len(FEATURES)), np.float32([3, 12])[:, None, None])
    assert classifier(windows, (np.arange(2), np.zeros(2, int))).tolist() == [0.5, 0.5]


def test_the_network_catches_what_the_classifier_takes_for_normal():
    blind = replace(detector(), scoring=DeviationScoring(always(-30)))
    bulk = flows(np.arange(600, 900, 5), "10.0.0.2", "10.0.0.11", src_packets=900, src_bytes=10**6)
    engine = Engine(blind, POLICY, calibrated(blind, [plant(0, 2 * HOUR)]))
    events = [event for step in analysed(engine, [merged(plant(0, HOUR), bulk)]) for event in step.events]
    assert opened(events) == [("unusual_volume", "10.0.0.2")]


def test_a_bundle_without_a_classifier_leaves_none_behind(tmp_path):
    shipped = Bundle.load()
    shipped.save(tmp_path)
    assert Bundle.load(tmp_path).files == shipped.files and shipped.scoring.classifier
    replace(shipped, scoring=DeviationScoring()).save(tmp_path)
    assert Bundle.load(tmp_path).scoring.classifier is None and not (tmp_path / "classifier.npz").exists()
