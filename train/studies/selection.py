"""Feature selection: rank with SelectKBest, then add features in that order while validation accuracy rises."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_selection import SelectKBest
from sklearn.model_selection import train_test_split

from edge_agent.errors import UserError

FEWEST_PER_CLASS = 10


@dataclass(frozen=True)
class Selection:
    ranking: list[str]  # best first, without the features that never vary
    selected: list[str]
    accuracy: dict[str, float]  # on the validation rows, when each feature was tried beside those kept before it


def require_both_classes(labels: np.ndarray, what: str) -> None:
    counts = np.unique(labels, return_counts=True)[1]
    if len(counts) < 2 or counts.min() < FEWEST_PER_CLASS:
        raise UserError(f"{what} needs at least {FEWEST_PER_CLASS} normal rows and as many attacks; give it more data")


def select_features(
    matrix: np.ndarray,
    names: Sequence[str],
    labels: np.ndarray,
    classifier: Any = None,
    *,
    seed: int = 0,
    patience: int = 5,
    validation_share: float = 0.25,
) -> Selection:
    """Pass no test rows: the validation rows are split off here.

    A feature that doesn't help is passed over, and `patience` of those in a row end the search. The published rule is
    a patience of 1, which stops at the first feature that repeats another. The default classifier is a random forest.
    """
    require_both_classes(labels, "feature selection")
    if classifier is None:
        classifier = RandomForestClassifier(50, random_state=seed)
    train, validation = train_test_split(
        np.arange(len(labels)), test_size=validation_share, stratify=labels, random_state=seed
    )
    varying = np.flatnonzero(np.ptp(matrix[train], axis=0) > 0)
    if not len(varying):
        raise UserError("no feature varies, so none can be selected; check the data")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # a feature that is constant within each class divides by zero, and ranks first
        scores = SelectKBest(k="all").fit(matrix[np.ix_(train, varying)].astype(float), labels[train]).scores_
    ranking = varying[np.argsort(-np.abs(scores), kind="stable")].tolist()

    kept: list[int] = []
    accuracy: dict[str, float] = {}
    best, failures = -1.0, 0
    for feature in ranking:
        columns = matrix[:, [*kept, feature]]
        tried = float(classifier.fit(columns[train], labels[train]).score(columns[validation], labels[validation]))
        accuracy[names[feature]] = tried
        if tried > best:
            kept, best, failures = [*kept, feature], tried, 0
        elif (failures := failures + 1) >= patience:
            break
    return Selection([names[feature] for feature in ranking], [names[feature] for feature in kept], accuracy)
