import bz2
import gzip
import io
import json
import lzma
import random
import struct
import zipfile
import zlib

import lz4.frame
import numpy as np
import pytest
from scapy.layers.inet import UDP

from edge_agent.capture.compressed import zstd
from edge_agent.capture.files import BATCH_FLOWS, read_flows, stream_flows
from edge_agent.errors import UserError
from edge_agent.flows.record import LAST_TIME
from tests.capture import samples as s

FRAME = bytes(s.ether() / s.V4 / s.DATAGRAM)


def frame(port, padding=b""):
    return FRAME[:34] + struct.pack(">H", port) + FRAME[36:] + padding


def packets(count, padding=0, step=0.25):
    noise = random.Random(1)
    return [(s.START + number * step, frame(number, noise.randbytes(padding))) for number in range(count)]


def pcapng(timed_frames, order="<"):
    ng = s.Pcapng(order)
    return ng.section() + ng.interface() + b"".join(ng.packet(int(time * 4) * 250_000, f) for time, f in timed_frames)


def named_gzip(content):
    with gzip.GzipFile("capture.pcap", "wb", fileobj=(out := io.BytesIO())) as file:
        file.write(content)
    return out.getvalue()


def in_members(compress):
    return lambda content: b"".join(map(compress, (content[:3], b"", content[3:301], content[301:]))) + bytes(8)


def xz(content):
    return lzma.compress(content, preset=0)


COMPRESSORS = {"gzip": named_gzip, "xz": xz, "bzip2": bz2.compress, "lz4": lz4.frame.compress, "zstd": zstd.compress}
PACKINGS = {
    "plain": bytes,
    **COMPRESSORS,
    **{f"{name} members": in_members(compress) for name, compress in COMPRESSORS.items()},
    "pzstd": lambda content: struct.pack("<3I", 0x184D2A50, 4, 0) + zstd.compress(content),
    "twice": lambda content: gzip.compress(zstd.compress(content)),
}


