import gzip
import json
import random
import resource
import subprocess
import tracemalloc

import numpy as np
import pytest

from edge_agent.capture.files import read_flows, stream_flows, stream_frames
from edge_agent.errors import UserError
from tests.capture import samples as s
from tests.capture.test_files import packets, pcapng
from tests.commands.cli import EDGE_AGENT, edge

ROWS = [s.conn_row(number) for number in range(6)]
DNS = [dict(list(ROWS[0].items())[:7], query="example.org")]


def written(folder, contents):
    """Named so that their order tells nothing."""
    folder.mkdir(exist_ok=True)
    numbers = random.Random(1).sample(range(len(contents)), len(contents))
    paths = [folder / f"part:{number}" for number in numbers]
    for path, content in zip(paths, contents, strict=True):
        path.write_bytes(content)
    return paths


def test_a_conversation_that_spans_rotated_files_is_one_flow(tmp_path):
    talk = [(s.START + n // 2 / 4, bytes(s.ether() / s.V4 / s.DATAGRAM / bytes(n))) for n in range(30)]
    paths = written(tmp_path, [s.pcap(talk[:9]), gzip.compress(pcapng(talk[9:21])), s.pcap([]), s.pcap(talk[21:], ">")])
    for given in (paths, paths[::-1], tmp_path, [tmp_path, *paths]):
        assert read_flows(given)[["start", "src_packets"]].tolist() == [(s.START, 30)]


@pytest.mark.parametrize("files", [2, 7, 700])
def test_files_that_overlap_are_merged(tmp_path, files):
    everything, noise = packets(12_000, padding=9), random.Random(2)
    parts = [[] for _ in range(files)]
    for packet in everything:
        noise.choice(parts).append(packet)
    written(tmp_path, [s.pcap(part) for part in parts])
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (200, limits[1]))
    try:
        found = [
            (time, data[offset : offset + size].tobytes())
            for data, frames in stream_frames(tmp_path)
            for time, offset, size in frames[["time", "offset", "size"]].tolist()
        ]
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert found == everything


def test_rotated_files_are_open_one_at_a_time(tmp_path):
    written(tmp_path, [s.pcap([packet]) for packet in packets(300)])
    list(stream_frames(next(tmp_path.iterdir())))  # loading the compiled code takes memory too
    tracemalloc.start()
    assert sum(len(frames) for _, frames in stream_frames(tmp_path)) == 300
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6


def test_logs_captures_and_a_pipe_are_merged(tmp_path, pipe):
    paths = written(tmp_path, [s.conn_log(ROWS[::2]), s.json_log(ROWS[1::2]), s.pcap(packets(20)[::2])])
    pipe(s.pcap(packets(20)[1::2]), 50)
    flows = read_flows([*paths, "-"])
    assert len(flows) == 26 and (np.diff(flows["emitted"]) >= 0).all()


def test_other_files_in_a_folder_are_passed_over(tmp_path, caplog):
    caplog.set_level("INFO")
    others = written(tmp_path / "2024-01-01", [b"notes", b"", s.conn_log(DNS), s.json_log(DNS)])
    with pytest.raises(UserError, match="no capture and no Zeek"):
        read_flows(tmp_path)
    (tmp_path / "conn.log").write_bytes(s.conn_log(ROWS))
    (tmp_path / ".conn.log").write_bytes(s.conn_log(ROWS))
    (tmp_path / "loop").symlink_to(tmp_path)
    assert len(read_flows(tmp_path)) == len(read_flows([tmp_path / "conn.log", *others[1:]])) == 6
    assert "and 3 more files: neither" in caplog.text
    with pytest.raises(UserError, match="is not a capture"):
        read_flows([tmp_path / "conn.log", others[0]])


def test_damage_in_one_file_costs_nothing_in_the_others(tmp_path):
    written(tmp_path, [s.pcap(packets(9)[:3]) + b"\xff" * 99, s.pcap(packets(9)[3:])])
    batches = stream_flows(tmp_path)
    assert len(next(batches)) == 9
    with pytest.raises(UserError, match="damaged at byte"):
        next(batches)


def test_every_way_to_name_several_files(tmp_path):
    folder, config = tmp_path / "captures", tmp_path / "agent.toml"
    a, b = written(folder, [s.pcap(packets(4)[:2]), s.pcap(packets(4)[2:])])
    config.write_text(f"read = {json.dumps([str(b), str(a)])}")
    for words in (
        ["flows", "--read", b, "--read", a], ["flows", f"--read={b}", a], ["--read", b, a, "flows"],
        ["--read", a, "flows", "--read", b], ["flows", "--config", config],
    ):  # fmt: skip
        assert edge(*words).stdout.count("\n") == 5
    assert edge("flows", env={"CDA_ADN_READ": str(a)}).stdout.count("\n") == 3
    done = subprocess.run([*EDGE_AGENT, "flows", "--read", folder, "--output", a], capture_output=True, text=True)
    assert "also the input" in done.stderr and len(read_flows(a)) == 2
