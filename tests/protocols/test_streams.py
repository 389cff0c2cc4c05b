import random

import pytest

from edge_agent.flows.record import ACK, FIN, SYN
from edge_agent.protocols import record as r
from edge_agent.protocols.dissector import Dissector
from edge_agent.protocols.output import MAX_OPERATIONS
from edge_agent.protocols.streams import BUFFERS, HEAD, STREAMS
from tests.protocols import messages as m
from tests.protocols.wire import HEADERS, Connection, dissect, told


def writes(*addresses):
    return b"".join(m.modbus(6, address, 0) for address in addresses)


def written(frames):
    return dissect(frames)["address"].tolist()


def topics(frames):
    return dissect(frames)["text"].tolist()


@pytest.mark.parametrize("protocol", m.TCP_EXAMPLES)
@pytest.mark.parametrize("size", [1, 2, 7, 50])
def test_any_segmentation_batching_and_repetition_give_the_same(protocol, size):
    port, messages, expected = m.TCP_EXAMPLES[protocol]
    link = Connection(port, first=2**32 - 20)
    frames = link.open()
    for turn, message in enumerate(messages):
        is_whole = turn % 2 and protocol in ("http", "tls")  # whose replies are read only at a segment's start
        step = len(message) if is_whole else size
        frames += [link.send(message[at : at + step], turn % 2 == 1) for at in range(0, len(message), step)]
    assert told(frames, 3) == told([frame for frame in frames for _ in range(2)]) == expected


def test_a_retransmission_that_brings_more_counts_only_that():
    link = Connection(502)
    frames = [*link.open(), link.send(writes(1, 2)[:-3])]
    link.next[0] -= 21
    assert written([*frames, link.send(writes(1, 2, 3))]) == [1, 2, 3]


def test_a_repeated_handshake_repeats_nothing_but_a_new_connection_does():
    def connection(first, *flags):
        link = Connection(502, first=first)
        return [*link.open(), link.send(writes(1)), *(link.send(flags=flag) for flag in flags)]

    assert written(connection(5) + connection(5)) == [1]
    assert written(connection(5) + connection(2)) == written(connection(5, FIN | ACK) + connection(5)) == [1, 1]


def test_after_a_gap_it_picks_up_at_the_next_segment_that_starts_a_message():
    link = Connection(502)
    frames = link.open() + link.pieces(writes(*range(1, 11)), 18)
    del frames[4]
    assert written(frames) == [1, 4, 5, 6, 7, 8, 9, 10]


def test_segments_that_were_overtaken_count_once():
    link = Connection(502)
    opening, (a, b, c, d) = link.open(), link.pieces(writes(1, 2, 3, 4), 12)
    assert written([*opening, a, d, b, b, c, c, d]) == [1, 4, 2, 3]
    assert written([*opening, a, d, c, c, b]) == [1, 4, 3, 2]
    link.next[0] -= 48
    assert written([*opening, a, c, d, link.send(writes(1, 2, 3, 4))]) == [1, 3, 4, 2]


def test_a_message_whose_halves_swap_places_still_counts():
    link = Connection(1883)
    opening, (first, second) = link.open(), link.pieces(m.publish(b"camera", b"." * 2000), 1400)
    assert topics([*opening, second, first, link.send(m.publish(b"next"))]) == [b"camera", b"next"]


@pytest.mark.parametrize("jump", [5000, 2**30, -(2**30)])
def test_a_forged_sequence_number_hides_nothing(jump):
    link = Connection(502)
    frames = [*link.open(), link.send(writes(1)), Connection(502, first=link.next[0] + jump).send(writes(2))]
    assert written([*frames, link.send(writes(3)), link.send(writes(4))]) == [1, 2, 3, 4]


def test_a_large_payload_is_skipped_across_gaps_and_never_read_as_messages():
    link, decoys = Connection(1883), m.publish(b"decoy", b"") * 5000
    frames = link.open() + link.pieces(m.publish(b"big/a", decoys) + m.publish(b"after"), 9 * 100 + 2)
    frames += link.pieces(m.publish(b"big/b", b"pad!!!!" + decoys) + m.publish(b"last"), 9 * 100)
    late = [frames.pop(index) for index in (70, 20, 5)]
    assert len(decoys) > HEAD and topics(frames + late) == [b"big/a", b"after", b"big/b", b"last"]


def test_a_capture_cut_short_gives_the_start_of_each_segment():
    link = Connection(1883)
    frames = link.open() + link.pieces(m.publish(b"big", b"." * 3000), 1400)
    frames += [link.send(m.publish(b"first", b"." * 50) + m.publish(b"lost")), link.send(m.publish(b"x" * 40))]
    assert topics([frame[: HEADERS + 20] for frame in frames]) == [b"big", b"first", b""]
    assert topics([frame[:HEADERS] for frame in frames]) == []


def test_joining_amid_random_payloads_reads_none_as_a_topic():
    dice, link = random.Random(1), Connection(1883)
    frames = [link.send(dice.randbytes(1400)) for _ in range(3000)] + [link.send(m.publish(b"t")) for _ in range(5)]
    found = dissect(frames)
    assert found["text"][found["text_size"] > 0].tolist() == [b"t"] * 5


def test_joining_at_a_keep_alive_byte():
    link = Connection(502)
    assert written([link.send(b"\0"), link.send(writes(7))]) == [7]


def test_vlans_keep_streams_apart_and_untagged_matches_any():
    twins = [Connection(502, vlans=(vlan, vlan)).send(writes(vlan)) for vlan in range(1, 20)]
    assert dissect(twins * 2)[["vlan", "address"]].tolist() == [(vlan, vlan) for vlan in range(1, 20)]
    link = Connection(502, vlans=(3, 0))
    frames = [link.send(writes(9)), link.send(m.modbus(0x86, tail=b"\2"), True)]
    assert dissect(frames)[["kind", "address"]].tolist() == [(r.REQUEST, 9), (r.REFUSAL, 9)]


def test_a_flood_of_connections_does_not_push_out_a_lasting_one():
    link = Connection(502, 1024)
    request = link.send(writes(1))
    flood = [Connection(port, 2000 + number).send(flags=SYN) for port in (502, 443) for number in range(STREAMS + 9000)]
    assert written([request, *flood, request, link.send(writes(2))]) == [1, 2]


def test_when_buffers_run_out_the_oldest_split_messages_are_lost_and_never_mixed():
    links = [Connection(502, 2000 + number) for number in range(BUFFERS + 10)]
    halves = [link.pieces(writes(number), 9) for number, link in enumerate(links)]
    frames = [half[0] for half in halves] + [half[1] for half in halves] + [links[0].send(writes(9999))]
    assert written(frames) == [*range(10, BUFFERS + 10), 9999]


def test_a_flood_of_reads_in_one_batch_leaves_room_for_a_write():
    link, dissector = Connection(502), Dissector()
    found = dissect([*(link.send(m.modbus(3, 0, 1) * 5000) for _ in range(14)), link.send(writes(5))], 99, dissector)
    assert len(found) <= MAX_OPERATIONS and len(found) + dissector.dropped == 70_001
    assert found[-1][["effect", "address"]].item() == (r.WRITE, 5)
