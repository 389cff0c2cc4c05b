import numpy as np

from edge_agent.protocols.backlog import Backlog
from edge_agent.protocols.record import OPERATION


def at(*times):
    operations = np.zeros(len(times), OPERATION)
    operations["time"] = times
    return operations


def test_what_was_taken_stays_as_it_was():
    backlog = Backlog(usual=2)
    backlog.add(at(1, 2))
    backlog.add(at())
    backlog.add(at(3, 4, 5))
    assert len(backlog.take(0)) == 0
    first = backlog.take(4)
    backlog.add(at(*range(6, 12)))
    second = backlog.take(np.inf)
    assert (first["time"].tolist(), second["time"].tolist(), len(backlog)) == ([1, 2, 3], [*range(4, 12)], 0)


def test_a_clock_that_stands_still_leaves_only_a_few_batches_behind():
    backlog = Backlog(usual=2)
    for _ in range(50):
        backlog.add(at(7, 7))
    assert (len(backlog.take(7)), len(backlog)) == (84, 16)
