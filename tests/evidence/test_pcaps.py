import random
import shutil
import struct
import subprocess

import numpy as np
import pytest

from edge_agent.capture.decode import Decoder
from edge_agent.evidence import pcaps
from edge_agent.evidence.pcaps import Pcaps
from edge_agent.evidence.recent import RecentPackets, conversations
from tests.capture.samples import batch as of_any_links
from tests.live.simulation import syns
from tests.protocols import messages as m
from tests.protocols.wire import CLIENT, SERVER, Connection, datagram, ethernet

CASE = 0xA1 << 56
ALERT = {"incident": {"id": f"{CASE:016x}"}, "proto": "TCP", "src_ip": CLIENT, "dest_ip": SERVER}
ENDS = bytes([192, 0, 2, 1, 192, 0, 2, 2])


def batch(frames):
    return of_any_links([(1, frame) for frame in frames])


def frames_in(path):
    content, frames = path.read_bytes()[24:], []
    while content:
        size = struct.unpack_from("<I", content, 8)[0]
        frames.append(content[16 : 16 + size])
        content = content[16 + size :]
    return frames


def kept(folder, frames, is_simultaneous=False):
    """What an incident's pcap has of these frames."""
    recent, (data, index) = RecentPackets(), batch(frames)
    if is_simultaneous:
        index["time"] = index["time"][0]
    packets = Decoder().decode(data, index)
    recent.hold(data, index, packets)
    store = Pcaps(folder, recent, lambda: 0.0)
    store.note(packets, np.full(len(packets), CASE, np.uint64))
    store.save([ALERT])
    return frames_in(folder / f"{CASE:016x}.pcap")


def ip(proto, body, fragment=0):
    return ethernet(0x800, struct.pack(">BBHHHBBH", 0x45, 0, 20 + len(body), 7, fragment, 64, proto, 0) + ENDS + body)


WRITE = m.modbus(6, 40, 1234)
PRIVATE = [
    Connection(1883).send(m.connect(b"meter")),
    Connection(23).send(m.SECRET),
    Connection(80).send(m.http(b"GET /?token=" + m.SECRET + b" HTTP/1.1")),
    Connection(502).send(m.modbus(90, tail=m.SECRET)),
    Connection(502).send(b"PASS " + m.SECRET),
    Connection(502).send(WRITE + m.modbus(90, tail=m.SECRET)),
    Connection(102).send(m.s7(7, b"\0\1\x12\4\x11\x45\1\0", m.SECRET)),
    Connection(102).send(m.s7(3, b"\x1b\0", m.SECRET, error=b"\0\0")),
    Connection(20000).send(m.dnp3(29, m.SECRET)),
    Connection(2404).send(m.iec104(125, 13, 1) + m.SECRET),
    datagram(161, m.SECRET),
    datagram(47808, m.bacnet(b"\0\5\1\x14" + m.SECRET)),
    ip(1, b"\x08" + bytes(7) + m.SECRET),
    ip(6, m.SECRET, fragment=9),
    ip(112, m.SECRET),
    ip(6, bytes(12) + b"\x10\x18" + bytes(6) + m.SECRET),  # its header length is impossible
    ethernet(0x9999, m.SECRET * 5),
    ethernet(0x806, bytes.fromhex("0001080006040001 02000000000a c0000201 000000000000 c0000202") + m.SECRET),
]


@pytest.mark.parametrize("is_simultaneous", [False, True])
def test_no_secret_is_stored(tmp_path, is_simultaneous):
    frames = kept(tmp_path, PRIVATE, is_simultaneous)
    assert len(frames) == len(PRIVATE) - 1 and all(any(whole.startswith(part) for whole in PRIVATE) for part in frames)
    assert not any(m.SECRET[:3] in frame for frame in frames)
    assert is_simultaneous or [len(frame) for frame in frames[-7:]] == [42, 42, 42, 34, 34, 34, 42]


