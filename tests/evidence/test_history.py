import numpy as np

from edge_agent.evidence import history
from edge_agent.evidence.history import History, recall
from edge_agent.features.activity import OBSERVATION
from edge_agent.flows.record import IPV4_PREFIX, TCP

NOON = 1_800_000_000.0


def add(log, time, sources, peer, case=0):
    seen = np.zeros(len(sources), OBSERVATION)
    seen["src"]["device"], seen["dest"]["device"], seen["service"] = sources, peer, TCP << 17 | 22
    seen["flow"]["src_lo"], seen["flow"]["dest_lo"] = np.array(sources) + IPV4_PREFIX, IPV4_PREFIX + peer
    seen["flow"]["start"], seen["flow"]["src_bytes"] = time, 100
    log.add(seen, np.full(len(seen), case, np.uint64))


def test_it_answers_by_device_or_address_and_damage_costs_one_minute(tmp_path):
    log = History(tmp_path)
    for minute in range(-2, 3):
        for _ in range(2):
            add(log, NOON + 60 * minute, [5, 5, 6], 7, case=9 * (minute == 0))
        log.save(NOON + 60 * minute + 60)
    rows = recall(tmp_path, 5, NOON - 60, NOON + 60, {9})["rows"]
    assert [(row["flows"], row["bytes"], bool(row["incident"])) for row in rows] == [(4, 400, n == 1) for n in range(3)]
    assert (rows[0]["dest_ip"], rows[0]["service"]) == ("0.0.0.7", "TCP port 22")
    path = max(tmp_path.iterdir())
    path.write_bytes(path.read_bytes()[:30] + b"!" + path.read_bytes()[31:])
    assert len(recall(tmp_path, "0.0.0.7", NOON - 600, NOON + 600, ())["rows"]) == 8


def test_a_flood_gives_way_to_other_devices_and_the_oldest_hours_go(tmp_path, monkeypatch):
    monkeypatch.setattr(history, "MAX_BYTES", 100_000)
    log = History(tmp_path)
    for hour in range(10):
        now = NOON + 3600 * hour
        add(log, now, range(1000, 21_000), 7)
        add(log, now, [5], 6)
        add(log, now, range(30_000, 50_000), 7)
        log.save(now)
    found = recall(tmp_path, 5, now - 60, now, ())
    assert len(found["rows"]) == 1 and found["left_out"] == 40_001 - history.ROWS_A_MINUTE
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) <= 100_000
    assert not recall(tmp_path, 5, NOON - 60, NOON, ())["rows"]
