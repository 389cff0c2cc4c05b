import numpy as np
from sklearn.tree import DecisionTreeClassifier

from train.studies.selection import select_features


def test_a_repeated_feature_is_passed_over_and_a_weaker_one_kept():
    strong, weak, noise = np.random.default_rng(0).random((3, 1000)) < [[0.4], [0.15], [0.5]]
    matrix = np.c_[noise, weak, strong, strong, np.ones(1000)]
    arguments = matrix, ["noise", "weak", "strong", "copy", "constant"], strong | weak, DecisionTreeClassifier()
    selection = select_features(*arguments)
    assert selection.ranking == ["strong", "copy", "weak", "noise"]
    assert selection.selected == ["strong", "weak"] and selection.accuracy["weak"] == 1
    assert select_features(*arguments, patience=1).selected == ["strong"]
