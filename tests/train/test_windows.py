import numpy as np
import pytest

from edge_agent.errors import UserError
from tests.tables.samples import IOT23
from tests.train.small import TINY, polling, write_table
from train.corpus.build import build_windows, strided
from train.inputs import by_folder, read_inputs


def test_folders_are_networks_and_labelled_attacks_are_left_out(tmp_path):
    write_table(tmp_path / "a" / "one.csv", polling(count=30), attacks=10)
    write_table(tmp_path / "a" / "two.csv", polling(count=5))
    (tmp_path / "conn.log").write_text(IOT23)
    (tmp_path / "README.md").write_text("notes")
    assert [list(map(len, network)) for network in by_folder(read_inputs([tmp_path]))] == [[20, 5], [1]]


@pytest.mark.parametrize(("name", "cause"), [("missing", "doesn't exist"), (".", "has no files")])
def test_nothing_to_read_is_refused(tmp_path, name, cause):
    with pytest.raises(UserError, match=cause):
        read_inputs([tmp_path / name])


def test_windows_stay_in_their_stream_and_cover_every_flow():
    streams = np.array([7, 7, 9, 7, 7, 7, 9, 7, 7])
    windows = strided(np.arange(1.0, 10)[:, None], streams, TINY.changed({"steps": 4, "stride": 2}))
    assert (windows.values[..., 0] * windows.weights).tolist() == [
        [0, 1, 2, 4],
        [2, 4, 5, 6],
        [5, 6, 8, 9],
        [0, 0, 3, 7],
    ]


def test_validation_has_sites_of_its_own():
    training, validation = build_windows([polling()], TINY)
    assert training.injected.any() and validation.injected.any()
    assert not {window.tobytes() for window in training.values} & {window.tobytes() for window in validation.values}
