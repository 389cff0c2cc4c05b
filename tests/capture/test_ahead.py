import os
import subprocess
import sys
import threading
from itertools import count

import pytest

from edge_agent.capture import files
from edge_agent.capture.ahead import read_ahead
from edge_agent.errors import UserError
from edge_agent.files import DEMO


@pytest.fixture(autouse=True)
def two_cores(monkeypatch):
    monkeypatch.setattr(os, "process_cpu_count", lambda: 2)


def test_a_second_core_changes_no_batch(monkeypatch):
    def batches():
        kept = list(files.stream_traffic(DEMO))
        return [(batch.flows.tolist(), batch.operations.tolist()) for batch in kept]

    monkeypatch.setattr(files, "BATCH_FLOWS", 100)
    with_two = batches()
    monkeypatch.setattr(os, "process_cpu_count", lambda: 1)
    assert len(with_two) > 10
    assert with_two == batches()


def test_an_error_comes_after_the_items_before_it():
    def damaged():
        yield from range(5)
        raise UserError("damaged")

    taken = []
    with pytest.raises(UserError, match="damaged"):
        for item in read_ahead(damaged()):
            taken.append(item)
    assert taken == [0, 1, 2, 3, 4]


def test_leaving_early_ends_the_thread_and_closes_the_source():
    source, before = (number for number in count()), (threading.active_count(), sys.getswitchinterval())
    items = read_ahead(source)
    assert [next(items), next(items)] == [0, 1]
    items.close()
    assert (threading.active_count(), sys.getswitchinterval()) == before
    assert next(source, None) is None


def test_a_program_may_end_in_the_middle():
    program = """
import itertools, os
from edge_agent.capture.ahead import read_ahead
os.process_cpu_count = lambda: 2
items = read_ahead(number for number in itertools.count())
next(items)
"""
    run = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=60)
    assert (run.returncode, run.stderr) == (0, b"")