def zipped(*contents, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(out := io.BytesIO(), "w", method) as archive:
        for number, content in enumerate(contents):
            archive.writestr(f"captures/{number}", content)
        archive.writestr("__MACOSX/captures/._0", "resource fork")
    return out.getvalue()


def seen(flows):
    return sorted(flows[["src_port", "start"]].tolist())


def sent(timed_frames):
    return [(number, time) for number, (time, _) in enumerate(timed_frames)]


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("ticks", [10**6, 10**9])
def test_pcap(read, caplog, order, ticks):
    assert seen(read(s.pcap(packets(9), order, ticks))) == sent(packets(9))
    assert not caplog.text


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize(("resolution", "ticks"), [(3, 10**3), (6, 10**6), (9, 10**9), (0x80 | 20, 2**20)])
def test_pcapng_time_resolution_and_offset(read, order, resolution, ticks):
    ng = s.Pcapng(order)
    content = ng.section() + ng.interface(1, resolution, -100) + ng.packet(s.START * ticks + ticks // 4, frame(1))
    assert seen(read(content)) == [(1, s.START - 99.75)]


@pytest.mark.parametrize("orders", ["<>", "><"])
def test_pcapng_sections_interfaces_and_every_packet_block(read, caplog, orders):
    one, two = map(s.Pcapng, orders)
    blocks = [
        one.section(), one.interface(1, 0), one.interface(101, 3), one.packet(10, frame(1)), one.block(5, "I", 0),
        one.obsolete(11_500, frame(2)[14:], interface=1), one.simple(frame(3)), one.block(0xBAD, "I", 1, tail=b"own"),
        two.section(), two.interface(101, 0), two.packet(12, frame(4)[14:]), two.interface(1, 0),
        two.obsolete(13, frame(5), interface=1), two.simple(frame(6)[14:]),
    ]  # fmt: skip
    assert seen(read(b"".join(blocks))) == [(1, 10), (2, 11.5), (3, 11.5), (4, 12), (5, 13), (6, 13)]
    assert not caplog.text


@pytest.mark.parametrize("container", [s.pcap, pcapng])
@pytest.mark.parametrize("packing", PACKINGS)
def test_a_file_larger_than_every_buffer(read, caplog, container, packing):
    many = [(time, data + bytes(300)) for time, data in packets(9000)]
    assert seen(read(PACKINGS[packing](container(many)))) == sent(many)
    assert not caplog.text


@pytest.mark.parametrize("packing", PACKINGS)
@pytest.mark.parametrize("piece", [1, 2, 7, 100])
def test_standard_input_in_tiny_pieces(read, pipe, caplog, packing, piece):
    rows = [s.conn_row(number) for number in range(6)]
    for content in (s.pcap(packets(6)), pcapng(packets(6), ">"), s.conn_log(rows), s.json_log(rows)):
        pipe(PACKINGS[packing](content), piece)
        flows = read_flows("-")
        assert len(flows) == 6
        assert flows.tolist() == read(content).tolist()
    assert not caplog.text


@pytest.mark.parametrize("packing", ["plain", "gzip"])
def test_a_pipe_yields_records_before_it_ends(pipe, packing):
    source = pipe(PACKINGS[packing](s.pcap(packets(200, padding=50))), 100)
    assert len(next(stream_flows("-")))
    assert source.tell() < len(source.getvalue()) / 4


@pytest.mark.parametrize("container", [s.pcap, pcapng])
@pytest.mark.parametrize("packing", ["plain", "gzip", "xz"])
@pytest.mark.parametrize("count", [5, 3000])
def test_a_cut_capture_is_read_right_up_to_the_cut(read, caplog, container, packing, count):
    all_packets = packets(count, padding=200)
    whole, header = PACKINGS[packing](container(all_packets)), len(container([]))
    unpackers = {"gzip": lambda: zlib.decompressobj(31), "xz": lzma.LZMADecompressor}
    for cut in (len(whole) // 2, len(whole) * 9 // 10 + 1, len(whole) - 1):
        caplog.clear()
        readable = cut if packing == "plain" else len(unpackers[packing]().decompress(whole[:cut]))
        complete = (readable - header) // (len(container(all_packets[:1])) - header)
        assert complete and seen(read(whole[:cut])) == sent(all_packets[:complete])
        assert "cut off" in caplog.text


NG = s.Pcapng()
GOOD = NG.section() + NG.interface() + NG.packet(0, FRAME)


@pytest.mark.parametrize(
    "start",
    [
        s.pcap(packets(1)) + struct.pack("<4I", 0, 0, 2**32 - 1, 60),
        GOOD + struct.pack("<3I", 6, 2**31, 0),
        GOOD + struct.pack("<3I", 6, 0, 0),
        GOOD + struct.pack("<3I", 1, 2**32 - 4, 0),
        GOOD + struct.pack("<3I", 0x0A0D0D0A, 2**30, 0x1A2B3C4D),
        GOOD + NG.block(6, "5I", 0, 0, 0, 2**31, 60),
        GOOD + NG.packet(0, FRAME, interface=1),
        GOOD + NG.section() + NG.simple(FRAME),
    ],
    ids=range(8),
)
def test_an_impossible_block_is_refused_at_once_and_what_came_before_is_kept(pipe, start):
    source = pipe(start + bytes(1 << 20), 64)
    batches = stream_flows("-")
    assert len(next(batches)) == 1
    with pytest.raises(UserError, match=r"damaged at byte \d+.*pcapfix"):
        next(batches)
    assert source.tell() <= len(start) + 64


@pytest.mark.parametrize("compress", COMPRESSORS.values())
def test_damaged_compression_keeps_what_came_before(saved, compress):
    batches = stream_flows(saved(compress(s.pcap(packets(3))) + b"this is no further member" * 9))
    assert len(next(batches)) == 3
    with pytest.raises(UserError, match="can't be decompressed"):
        next(batches)


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"", "is empty"), (b"hello\n", "not a capture"), (xz(b"hello"), "not a capture"), (s.pcap([])[:10], "header")],
)
def test_what_is_no_capture(read, content, message):
    with pytest.raises(UserError, match=message):
        read(content)


def test_a_missing_file(tmp_path):
    with pytest.raises(UserError, match="No such file"):
        read_flows(tmp_path / "absent")


def test_a_capture_without_packets(read):
    assert len(read(s.pcap([]))) == len(read(pcapng([]))) == 0


def test_undecoded_packets_are_reported(read, caplog):
    assert len(read(s.pcap([(1, FRAME), (1, FRAME[:20]), (1, bytes(s.ether(type=0x88F7)))]))) == 1
    assert "2 of 3 packets are in no flow: 1 cut short, 1 neither IP nor ARP" in caplog.text


def test_tunnels_that_cannot_be_opened_are_reported(read, caplog):
    vxlan = s.ether() / s.V4 / UDP(sport=9, dport=4789) / (b"\x08" + bytes(7) + bytes(s.ether(type=0x1234)) + bytes(9))
    assert len(read(s.pcap([(1, bytes(vxlan))]))) == 1
    assert "1 of 1 packets count only as their tunnel" in caplog.text and "0x1234" in caplog.text


def test_absurd_times_are_clamped(read):
    blocks = [NG.section(), NG.interface(1, 0), NG.interface(1, 127, -(2**63))]
    blocks += [NG.packet(2**64 - 1, frame(1)), NG.packet(5, frame(2), interface=1)]
    assert seen(read(b"".join(blocks))) == [(1, LAST_TIME), (2, 0)]


