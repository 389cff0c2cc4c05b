import numpy as np
import pytest

from train.studies.metrics import Outcome, measure, recall_per_class, summarise

SCORES = np.array([0.1, 0.2, 0.3, 0.7, 0.4, 0.8, 0.9])
CLASSES = np.array(["normal"] * 4 + ["scan", "scan", "flood"])
OUTCOME = Outcome(CLASSES != "normal", SCORES, SCORES > 0.25, CLASSES)


def test_figures_worked_out_from_their_definitions():
    # 3 caught, 0 missed, 2 false alarms, 2 passed; 11 of the 12 pairs are in order.
    assert measure(OUTCOME) == pytest.approx(
        {"accuracy": 5 / 7, "mcc": 6 / 120**0.5, "sensitivity": 1, "specificity": 1 / 2, "precision": 3 / 5,
         "f1": 3 / 4, "auc_roc": 11 / 12, "auc_pr": (1 + 1 + 3 / 4) / 3}
    )  # fmt: skip


def test_recall_per_class():
    assert recall_per_class(Outcome(OUTCOME.attack, SCORES, SCORES > 0.5, CLASSES)) == {"flood": 1, "scan": 0.5}


def test_figures_that_need_attacks_are_left_out_without_them():
    assert set(summarise([measure(Outcome(np.zeros(7, bool), SCORES, SCORES > 0.5))])) == {"accuracy", "specificity"}


def test_mean_and_sample_deviation():
    assert summarise([{"f1": 1}, {"f1": 2}, {"f1": 3}]) == {"f1": {"mean": 2, "deviation": 1}}
