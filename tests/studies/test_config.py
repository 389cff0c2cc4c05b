from pathlib import Path

import pytest

from edge_agent.errors import UserError
from train.studies.config import load_study
from train.studies.outliers import OutlierStudy
from train.studies.supervised import SupervisedStudy

KINDS = {"outliers": OutlierStudy, "supervised": SupervisedStudy}
CONFIGS = Path(__file__).parents[2] / "configs"


def test_shipped_configs_load():
    assert isinstance(load_study(CONFIGS / "compare-satellite.toml", KINDS), OutlierStudy)
    assert isinstance(load_study(CONFIGS / "compare-supervised.toml", KINDS), SupervisedStudy)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [("passes", "pases", "pases"), ('"outliers"', '"outlier"', "one of outliers"), ("]\n", "\n", "can't read")],
)
def test_mistakes_are_named(tmp_path, old, new, message):
    (tmp_path / "study.toml").write_text((CONFIGS / "compare-satellite.toml").read_text().replace(old, new))
    with pytest.raises(UserError, match=message):
        load_study(tmp_path / "study.toml", KINDS)
