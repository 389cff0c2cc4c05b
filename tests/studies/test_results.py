import json

import numpy as np
import pytest

from train.studies.metrics import Outcome
from train.studies.results import Cell, run_cells, write_report

CLASSES = np.array(["normal", "normal", "<b>|scan"])
OUTCOME = Outcome(CLASSES != "normal", np.arange(3.0), np.array([False, True, True]), CLASSES, {"rows": 3})


def test_a_run_resumes_and_repeats_only_what_changed(tmp_path, monkeypatch):
    computed = []

    def cells(settings, interrupt=None):
        def compute(seed):
            if seed == interrupt:
                raise KeyboardInterrupt
            computed.append(seed)
            return OUTCOME

        return [Cell("plant", "forest", seed, settings, lambda seed=seed: compute(seed)) for seed in (0, 1)]

    with pytest.raises(KeyboardInterrupt):
        run_cells(cells({"depth": 1}, interrupt=1), tmp_path)
    (first,) = (tmp_path / "cells").iterdir()
    restored = run_cells(cells({"depth": 1}), tmp_path)["plant", "forest"][0]
    assert computed == [0, 1]
    assert (restored.classes.tolist(), restored.notes) == (CLASSES.tolist(), {"rows": 3})
    first.write_bytes(first.read_bytes()[:50])
    run_cells(cells({"depth": 1}), tmp_path)
    assert computed == [0, 1, 0]
    run_cells(cells({"depth": 2}), tmp_path)
    assert computed == [0, 1, 0, 0, 1]
    monkeypatch.setattr("train.studies.results.code_key", lambda: "another release")
    run_cells(cells({"depth": 2}), tmp_path)
    assert computed == [0, 1, 0, 0, 1, 0, 1]


def test_report_keeps_names_as_text(tmp_path):
    markdown = write_report({("../plant", r"$\bad$"): {0: OUTCOME, 1: OUTCOME}}, tmp_path)
    assert "0.667 ± 0.000" in markdown and r"\<b\>\|scan" in markdown
    (result,) = json.loads((tmp_path / "results.json").read_text())["results"]
    assert result["metrics"]["specificity"]["mean"] == 0.5 and len(result["runs"]) == 2
    plots = {path.name for path in (tmp_path / "plots" / "plant").iterdir()}
    assert plots == {"roc.png", "precision-recall.png", "scores.png", "confusion.png"}
