from dataclasses import replace

import numpy as np
import pytest

from edge_agent.engine import Engine
from edge_agent.features.catalog import COLUMNS, FEATURES
from edge_agent.habits.baseline import Baseline
from edge_agent.habits.ranges import Ranges
from edge_agent.habits.table import UNIT
from edge_agent.inference.bundle import Bundle
from edge_agent.inference.classifier import Classifier, classifier_inputs
from edge_agent.inference.scorer import Scorer
from edge_agent.inference.scoring import DeviationScoring
from edge_agent.inference.surprise import carried
from edge_agent.offline import analysed, calibrated
from tests.traffic import HOUR, POLICY, detector, flows, merged, observed, opened, plant, scan


def always(logit):
    """A classifier that says the same of every flow."""
    return Classifier(["tcp"], np.float32([[0], [1]]), [np.array([[0], [logit]], np.float32)])


def test_the_classifier_reads_a_flow_the_one_before_and_the_mean_of_all_before():
    windows = np.zeros((1, 4, len(FEATURES)), np.float32)  # the first step is padding
    windows[0, 1:, FEATURES.index("odd_duration")] = 1, 3, 7
    windows[0, 1:, [FEATURES.index("tcp"), FEATURES.index("baseline_span")]] = 1
    found = classifier_inputs(["odd_duration", "tcp"], windows, (np.zeros(3, int), np.arange(1, 4)))
    assert found.tolist() == [[1, 1, 0, 0], [3, 1, 1, 1], [7, 1, 3, 2]]


def test_a_step_keeps_the_surprise_of_the_last_as_far_as_it_deviates_alike():
    deviations = np.float32([[[2, 2], [2, 3], [2, 0], [0, 1], [0, 1]]])
    assert carried(np.float32([[10, 1, 1, 1, 7]]), deviations).tolist() == [[10, 10, 4, 1, 7]]


def test_the_graphs_habit_heads_give_the_baselines_deviations():
    model, seen = detector(), observed(plant(0, 600), scan(100), flows([50], "10.0.0.2", "10.0.0.11", dest_bytes=9000))
    rows = Baseline.of(observed(plant(0, HOUR))).features(seen).values
    windows = np.repeat(rows[:, None], model.layout.steps, axis=1)
    adapted, deviations = model.model(model.layout.inputs(windows), model.heads).adapted[:, 0, :18], rows[:, :18]
    assert adapted[deviations > 0] == pytest.approx(deviations[deviations > 0], abs=1e-3)
    assert adapted[deviations == 0].max() < 0.31 and adapted.min() < -0.1 and deviations.max() > 1


def test_the_shipped_heads_miss_what_is_much_only_for_this_habit():
    model, baseline = detector(), Baseline.of(observed(plant(0, HOUR)))
    larger = observed(flows(np.arange(0, 600, 60), "10.0.0.2", "10.0.0.11", dest_packets=300, dest_bytes=10**5))
    fitted, shipped = (Scorer(model, baseline, heads).score(larger).scores.max() for heads in (model.heads, None))
    assert fitted > 1 and shipped == 0


def test_a_service_that_training_never_saw_gets_the_last_of_the_shipped_heads():
    rows = np.zeros((4, len(COLUMNS)), np.float32)
    rows[range(4), [COLUMNS.index(name) for name in ("udp", "tcp", "tcp", "icmp")]] = 1
    rows[:, COLUMNS.index("packets_sent")] = 5, 1, 2, 9
    ranges = Ranges.over(rows[:3])
    assert (ranges.high[ranges.find(rows), 0] / UNIT).tolist() == [5, 2, 2, 5]


def test_the_classifier_goes_no_further_than_its_training_did():
    classifier = Classifier(["sources"], np.float32([[0], [3]]), [np.float32([[-1], [3]])])
    windows = np.full((2, 1, len(FEATURES)), np.float32([3, 12])[:, None, None])
    assert classifier(windows, (np.arange(2), np.zeros(2, int))).tolist() == [0.5, 0.5]


@pytest.mark.parametrize(
    "blinded", [{"classifier": always(-30)}, {"levels": np.float32([1e6, 2e6])}], ids=["network", "classifier"]
)
def test_either_part_catches_what_the_other_takes_for_normal(blinded):
    blind = replace(detector(), scoring=replace(detector().scoring, **blinded))
    bulk = flows([600], "10.0.0.2", "10.0.0.11", src_packets=9000, src_bytes=10**7)
    engine = Engine(blind, POLICY, calibrated(blind, [plant(0, 2 * HOUR)]))
    events = [event for step in analysed(engine, [merged(plant(0, HOUR), bulk)]) for event in step.events]
    assert [subject for _, subject in opened(events)] == ["10.0.0.2"]


def test_a_bundle_leaves_nothing_behind_of_the_one_that_it_replaces(tmp_path):
    shipped = Bundle.load()
    shipped.save(tmp_path)
    assert Bundle.load(tmp_path).files == shipped.files and shipped.scoring.classifier
    replace(shipped, scoring=DeviationScoring()).save(tmp_path)
    assert Bundle.load(tmp_path).scoring == DeviationScoring() and not (tmp_path / "scoring.npz").exists()
