import numpy as np
import pytest

from edge_agent.errors import UserError
from edge_agent.flows.record import FLOW, TCP, UDP, pack_addresses
from train.evaluation.truth import COLUMNS, labels_of

HEADER = ",".join(COLUMNS)


def labels(folder, *rules, header=HEADER, epoch=0):
    flows = np.zeros(4, FLOW)
    flows["src_hi"], flows["src_lo"] = pack_addresses(["10.0.0.1", "10.0.1.2", "10.0.0.1", "fd00::1"]).T
    flows["dest_hi"], flows["dest_lo"] = pack_addresses(["10.0.1.2", "10.0.0.1", "192.0.2.1", "fd00:0:0:1::2"]).T
    flows["src_port"], flows["dest_port"], flows["proto"] = [900, 23, 901, 902], [23, 900, 53, 23], [TCP, TCP, UDP, TCP]
    flows["start"], flows["end"] = np.array([[0, 10, 20, 30], [5, 15, 25, 35]]) + epoch
    (folder / "a.truth.csv").write_text("\n".join([header, *rules]))
    return labels_of(flows, folder / "a.truth.csv").tolist()


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ("x,,,,10.0.0.1,,10.0.1.2,23", "xx--"),
        ("x,,,,10.0.0.1,23,,", "----"),
        ("x,,,,192.0.2.0/24,,,", "--x-"),
        ("x,,,,0.0.0.0/0,,,", "xxx-"),
        ("x,,,,fd00::/64,,fd00:0:0:1::/64,", "---x"),
        ("x,,,udp,,,,", "--x-"),
        ("x,15,20,,,,,", "-xx-"),
    ],
)
def test_what_a_rule_matches(tmp_path, rule, expected):
    assert "".join(label or "-" for label in labels(tmp_path, rule)) == expected


def test_the_first_rule_counts(tmp_path):
    assert labels(tmp_path, "ignore,,,UDP,,,,", "scan,,,,10.0.0.1,,,") == ["scan", "scan", "ignore", ""]


@pytest.mark.parametrize(
    "rule", ["x,,,,10.0.0.300,,,", "x,soon,,,,,,", "x,,,TPC,,,,", "x,,,", ",,,TCP,,,,", "x,,,,,ssh,,"]
)
def test_a_bad_rule_is_refused(tmp_path, rule):
    with pytest.raises(UserError, match=r"a\.truth\.csv"):
        labels(tmp_path, rule)


@pytest.mark.parametrize(
    ("rule", "cause"),
    [
        ("x,,,,,40.000,,", "'40.000'"),
        ("x,,,,,70000,,", "'70000'"),
        ("x,1.75E+09,,,,,,", "'1.75E"),
        ("x,9,5,,,,,", "ends"),
    ],
)
def test_a_cell_that_would_be_misread_is_named(tmp_path, rule, cause):
    with pytest.raises(UserError, match=cause):
        labels(tmp_path, rule)


def test_a_spreadsheets_day_numbers_are_refused(tmp_path):
    with pytest.raises(UserError, match=r"45823\.6 is a spreadsheet's day"):
        labels(tmp_path, "x,45823.5,45823.6,,,,,", epoch=1.75e9)


def test_a_note_that_would_match_everything_is_named(tmp_path, caplog):
    labels(tmp_path, "Checked in May,,,,,,,")
    assert "'Checked in May' has no condition" in caplog.text


def test_a_file_as_a_spreadsheet_saves_it(tmp_path):
    header = "\ufeffAttacks in May;;;;;;;\n;;;;;;;\nAttack;Start;End;Proto;Addr A;Port A;Addr B;Port B"
    rules = ("Ignore;;;udp;;;;", ";;;;;;;", "Normal;;5,5;;;;;", "scan;1970-01-01 00:00:10;;;;23,0;;")
    assert labels(tmp_path, *rules, header=header) == ["", "scan", "ignore", "scan"]


def test_an_ambiguous_date_is_named(tmp_path):
    with pytest.raises(UserError, match="'01/02/2027' could be day first or month first, so write"):
        labels(tmp_path, "x,01/02/2027 10:00,,,,,,")


def test_an_attack_that_matches_no_flow_is_named(tmp_path, caplog):
    assert not any(labels(tmp_path, "late,1700000000,,,,,,"))
    assert "no flow is 'late'" in caplog.text


def test_no_rules_mean_all_normal(tmp_path):
    assert labels(tmp_path) == [""] * 4
