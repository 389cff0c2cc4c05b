import csv
import io
import subprocess
import sys

import pytest

from edge_agent.protocols.csv import request_rows
from tests.capture import samples as s
from tests.commands.cli import edge, error_of
from tests.protocols import messages as m
from tests.protocols.wire import CLIENT, SERVER, dissect, talk


def test_a_row_for_each_request(tmp_path):
    frames = talk(502, m.modbus(6, 104, 9999), m.modbus(0x86, tail=b"\2"))
    frames += [*talk(1883, m.connect(b"line5") + m.subscribe(b"a,b", b"#")), m.dcp(4, 0, (0x0102, bytes(14)))]
    (tmp_path / "in.pcap").write_bytes(s.pcap([(s.START, frame) for frame in frames]))
    text = edge("operations", "--read", tmp_path / "in.pcap").stdout
    first, *others = csv.DictReader(io.StringIO(text))
    assert first == {
        "time": f"{s.START}.000000", "src_ip": CLIENT, "src_port": "40000", "dest_ip": SERVER, "dest_port": "502",
        "protocol": "modbus", "code": "6", "operation": "write single register", "effect": "write",
        "object": "holding register 104", "src_mac": s.MAC_A, "dest_mac": s.MAC_B,
    }  # fmt: skip
    assert [(row["src_ip"], row["code"], row["effect"], row["object"]) for row in others] == [
        (CLIENT, "1", "other", "line5"),
        (CLIENT, "8", "read", "a,b; #"),
        ("", "4", "control", "the IP address"),
    ]
    assert m.SECRET.decode() not in text


def test_a_source_without_packets_is_refused_before_the_output_is_touched(tmp_path):
    (tmp_path / "conn.log").write_bytes(s.conn_log([s.conn_row()]))
    done = edge("operations", "--read", tmp_path / "conn.log", "--output", tmp_path / "out.csv", status=1)
    assert "no packets" in error_of(done) and not (tmp_path / "out.csv").exists()


@pytest.mark.parametrize(
    ("topic", "cell"),
    [
        (b"=cmd|'/c calc'!A0", "'=cmd|'/c calc'!A0"),
        (b" @SUM(1)", "' @SUM(1)"),
        (b'-1,"x";+2', "'-1,\"x\";'+2"),
        (b"\t=1\r\n\x1b[2J\xc2\x9b", r"\t=1\r\n\x1b[2J\x9b"),
    ],
)
def test_cells_stay_text(topic, cell):
    (row,) = csv.reader(io.StringIO(request_rows(dissect(talk(1883, m.publish(topic)))).decode()))
    assert len(row) == 12 and row[9] == cell


def test_flows_does_not_load_the_parsers(tmp_path):
    (tmp_path / "in.pcap").write_bytes(s.pcap([(s.START, frame) for frame in talk(502, m.modbus(3, 0, 1))]))
    command = [sys.executable, "-X", "importtime", "-m", "edge_agent", "flows", "--read", tmp_path / "in.pcap"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "edge_agent.flows.csv" in imports and "edge_agent.protocols.parsers" not in imports