def test_industrial_operations_keep_their_payload(tmp_path):
    messages = {502: WRITE, 102: m.s7(1, b"\x29" + bytes(15)), 20000: m.dnp3(5, bytes(30)), 2404: m.iec104(45, 6, 7)}
    frames = [Connection(port).send(message) for port, message in messages.items()]
    assert kept(tmp_path, frames) == frames
    if not shutil.which("tshark"):
        pytest.skip("tshark is not installed")
    command = ["tshark", "-r", tmp_path / f"{CASE:016x}.pcap", "-Y", "modbus.func_code == 6", "-T", "fields"]
    assert subprocess.check_output([*command, "-e", "modbus.reference_num"], text=True).split() == ["40"]


def test_damaged_frames_give_only_their_own_beginnings(tmp_path):
    generator, frames = random.Random(0), []
    for _ in range(120):
        frame = bytearray(generator.choice(PRIVATE))
        frame[generator.randrange(12, len(frame))] = generator.randrange(256)
        frames.append(bytes(frame[: generator.randrange(30, len(frame) + 20)]))
    parts = kept(tmp_path, frames)
    assert len(parts) > 60 and all(any(whole.startswith(part) for whole in frames) for part in parts)


def test_neither_a_flood_nor_polling_pushes_a_quiet_attack_out():
    recent, decoder, poller = RecentPackets(), Decoder(), Connection(502)

    def hold(data, frames):
        recent.hold(data, frames, packets := decoder.decode(data, frames))
        return packets

    data, frames = batch([*(poller.send(m.modbus(3, 0, 8)) for _ in range(1000)), poller.send(WRITE)])
    frames["time"] = 0
    attack = conversations(hold(data, frames)[-1:])
    for flood in syns(200_000, 20_000, "192.168.77.10", port=1883):
        hold(*flood)
    recent.mark(attack, np.array([CASE], np.uint64))
    held = recent.take(CASE)
    assert len(held) == 33 and held["content"][-1].tobytes()[54:66] == WRITE and not len(recent.take(CASE))


@pytest.mark.parametrize(("scanner", "kept_sizes"), [("192.0.2.66", [54, 66]), (None, [66])])
def test_a_write_is_kept_while_its_target_is_scanned_or_flooded(scanner, kept_sizes):
    recent, decoder, writer = RecentPackets(), Decoder(), Connection(502)
    attack = batch([writer.send(), writer.send(WRITE)])
    attack[1]["time"] = 0.1, 0.11
    for data, frames in (*syns(2000, 20_000, SERVER, scanner), attack):
        recent.hold(data, frames, packets := decoder.decode(data, frames))
    recent.mark(conversations(packets), np.full(2, CASE, np.uint64))
    assert recent.take(CASE)["size"].tolist() == kept_sizes


def test_a_storm_of_incidents_keeps_to_the_limits_of_size_and_writing(tmp_path, monkeypatch):
    monkeypatch.setattr(pcaps, "MAX_FOLDER_BYTES", 100_000)
    monkeypatch.setattr(pcaps, "BURST_BYTES", 200_000)
    recent, now = RecentPackets(), [0.0]
    [(data, frames)] = syns(250, 100, SERVER, CLIENT)
    recent.hold(data, frames, packets := Decoder().decode(data, frames))
    store = Pcaps(tmp_path, recent, lambda: now[0])

    def open_incident(case):
        store.note(packets, np.full(len(packets), case, np.uint64))
        store.save([ALERT | {"incident": {"id": f"{case:016x}"}}])
        return (tmp_path / f"{case:016x}.pcap").exists()

    assert sum(map(open_incident, range(10, 60))) == 12 and store.skipped == 38 * pcaps.PACKETS_AN_ALERT
    assert 60_000 < sum(path.stat().st_size for path in tmp_path.iterdir()) <= 100_000
    now[0] = 600.0
    assert open_incident(60)
