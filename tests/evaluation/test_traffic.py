import numpy as np
import pytest

from edge_agent.errors import UserError
from tests.capture.samples import conn_log, conn_row
from tests.evaluation.labelled import ATTACKS, NORMAL, SMALL, traffic, write_scanned
from tests.scenarios import KINDS, Site
from train.evaluation.traffic import Protocol, read_traffic, split


def numbered_split(seed=0, **changes):
    """Each flow carries its row number."""
    whole = traffic()
    whole.tests[0].flows["src_mac"] = np.arange(NORMAL + ATTACKS)
    parts = split(whole, SMALL.model_copy(update=changes), seed)
    return set(parts.calibration["src_mac"].tolist()), set(parts.tests[0]["flow"]["src_mac"].tolist())


def test_calibration_validation_and_test_rows_are_apart_and_complete():
    (calibration, test), (_, validation) = numbered_split(), numbered_split(judge_on="validation")
    assert len(calibration) == 40 * 16 and NORMAL - 48 <= max(calibration) < NORMAL
    assert sorted([*calibration, *validation, *test]) == list(range(NORMAL + ATTACKS))
    other_calibration, other_test = numbered_split(seed=1)
    assert other_calibration != calibration and not other_test & validation


def test_validation_is_one_stretch_of_each_class():
    validation = numbered_split(take="first", judge_on="validation")[1]
    assert validation == {*range(40 * 16, 60 * 16), *range(NORMAL + 8 * 16, NORMAL + 12 * 16)}


def test_no_attack_is_lost_to_calibration_or_validation():
    whole = traffic()
    (test,) = whole.tests
    test.labels[::10] = "scan"
    test.labels[5::128] = [*"abcdefghijk"] + ["scan"] * 4
    assert set(split(whole, Protocol(window=64), 0).labels) == set(test.labels)


def test_the_first_windows_and_never_more_than_half():
    assert numbered_split(take="first")[0] == set(range(40 * 16))
    assert len(numbered_split(windows=1000)[0]) == NORMAL // 2


def test_cutting_windows_out_leaves_rates_as_they_were():
    parts = split(traffic(), SMALL, 0)
    assert np.allclose(np.diff(parts.calibration["emitted"]), 5)
    assert parts.seconds == pytest.approx(5 * len(parts.labels), abs=5)


def test_too_little_normal_traffic():
    with pytest.raises(UserError, match="calibration needs"):
        split(traffic(), Protocol(window=2000), 0)


def test_attacks_in_every_window_are_kept_out_of_calibration():
    whole = traffic()
    (test,) = whole.tests
    test.labels[::10] = "scan"
    test.flows["src_mac"] = test.labels != ""
    parts = split(whole, Protocol(), 0)
    assert len(parts.calibration) > 500 and not parts.calibration["src_mac"].any()
    assert set(parts.labels) == {"", "scan"}


def test_labels_within_a_test_count_and_unlabelled_flows_are_not_judged(tmp_path):
    (tmp_path / "normal.log").write_bytes(conn_log([conn_row()]))
    rows = [conn_row(n, label=label) for n, label in enumerate(["Benign", "Background", "Malicious"])]
    (tmp_path / "test-a.log").write_bytes(conn_log(rows))
    assert read_traffic(tmp_path).tests[0].labels.tolist() == ["", "ignore", "malicious"]


def test_blanking_addresses(tmp_path):
    path = write_scanned(tmp_path / "flows.csv")
    plain, blanked = read_traffic(path), read_traffic(path, blank_addresses=True)
    assert plain.tests[0].flows["src_lo"].all() and not blanked.tests[0].flows["src_lo"].any()
    assert read_traffic(path).fingerprint() == plain.fingerprint() != blanked.fingerprint()


def test_a_folder_of_captures(tmp_path):
    with pytest.raises(UserError, match="lacks a normal"):
        read_traffic(tmp_path)
    Site(next(iter(KINDS)), 0).write_folder(tmp_path, 0.5, ["slow-scan", "capture-gap"])
    whole = read_traffic(tmp_path)
    assert ["slow-scan" in test.labels for test in whole.tests] == [False, True]
    parts = split(whole, Protocol(), 0)
    assert len(parts.labels) == sum(len(test.flows) for test in whole.tests)
    assert parts.window_of[len(parts.tests[0]) - 1] != parts.window_of[len(parts.tests[0])]
