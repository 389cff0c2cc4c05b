import json

import numpy as np
import pandas as pd
import pytest

from edge_agent.errors import UserError
from train.studies.datasets import read_numeric
from train.studies.outliers import OutlierStudy, run, split

METHODS = {
    "vae": {"kind": "fc-vae", "hidden": [16], "latent": 2, "epochs": 20, "learning_rate": 0.01, "kl_weight": 0.1,
            "input_noise": 0.2, "passes": 2},
    "neighbours": {"kind": "neighbours", "components": 1},
}  # fmt: skip
STUDY = OutlierStudy(seeds=[0], datasets={"pumps": {"path": "pumps.csv", "drop": ["day"]}}, methods=METHODS)


def readings():
    """Four sensors that move together. In a fault, each one is in its usual range but they disagree."""
    random = np.random.default_rng(0)
    fault = np.arange(400) >= 320
    level = random.choice([-1, 1], (400, 1)) + random.normal(0, 0.05, (400, 4))
    level[fault, :2] *= -1
    return pd.DataFrame(level, columns=list("abcd")).assign(day="Monday", label=fault.astype(int))


def test_detectors_find_faults_at_a_threshold_that_ignores_them(tmp_path):
    def results(frame):
        frame.to_csv(tmp_path / "pumps.csv", index=False)
        run(STUDY, tmp_path / "out", tmp_path)
        return json.loads((tmp_path / "out" / "results.json").read_text())["results"]

    frame = readings()
    found = results(frame)
    frame.loc[320:, list("abcd")] = frame.loc[:79, list("abcd")].to_numpy()  # now nothing tells a fault apart
    for clear, hidden in zip(found, results(frame), strict=True):
        assert clear["metrics"]["auc_roc"]["mean"] > 0.95 > 0.7 > hidden["metrics"]["auc_roc"]["mean"]
        assert clear["runs"][0]["notes"]["threshold"] == pytest.approx(hidden["runs"][0]["notes"]["threshold"])


def test_validation_rows_are_never_trained_or_tested_on():
    outlier = np.arange(1000) % 5 == 0
    first, second = split(outlier, STUDY, 0), split(outlier, STUDY, 1)
    assert sorted(np.concatenate(first)) == list(range(1000))
    assert len(first[0]) == 640 and not outlier[first[0]].any()
    assert set(first[1]) == set(second[1]) and set(first[0]) != set(second[0])
    assert outlier[first[2]].mean() == pytest.approx(200 / 360)


def test_numeric_tables_in_every_container(tmp_path, caplog):
    frame = readings()
    frame.loc[3, "b"] = np.nan
    frame.to_csv(tmp_path / "t.csv", sep=";", decimal=",")
    frame.to_parquet(tmp_path / "t.parquet")
    np.savez(tmp_path / "t.npz", X=frame[list("abcd")], y=frame["label"])
    for name in ("t.csv", "t.parquet", "t.npz"):
        matrix, outlier = read_numeric(tmp_path / name, drop=["day"])
        np.testing.assert_allclose(matrix, frame.dropna()[list("abcd")])
        assert outlier.sum() == 80
    assert caplog.text.count("left out 1 of 400 rows") == 3
    with pytest.raises(UserError, match="'day' is not numeric"):
        read_numeric(tmp_path / "t.csv")
    with pytest.raises(UserError, match="no column 'state'"):
        read_numeric(tmp_path / "t.csv", label="state")
