import json

import pytest

from edge_agent.delivery.eve import EveLog
from edge_agent.errors import UserError
from edge_agent.events import health_event


def alert(state, sentence):
    incident = {"id": "a1", "state": state, "kind": "arp_spoofing", "start": "then", "end": "now"}
    return {"event_type": "alert", "alert": {"signature": sentence, "severity": 1}, "incident": incident}


def events_in(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_an_incident_is_one_alert_under_a_fixed_name(tmp_path):
    health = health_event(0, "a", None, "blind", "two\nlines")
    given = [alert("open", "first"), alert("update", "second"), alert("close", "third"), health]
    EveLog(tmp_path / "eve.json").write(given)
    opened, updated, closed, last = events_in(tmp_path / "eve.json")
    assert opened["alert"]["signature"] == "CDA-ADN ARP spoofing" and opened["incident"]["summary"] == "first"
    assert opened["flow"] == {"start": "then", "end": "now"}
    assert [each["event_type"] for each in (opened, updated, closed)] == ["alert", "incident", "incident"]
    assert "alert" not in updated and last == health and given[0] == alert("open", "first")


def test_it_follows_rotation_and_outlives_a_fault(tmp_path, caplog):
    path = tmp_path / "logs" / "eve.json"
    with pytest.raises(UserError, match="--eve"):
        EveLog(path)
    path.parent.mkdir()
    log = EveLog(path)
    path.rename(tmp_path / "eve.json.1")
    log.write([alert("open", "after the move")])
    assert len(events_in(path)) == 1
    path.write_bytes(b"")
    log.write([alert("open", "after copytruncate")])
    assert len(events_in(path)) == 1
    path.parent.rename(tmp_path / "gone")
    for _ in range(2):
        log.write([alert("open", "lost")])
    assert len(caplog.records) == 1
