from pathlib import Path

import pytest

from edge_agent.errors import UserError
from edge_agent.features.catalog import MEASURE_NAMES
from train.config import Config, load_config

CONFIGS = Path(__file__).parents[2] / "configs"


def test_the_example_lists_the_defaults():
    assert load_config(CONFIGS / "train.toml").model_dump() == Config().model_dump()


def test_the_paper_rebuilds_the_measures():
    config = load_config(CONFIGS / "paper.toml")
    assert (config.steps, config.stride) == (128, 64)
    assert set(config.roles()[0]) == set(MEASURE_NAMES) - {"visits", "new_sources"}


def test_changes_keep_the_rest_of_a_section():
    config = Config().changed({"fit": {"batch": 7}, "seed": 3}).changed({"fit.epochs": 2, "seed": None})
    assert (config.fit.batch, config.fit.epochs, config.seed) == (7, 2, 3)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[fit]\nepoch = 3", "fit.epoch"),
        ("steps = 0", "steps"),
        ("[fit]\nlearning_rate = inf", "learning_rate"),
        ("features = ['bytes']", "unknown features"),
        ("features = ['tcp']", "no deviation"),
        ("steps =", "can't read"),
    ],
)
def test_a_wrong_file_names_the_cause(tmp_path, text, cause):
    (tmp_path / "train.toml").write_text(text)
    with pytest.raises(UserError, match=cause):
        load_config(tmp_path / "train.toml")
