import json
import re
from importlib.resources import files
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator

from tests.delivery.examples import HEALTH, alert

SCHEMA = json.loads((files("edge_agent") / "alert.schema.json").read_text())
VALIDATOR = Draft202012Validator(SCHEMA, format_checker=Draft202012Validator.FORMAT_CHECKER)


def test_alerts_are_valid_with_extra_keys_and_without_optional_ones():
    Draft202012Validator.check_schema(SCHEMA)
    VALIDATOR.validate(alert(extra=1) | {"extra": 1})
    optional = ("in_iface", "src_port", "dest_port", "community_id")
    VALIDATOR.validate({key: value for key, value in alert().items() if key not in optional})


def test_the_documented_alert_is_valid():
    page = (Path(__file__).parents[2] / "docs/mqtt.md").read_text()
    VALIDATOR.validate(json.loads(re.search(r"```json\n(.*?)```", page, re.DOTALL)[1]))


@pytest.mark.parametrize(
    "event",
    [
        HEALTH,
        alert(state="closed"),
        alert(start="2027-01-02T09:29:42Z"),
        alert(reasons=[{}]),
        alert() | {"src_ip": "x"},
    ],
)
def test_other_things_are_not(event):
    assert not VALIDATOR.is_valid(event)
