import csv
import gzip
import io
import json
import random
import tracemalloc

import numpy as np
import pytest

from edge_agent.capture.files import read_flows, stream_flows
from edge_agent.errors import UserError
from edge_agent.flows.csv import flow_rows
from edge_agent.flows.record import ACK, FIN, PSH, RST, SYN, address_text
from tests.capture.samples import A6, B6, MAC_A, START, conn_log, conn_row, json_log
from tests.shared_data import DATA, needs_data

ROWS = [conn_row(number) for number in range(3)]
both_forms = pytest.mark.parametrize("form", [conn_log, json_log])


@both_forms
def test_a_row_becomes_a_record(read, form):
    cells = bytes(flow_rows(read(form([conn_row(orig_l2_addr=MAC_A, resp_l2_addr=None)])))).decode().split(",")
    assert ",".join(cells[:11]) == "1700000000.250000,1700000001.750000,TCP,192.0.2.1,1024,192.0.2.2,502,6,4,400,300"
    assert cells[14:] == [str(SYN | ACK | PSH | FIN)] * 2 + [MAC_A, "", "0\n"]


def bare(log):
    return b"".join(line.removeprefix(b"#fields\t") for line in log.splitlines(True)[2:-1])


def wrapped(wrap, lines=None):
    return "".join(json.dumps(wrap(row)) + "\n" for row in lines or ROWS).encode()


def nested(row):
    inner = {name[3:]: cell for name, cell in row.items() if name.startswith("id.")}
    return {name: cell for name, cell in row.items() if not name.startswith("id.")} | {"id": inner}


def quoted_csv(rows):
    writer = csv.DictWriter(out := io.StringIO(), [*rows[0], "_raw"], quoting=csv.QUOTE_NONNUMERIC)
    writer.writeheader()
    writer.writerows(row | {"_raw": json.dumps(row)} for row in rows)
    return out.getvalue().encode()