def test_batches_end_on_whole_seconds(saved):
    batches = list(stream_flows(saved(s.pcap(packets(3 * BATCH_FLOWS, step=1 / 64)))))
    edges = np.array([batch["emitted"][[0, -1]] for batch in batches])
    assert len(batches) > 1 and sum(map(len, batches)) == 3 * BATCH_FLOWS
    assert (edges[1:, 0] > edges[:-1, 1]).all()


@pytest.mark.parametrize("packing", COMPRESSORS)
def test_every_compression_is_read_up_to_a_cut(read, caplog, packing):
    assert 1000 < len(read(COMPRESSORS[packing](s.pcap(packets(5000, padding=200)))[:-999])) < 5000
    assert "cut off" in caplog.text


def test_a_zip_archive_is_read_like_a_folder(read):
    parts = [gzip.compress(pcapng(packets(9)[4:])), b"notes", s.pcap(packets(9)[:4])]
    assert seen(read(zipped(*parts))) == seen(read(zipped(s.pcap(packets(9))))) == sent(packets(9))


def zeros(compress, mebibytes):
    return compress(s.pcap([])) + compress(bytes(1 << 20)) * mebibytes


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: zeros(bz2.compress, 9999), "5000 times its size"),
        (lambda: zeros(zstd.compress, 999), "5000 times its size"),
        (lambda: gzip.compress(zeros(lz4.frame.compress, 999)), "5000 times its size"),
        (lambda: zipped(zeros(gzip.compress, 9999)), "5000 times its size"),
        (lambda: gzip.compress(gzip.compress(gzip.compress(gzip.compress(s.pcap([]))))), "over 3 times"),
        (lambda: bytes.fromhex("28b52ffd00a8") + bytes(99), "too much memory"),
        (lambda: zipped(s.pcap([]), method=zipfile.ZIP_BZIP2), "another method"),
        (lambda: zipped(s.pcap(packets(9)))[:-30], "as a zip archive"),
        (lambda: zipped(zipped(s.pcap([]))), "in another container"),
        (
            lambda: gzip.compress(b"conn.log".ljust(257, b"\0") + b"ustar".ljust(255) + s.conn_log([s.conn_row()])),
            "tar",
        ),
        (lambda: b"snoop".ljust(99, b"\0"), "snoop; convert it with editcap"),
    ],
    ids=range(11),
)
def test_bombs_and_other_containers_are_refused_by_name(read, make, message):
    with pytest.raises(UserError, match=message):
        read(make())


def modified_pcap(timed_frames, order="<"):
    records = [struct.pack(order + "4I8x", int(t), int(t % 1 * 1e6), len(f), len(f)) + f for t, f in timed_frames]
    return struct.pack(order + "I", 0xA1B2CD34) + s.pcap([], order)[4:] + b"".join(records)


@pytest.mark.parametrize("piece", [5, 1 << 20])
def test_captures_joined_with_cat(pipe, caplog, piece):
    forms = [
        s.pcap, pcapng, modified_pcap, lambda part: modified_pcap(part, ">"), lambda part: s.pcap(part, ">", 10**9),
        lambda part: s.pcap([(time, data[14:]) for time, data in part], link=101),
    ]  # fmt: skip
    pairs = [form for first in forms for second in forms for form in (first, second)]
    everything = packets(len(pairs))
    pipe(b"".join(form([packet]) for form, packet in zip(pairs, everything, strict=True)) + s.pcap([]), piece)
    assert seen(read_flows("-")) == sent(everything)
    assert not caplog.text


@pytest.mark.parametrize(
    ("content", "cause"),
    [(s.pcap([(1, FRAME)], link=147), "link type 147"), (s.pcap([(1, FRAME[:20])]), "cut short")],
    ids=range(2),
)
def test_a_capture_that_gives_nothing_is_an_error(read, content, cause):
    with pytest.raises(UserError, match=f"no packet of .* could be decoded.*{cause}"):
        read(content)


def test_mutated_containers_are_read_or_refused_in_one_line(read):
    rows, noise = [s.conn_row(number) for number in range(4)], random.Random(5)
    wrapped = "\n".join(json.dumps({"message": json.dumps(row)}) for row in rows).encode()
    contents = [s.pcap(packets(3)) + modified_pcap(packets(3)) + pcapng(packets(3)), s.conn_log(rows), wrapped]
    files = [pack(content) for pack in (bytes, zipped, *COMPRESSORS.values()) for content in contents]
    outcomes = set()
    for content in files * 20:
        mutated = bytearray(content)
        for _ in range(noise.choice([1, 3])):
            mutated[noise.randrange(len(mutated))] = noise.choice([*b'\0\xff\n\t"#{', noise.randrange(256)])
        try:
            outcomes.add(len(read(mutated)) > 0)
        except UserError as error:
            outcomes.add("refused")
            assert "\n" not in str(error)
    assert outcomes >= {True, "refused"}
