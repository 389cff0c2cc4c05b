import numpy as np
import pytest

from edge_agent.habits.table import Habits
from edge_agent.rows import highest
from tests.traffic import DAY


@pytest.mark.parametrize(
    ("is_open_ended", "row", "days"),
    [
        (True, {}, 1),  # refused, and never back
        (True, {"first": -1}, 8),
        (True, {"count": 1}, 8),
        (True, {"count": 2}, 35),
        (False, {}, 35),
        (True, {"is_pinned": True}, 100),
    ],
)
def test_a_row_lives_as_long_as_it_has_earned(is_open_ended, row, days):
    habits, lived = Habits(limit=8), 0
    habits.place(np.array([7]))
    for name, value in row.items():
        habits.all[name] = value
    while len(habits) and lived < 100:
        lived += 1
        habits.forget(lived * DAY, (lived - 1) * DAY, np.array([is_open_ended]))
    assert lived == days


@pytest.mark.parametrize("count", range(-1, 8))
def test_the_highest_are_those_that_a_stable_sort_puts_last(count):
    values = np.array([3, 1, 3, 9, 1, 3])
    assert {*np.flatnonzero(highest(values, count))} == {*np.argsort(values, kind="stable")[::-1][: max(count, 0)]}
