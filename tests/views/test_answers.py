import csv
import io

import pytest

from edge_agent.commands.asking import show_rows
from edge_agent.control.messages import Answer
from edge_agent.errors import UserError
from edge_agent.views import answers
from edge_agent.views.status import CRITICAL, OK, WARNING, health_of

NAMES = ["\x1b[2Jplc\r\n", "=cmd|' /C calc'!A0", " @SUM(1)", "\t-1", 'a;"+1', "\u202eevil", "\ud800"]


def test_hostile_names_stay_text_in_the_terminal_and_in_csv():
    rows, out = [{"name": name, "offers": [name], name: 1} for name in NAMES], io.StringIO()
    lines = [*answers.table_lines(rows, answers.DEVICES), *(line for row in rows for line in answers.fact_lines(row))]
    assert len(lines) == 1 + 4 * len(NAMES) and all(line.isprintable() for line in lines)
    answers.write_csv(rows, out)
    table = list(csv.reader(io.StringIO(out.getvalue())))
    assert len(table) == 1 + len(NAMES) and table[2][0] == "'" + NAMES[1]
    for cell in (part for line in table for whole in line for part in whole.split(";")):
        assert cell.isprintable() and not cell.lstrip(' "').startswith(tuple("=+-@"))


def test_one_sensors_nonsense_hides_no_other_sensors_answer(capsys):
    given = [Answer("a", "done", 7), Answer("b", "done", [{"name": "plc", "sensor": "a"}])]
    with pytest.raises(UserError, match="1 of 2"):
        show_rows({"json": False, "csv": False}, given, answers.DEVICES)
    assert capsys.readouterr().out.split() == ["SENSOR", "NAME", "b", "plc"]


@pytest.mark.parametrize(
    ("facts", "level"),
    [
        ({}, OK),
        ({"state": "learning"}, WARNING),
        ({"mqtt": {"connected": False, "last_error": ""}}, WARNING),
        ({"state": "blind"}, CRITICAL),
        ({"updated": 0}, CRITICAL),
    ],
)
def test_the_check_for_monitoring(facts, level):
    assert health_of({"state": "watching", "updated": 990, "devices": 3, "open_incidents": 1} | facts, 1000)[0] == level
