import json

import pytest

from edge_agent.errors import UserError
from tests.capture.samples import conn_log, conn_row, json_log
from tests.capture.test_files import zipped
from tests.tables.samples import OWN
from train.inputs import read_inputs

NORMAL = ["BENIGN", "0.0", "normal.", "BenignTraffic", "flow=From-Normal-V42-Grill", "No"]
ATTACKS = [
    "1", "Malicious", "PortScan", "DDoS-ICMP_Flood", "DoS Hulk", "FTP-Patator", "C&C", "flow=From-Botnet-V42-UDP-DNS",
    "abnormal", "Web Attack \u2013 XSS", "Lateral Movement", "DrDoS_NTP",
]  # fmt: skip
UNLABELLED = ["", "-", "?", "No Label", "NeedManualLabel", "flow=Background-UDP-Established", "Unknown"]
UNKNOWN = ["ok", "-1", "2", "not malicious", "non-attack", "benign scan", "Windows", "robot"]


def table(labels):
    header, row = OWN.splitlines()[:2]
    return "\n".join([header, *(row.replace("normal", label) for label in labels)]).encode()


def log(form):
    return lambda labels: form([conn_row(number, label=label) for number, label in enumerate(labels)])


FORMS = {
    "table": table,
    "zeek": log(conn_log),
    "json": log(json_log),
    "filebeat": log(lambda rows: "\n".join(json.dumps({"message": json.dumps(row)}) for row in rows).encode()),
    "zip": log(lambda rows: zipped(conn_log(rows[:1]), b"#fields\tts\tname\n1\tx\n", json_log(rows[1:]))),
}
every_form = pytest.mark.parametrize("form", FORMS)


@every_form
def test_only_known_labels_give_a_verdict(read, caplog, form):
    found = read(FORMS[form](NORMAL + ATTACKS + UNLABELLED + UNKNOWN))
    open_count = len(UNLABELLED + UNKNOWN)
    assert found.attack.tolist() == [False] * len(NORMAL) + [True] * len(ATTACKS) + [False] * open_count
    assert [name == "" for name in found.classes] == [False] * len(NORMAL + ATTACKS) + [True] * open_count
    assert found.unknown_labels == dict.fromkeys(UNKNOWN, 1)
    assert f"{open_count} flows are unlabelled" in caplog.text


@every_form
def test_the_user_can_give_labels_a_meaning(read, form):
    content = FORMS[form](["ok", "bad", "odd", "Background"])
    assert read(content, normal_labels=["OK"]).classes.tolist() == ["normal", "bad", "odd", ""]
    assert read(content, normal_labels=["OK"], attack_labels=["bad"]).classes.tolist() == ["normal", "bad", "", ""]


def test_a_log_with_labels_under_another_name(read):
    content = conn_log([conn_row(0, verdict="benign"), conn_row(1, verdict="scan")])
    assert read(content, label="Verdict").attack.tolist() == [False, True]
    with pytest.raises(UserError, match="no column 'truth'"):
        read(content, label="truth")


@every_form
def test_what_is_training_input(tmp_path, form):
    def count(*labels):
        (tmp_path / "input").write_bytes(FORMS[form](labels))
        return len(read_inputs([tmp_path])[tmp_path / "input"])

    assert count("Benign", "Malicious", "Benign", "Background") == 2
    assert count("No Label", "No Label", "") == 3
    with pytest.raises(UserError, match=r"'ok' \(2\), 'bad' \(1\).*normal_labels"):
        count("ok", "bad", "ok")


def test_a_zeek_folder_is_training_input(tmp_path):
    (tmp_path / "conn.log").write_bytes(conn_log([conn_row()]))
    (tmp_path / "dns.log").write_bytes(conn_log([dict(list(conn_row().items())[:7], query="example.org")]))
    (tmp_path / "stderr.log").write_text("listening on eth0\n")
    assert list(read_inputs([tmp_path])) == [tmp_path / "conn.log"]
    with pytest.raises(UserError, match=r"stderr\.log"):
        read_inputs([tmp_path / "conn.log", tmp_path / "stderr.log"])
