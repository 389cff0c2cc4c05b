import contextlib
import random
import resource
import sqlite3

import pytest

from edge_agent.delivery import outbox as outbox_module
from edge_agent.delivery.outbox import MAX_BYTES, MAX_EVENT_BYTES, Outbox
from edge_agent.errors import UserError


@pytest.fixture
def path(tmp_path):
    return tmp_path / "outbox.db"


def alerts(numbers):
    return [("alerts", b"%-600d" % number) for number in numbers]


def store(path, numbers):
    with contextlib.closing(Outbox(path)) as outbox:
        outbox.put(alerts(numbers))


def take_all(outbox):
    numbers = []
    while entry := outbox.oldest():
        numbers.append(int(entry.payload))
        outbox.remove(entry)
    outbox.close()
    return numbers


@contextlib.contextmanager
def no_room():
    """Makes the kernel refuse this process's writes to files."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_order_and_removals_survive_a_restart(path):
    outbox = Outbox(path)
    outbox.put([*alerts([0, 1]), ("health", b"2"), *alerts([3])])
    outbox.remove(outbox.oldest())
    outbox.close()
    assert take_all(Outbox(path)) == [1, 2, 3]
    assert take_all(Outbox(path)) == []


def test_overflow_drops_health_then_the_oldest_and_is_remembered(path, caplog):
    outbox = Outbox(path, max_events=3)
    outbox.put([*alerts([0, 1]), ("health", b"2")])
    in_flight = outbox.oldest()
    outbox.put(alerts([3, 4]))
    outbox.remove(in_flight)
    outbox.close()
    assert caplog.text.count("queue is full") == 1
    reopened = Outbox(path)
    assert (reopened.dropped, reopened.announced) == (2, 0)
    assert take_all(reopened) == [1, 3, 4]


def test_device_events_neither_push_out_nor_delay_the_others():
    outbox = Outbox(None, max_events=3)
    outbox.put([*alerts([0]), *(("devices", b"%d" % number) for number in range(1, 9)), ("health", b"9")])
    assert take_all(outbox) == [0, 9, 8]


def test_size_limits():
    outbox = Outbox(None)
    outbox.put([("alerts", bytes(MAX_EVENT_BYTES + 1))])
    assert (len(outbox), outbox.dropped) == (0, 1)
    outbox.put([("alerts", bytes(MAX_EVENT_BYTES))] * 200)
    assert len(outbox) == MAX_BYTES // MAX_EVENT_BYTES


def test_acknowledgements_are_written_together(path, monkeypatch):
    monkeypatch.setattr(outbox_module, "WRITE_INTERVAL_S", 3600)
    outbox = Outbox(path)
    outbox.put(alerts(range(50)))
    journal = path.with_name("outbox.db-wal")
    before = journal.read_bytes()
    while entry := outbox.oldest():
        outbox.remove(entry)
        outbox.save_if_due()
    assert journal.read_bytes() == before
    monkeypatch.setattr(outbox_module, "WRITE_INTERVAL_S", 0)
    outbox.save_if_due()
    assert journal.read_bytes() != before


@pytest.mark.parametrize(
    ("damage", "least_kept"),
    [
        (lambda data: data[:40_960] + bytes(4096) + data[45_056:], 190),
        (lambda data: data.replace(b"77  ", b"78  ", 1), 199),
        (lambda data: data[: len(data) // 2], 70),
        (lambda data: data[:40_964] + b"\1" + data[40_965:], 190),
        (lambda data: b"junk" * 2000, 0),
    ],
    ids=["a lost page", "a changed byte", "cut short", "a page that hides rows", "no database"],
)
def test_a_damaged_file_gives_up_what_is_readable(path, damage, least_kept):
    store(path, range(200))
    path.write_bytes(damage(path.read_bytes()))
    outbox = Outbox(path)
    assert [kind for kind, _ in outbox.notices] == ["queue_damaged"]
    assert path.with_name("outbox.db.damaged").exists()
    outbox.put(alerts([200]))
    outbox.close()
    *kept, last = take_all(Outbox(path))
    assert last == 200
    assert least_kept <= len(kept) < 200
    assert kept == sorted(set(kept))


def test_random_damage_never_stops_new_events_from_being_stored(path):
    store(path, range(30))
    original, generator = path.read_bytes(), random.Random(0)
    for _ in range(60):
        data = bytearray(original)
        for _ in range(3):  # page headers and the schema, where a byte does the most harm
            page = generator.choice([0, *range(0, len(data), 4096)])
            data[page + generator.choice([generator.randrange(24), generator.randrange(3800, 4096)])] ^= (
                1 << generator.randrange(8)
            )
        path.write_bytes(data)
        store(path, [1000])
        assert 1000 in take_all(Outbox(path))


def test_a_header_that_forbids_writing_costs_nothing(path):
    store(path, [0])
    data = path.read_bytes()
    path.write_bytes(data[:18] + b"\x06" + data[19:])
    store(path, [1])
    assert take_all(Outbox(path)) == [0, 1]


def test_a_file_of_another_format_is_set_aside(path):
    store(path, [0])
    with contextlib.closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA user_version = 2")
    assert "format 2" in Outbox(path).notices[0][1]


def test_a_deleted_file_is_written_again(path):
    outbox = Outbox(path)
    outbox.put(alerts([0]))
    path.unlink()
    outbox.put(alerts([1]))
    outbox.close()
    assert take_all(Outbox(path)) == [0, 1]


@pytest.mark.parametrize("from_the_start", [False, True])
def test_events_wait_in_memory_while_the_disk_is_full(path, monkeypatch, from_the_start):
    monkeypatch.setattr(outbox_module, "WRITE_INTERVAL_S", 0)
    store(path, [0])
    outbox = None if from_the_start else Outbox(path)
    with no_room():
        outbox = Outbox(path) if from_the_start else outbox
        outbox.put(alerts([1]))
        outbox.put(alerts([2]))
    assert "Cannot store" in outbox.error
    assert [kind for kind, _ in outbox.notices] == ["queue_not_stored"]
    assert len(outbox) == 3
    outbox.save_if_due()
    assert not outbox.error
    outbox.close()
    assert take_all(Outbox(path)) == [0, 1, 2]


def test_a_second_agent_is_refused(path):
    store(path, [0])
    with contextlib.closing(Outbox(path)), pytest.raises(UserError, match="Another agent"):
        Outbox(path)
