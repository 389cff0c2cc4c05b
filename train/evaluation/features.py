"""Feature selection on labelled flows, for a smaller model."""

import json
import logging
from collections.abc import Sequence

import numpy as np

from edge_agent.features.activity import Activity
from edge_agent.features.catalog import DEVIATIONS, FEATURES
from edge_agent.flows.record import joined
from edge_agent.habits.baseline import Baseline
from train.evaluation.traffic import Split
from train.evaluation.truth import IGNORE
from train.studies.selection import Selection, select_features

log = logging.getLogger(__name__)

_MOST_PER_CLASS = 2000  # so that a flood doesn't drown the quiet attacks
_NORMAL_SHARE = 5  # classes' worth


def select_flow_features(splits: Sequence[Split], seed: int, patience: int) -> Selection:
    """Selects among the deviations, as those are what a model scores. Each split is read against its own baseline."""
    values = [
        Baseline.of(Activity().observe(split.calibration)).features(joined(split.tests)).values[:, : len(DEVIATIONS)]
        for split in splits
    ]
    labels, random = np.concatenate([split.labels for split in splits]), np.random.default_rng(seed)
    rows = np.concatenate(
        [
            random.permutation(np.flatnonzero(labels == name))[: _MOST_PER_CLASS * (1 if name else _NORMAL_SHARE)]
            for name in np.unique(labels[labels != IGNORE])
        ]
    )
    log.info("selecting on %d normal flows and %d attacks", (labels[rows] == "").sum(), (labels[rows] != "").sum())
    return select_features(np.concatenate(values)[rows], DEVIATIONS, labels[rows] != "", seed=seed, patience=patience)


def as_config(selection: Selection, with_context: bool) -> str:
    """TOML for `edge-train fit --config`."""
    lines = ["# Validation accuracy as each feature was tried, best ranked first. + marks those kept."]
    lines += [
        f"# {'+' if name in selection.selected else ' '} {name:24} {accuracy:.4f}"
        for name, accuracy in selection.accuracy.items()
    ]
    context = [name for name in FEATURES if name not in DEVIATIONS and with_context]
    return "\n".join([*lines, f"features = {json.dumps(selection.selected + context, indent=4)}", ""])