LABELLED = conn_log([conn_row(number, tunnel_parents="-   Malicious   C&C") for number in range(3)])
SPELLINGS = {
    "windows": b"\xef\xbb\xbf" + conn_log(ROWS).replace(b"\n", b"\r\n\r\n"),
    "carriage returns": conn_log(ROWS).replace(b"\n", b"\r"),
    "no last newline": json_log(ROWS).rstrip(),
    "zeek-cut -m": bare(conn_log(ROWS)),
    "other separator": conn_log(ROWS).replace(b"\t", b";"),
    "iot-23": LABELLED.replace(b"tunnel_parents", b"tunnel_parents   label   detailed-label"),
    "iot-23 bars": bare(LABELLED).replace(b"\t", b"|"),
    "underscores": conn_log(ROWS).replace(b"id.", b"id_"),
    "json underscores": json_log(ROWS).replace(b"id.", b"id_"),
    "iso times": json_log([conn_row(n, ts=f"2023-11-14T22:13:2{n}.250000Z") for n in range(3)]),
    "iso offsets": json_log([conn_row(n, ts=f"2023-11-14T23:13:2{n}.25+0100") for n in range(3)]),
    "milliseconds": json_log([row | {"ts": int(row["ts"] * 1000)} for row in ROWS]),
    "ts last": bare(conn_log([dict(reversed(row.items())) for row in ROWS])),
    "several bare headers": bare(conn_log(ROWS[:1])) + bare(conn_log([dict(reversed(r.items())) for r in ROWS[1:]])),
    "spaces": conn_log([dict(list(row.items())[:-1]) for row in ROWS]).replace(b"\n", b" \n"),
    "trailing tab": conn_log(ROWS).replace(b"-\n", b"-\t\n"),
    "csv": quoted_csv(ROWS),
    "floats": conn_log([row | {"orig_pkts": 6.0} for row in ROWS]),
    "utf-16": conn_log(ROWS).decode().encode("utf-16"),
    "text, then json": conn_log(ROWS[:1]) + json_log(ROWS[1:2]) + conn_log(ROWS[2:]),
    "nested id": wrapped(nested),
    "filebeat": wrapped(lambda row: {"@timestamp": "now", "log": {"offset": 1}, "message": json.dumps(row)}),
    "filebeat, parsed": wrapped(lambda row: {"host": {"id": {}}, "json": nested(row)}),
    "filebeat, text": wrapped(lambda line: {"message": line}, conn_log(ROWS).decode().splitlines()),
    "splunk export": wrapped(lambda row: {"preview": False, "result": {"_raw": json.dumps(row), "_time": "1"}}),
    "splunk fields": wrapped(lambda row: {"result": {name: str(cell) for name, cell in row.items()}}),
    "splunk collector": wrapped(lambda row: {"time": 1, "event": row}),
    "several headers": conn_log(ROWS[:1]) + conn_log([dict(reversed(row.items())) for row in ROWS[1:]]),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_other_spellings_give_the_same_records(read, caplog, spelling):
    assert read(SPELLINGS[spelling]).tolist() == read(conn_log(ROWS)).tolist()
    assert not caplog.text


@both_forms
def test_optional_columns_may_be_missing(read, form):
    (flow,) = read(form([dict(list(conn_row().items())[:7])]))
    assert flow[["start", "end", "src_packets", "src_flags"]].item() == (START + 0.25, START + 0.25, 0, 0)


@both_forms
def test_rows_without_packets_or_duration_are_kept(read, form):
    rows = [conn_row(orig_pkts=0, resp_pkts=0, duration=None, history=None, conn_state="REJ"), conn_row(1, duration=-3)]
    flows = read(form(rows))
    assert flows[["src_packets", "src_flags", "dest_flags"]][0].item() == (0, SYN, RST)
    assert len(flows) == 2 and (flows["start"] == flows["end"]).all()


@both_forms
def test_protocols(read, form):
    rows = [
        conn_row(0, proto="unknown_transport", ip_proto=89),
        conn_row(1, proto="unknown_transport", ip_proto=65535),
        conn_row(2, proto="udp", ip_proto=None),
        conn_row(3, proto="icmp", ip_proto=1),
        conn_row(4, proto="icmp", ip_proto=58, id_orig_h=A6, id_resp_h=B6),
        conn_row(5, proto="icmp", ip_proto=None, id_orig_h="::1", id_resp_h="::1"),
    ]
    assert read(form(rows))[["proto", "src_flags"]].tolist() == [(number, 0) for number in (89, 255, 17, 1, 58, 58)]


def test_rows_come_out_in_the_order_in_which_they_ended(pipe):
    noise = random.Random(1)
    written = sorted(range(6000), key=lambda number: number + noise.uniform(0, 300))
    ages = [noise.randrange(20_000) for _ in written]
    pipe(conn_log([conn_row(ts=START + n - age, duration=age) for n, age in zip(written, ages, strict=True)]), 20_000)
    batches = list(stream_flows("-"))
    assert len(batches) > 2
    assert np.concatenate(batches)["end"].tolist() == list(range(START, START + 6000))


DAMAGE = [
    {"ts": None}, {"ts": "soon"}, {"ts": -1}, {"ts": 1e300}, {"ts": "2023-11-14T22:13:20"}, {"duration": "nan"},
    {"id_orig_h": "camera"}, {"id_resp_h": "1.2.3.4\0"}, {"id_resp_p": 65536}, {"orig_pkts": -1}, {"orig_pkts": [1]},
    {"resp_ip_bytes": 10**30}, {"ts": "#REF!"}, {"proto": "tpc"},
]  # fmt: skip


@both_forms
def test_damaged_rows_are_counted_and_their_neighbours_kept(read, caplog, form):
    rows = [conn_row(**change) for change in DAMAGE] + ROWS
    flows = read(form(rows) + b'half\ta row\n[1]\n{}\n{"ts": 1\n' + b"[" * 100_000 + b"\n\xff\xfe\n")
    assert flows.tolist() == read(form(ROWS)).tolist()
    assert f"left out {len(DAMAGE) + 6} of {len(DAMAGE) + 9} rows" in caplog.text


@both_forms
def test_another_zeek_log_is_refused(read, form):
    with pytest.raises(UserError, match=r"conn\.log"):
        read(form([dict(list(conn_row().items())[:7], query="example.org")]))


def test_rows_before_an_endless_line_are_kept(saved):
    batches = stream_flows(saved(conn_log(ROWS) + bytes(3 << 20)))
    assert len(next(batches)) == 3
    with pytest.raises(UserError, match="line of over 1 MiB"):
        next(batches)


@both_forms
def test_other_logs_in_the_same_stream_are_counted(read, caplog, form):
    dns = form([dict(list(conn_row().items())[:7], query="example.org")] * 2)
    assert len(read(dns + form(ROWS) + dns + form(ROWS))) == 6
    assert "left out 4 of 10 rows" in caplog.text


def test_text_from_the_network_is_no_header(read):
    assert len(read(conn_log([conn_row(n, host='"#fields id.orig_h {') for n in range(3)]))) == 3


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (bare(conn_log(ROWS)).partition(b"\n")[2], "no header.*#fields"),
        (json.dumps(ROWS).encode(), "JSON array"),
        (json.dumps(ROWS[0], indent=2).encode(), "indented JSON"),
        (conn_log([conn_row(ts="2023-11-14T22:13:20")]), "ts is '2023-11-14T22:13:20'.*with a zone"),
        (conn_log([conn_row(ts="1.7E+09")]), "ts is '1.7E"),
        (conn_log([conn_row(id_orig_p="40.000")]), "id.orig_p is '40.000'"),
        (conn_log(ROWS).replace(b"\tuid", b""), "number of fields"),
        (conn_log(ROWS).replace(b"\tproto", b"\tkind"), "lacks proto"),
    ],
    ids=range(8),
)
def test_a_refusal_names_the_cause(read, content, cause):
    with pytest.raises(UserError, match=cause):
        read(content)


