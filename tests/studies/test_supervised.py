import json

import numpy as np
import pandas as pd
import pytest

from edge_agent.errors import UserError
from tests.shared_data import DATA, needs_data
from tests.tables.samples import IOT23
from train.studies.datasets import read_dataset
from train.studies.supervised import SupervisedStudy, run


def test_six_classifiers_and_selection_learn_a_generated_table(tmp_path):
    random = np.random.default_rng(0)
    attack = np.arange(400) >= 200
    pd.DataFrame(
        {"id": np.arange(400), "dur": random.random(400), "proto": random.choice(["tcp", "udp"], 400),
         "sbytes": random.integers(60, 100, 400) * np.where(attack, 50, 1),
         "attack_cat": np.where(attack, "Exploits", "Normal"), "label": attack.astype(int)}
    ).to_csv(tmp_path / "unsw.csv", index=False)  # fmt: skip
    table = {"kind": "unsw-nb15", "files": "*.csv", "select_for": ["neighbours"], "published": {"svm": [55.83, 4.62]}}
    markdown = run(SupervisedStudy(seeds=[0], datasets={"generated": table}), tmp_path / "out", tmp_path)
    results = json.loads((tmp_path / "out" / "results.json").read_text())["results"]
    assert len(results) == 7 and all(result["metrics"]["mcc"]["mean"] > 0.9 for result in results)
    assert results[-1]["runs"][0]["notes"]["selected"] == ["sbytes"]
    assert "id" not in results[-1]["runs"][0]["notes"]["ranking"]
    assert "55.83 / 4.62" in markdown


def test_leaking_columns_go_before_duplicates_are_counted(tmp_path):
    (tmp_path / "ds2os.csv").write_text(
        "sourceID,operation,value,timestamp,normality\n"
        "lamp1,read,none,1,normal\nlamp2,read,none,2,normal\nlamp2,write,on,3,anomalous(scan)\n"
    )
    dataset = read_dataset("ds2os", [tmp_path / "ds2os.csv"])
    assert list(dataset.features) == ["operation", "value"] and dataset.attack.tolist() == [False, True]
    assert read_dataset("ds2os", [tmp_path / "ds2os.csv"], keep_leaks=True).features.shape == (3, 4)


def test_iot23_and_nsl_kdd(tmp_path):
    (tmp_path / "conn.log").write_text(IOT23)
    iot23 = read_dataset("iot-23", [tmp_path / "conn.log"])
    assert iot23.features["duration"].tolist() == [1.5, 0] and "start" not in iot23.features
    (tmp_path / "kdd.txt").write_text("".join(f"0,tcp,http,SF{',0' * 37},{name},21\n" for name in ("normal", "smurf")))
    kdd = read_dataset("nsl-kdd", [tmp_path / "kdd.txt"])
    assert kdd.features.shape == (2, 41) and kdd.attack.tolist() == [False, True]


@needs_data
def test_the_ds2os_excerpt_is_read_but_cannot_be_learnt_from(tmp_path):
    dataset = read_dataset("ds2os", list((DATA / "tables" / "ds2os").iterdir()))
    assert dataset.rows_read == 929 and not dataset.attack.any()
    with pytest.raises(UserError, match="as many attacks"):
        run(SupervisedStudy(datasets={"DS2OS": {"kind": "ds2os", "files": "ds2os/*"}}), tmp_path, DATA / "tables")