@both_forms
def test_sizes_are_estimated_from_the_payload(read, caplog, form):
    def without(*endings, **changes):
        row = conn_row(orig_bytes=3000, resp_bytes=10, **changes)
        flows = read(form([{name: cell for name, cell in row.items() if not name.endswith(endings)}]))
        return flows[["src_packets", "src_bytes", "dest_packets", "dest_bytes"]].item()

    assert without("nothing") == (6, 400, 4, 300) and not caplog.text
    assert without("ip_bytes") == (6, 3240, 4, 170) and "estimated" in caplog.text
    assert without("ip_bytes", proto="udp", id_orig_h=A6, id_resp_h=B6) == (6, 3288, 4, 202)
    assert without("ip_bytes", "pkts") == (5, 3200, 3, 130)


@both_forms
def test_the_innermost_vlan(read, form):
    rows = [
        conn_row(n, vlan=outer, inner_vlan=inner) for n, (outer, inner) in enumerate([(None, None), (7, None), (7, 9)])
    ]
    assert read(form(rows))["vlan"].tolist() == [0, 7, 9]


def test_numbers_and_texts_are_read_as_python_reads_them(read):
    noise = random.Random(3)
    rows = [
        conn_row(
            ts=f"{START + n}.{noise.randrange(10**6):06}", duration=noise.choice([3, 1e-06, 2.5e-05, 0.125]) / 4,
            id_orig_h=f"10.{n % 3}.{noise.randrange(99)}.{noise.randrange(99)}", orig_ip_bytes=noise.randrange(2**53),
        )
        for n in range(9000)
    ]  # fmt: skip
    expected = [(float(r["ts"]), float(r["ts"]) + r["duration"], r["orig_ip_bytes"], r["id.orig_h"]) for r in rows]
    flows = read(conn_log(rows))[["start", "end", "src_bytes", "src_lo"]].tolist()
    assert sorted((*flow[:3], address_text(0, flow[3])) for flow in flows) == expected


def test_a_cut_gzip_is_read_up_to_the_cut(read, caplog):
    assert len(read(gzip.compress(conn_log(ROWS))[:-9])) == 3
    assert "cut off" in caplog.text


@needs_data
def test_every_row_of_iot_23_is_read(caplog):
    counts = [len(read_flows(path)) for path in (DATA / "tables" / "iot-23").glob("*conn.log*")]
    assert sum(counts) == 31_017
    assert not caplog.text


def test_huge_cells_are_not_kept(saved):
    path = saved(conn_log([conn_row(n, history="S" * (900_000 + n)) for n in range(30)]))
    read_flows(path)
    path = saved(path.read_bytes().replace(b"SSS", b"SSD"))
    tracemalloc.start()
    assert len(read_flows(path)) == 30
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6
