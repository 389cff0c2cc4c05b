"""Learning as a live agent does it, on traffic time."""

import numpy as np
import pytest

from edge_agent.flows.record import UDP
from edge_agent.habits.table import Habits
from edge_agent.site.site import Schedule, Site
from tests.traffic import (
    DAY,
    HOUR,
    T0,
    UNANSWERED,
    alerts_in,
    engine_for,
    feed,
    flows,
    in_pieces,
    merged,
    opened,
    plant,
    run,
    scan,
)

SETTLED = 26 * HOUR


def test_a_quiet_site_has_a_profile_after_an_hour_and_is_refitted_through_the_day():
    engine, fits = engine_for(), set()
    for piece in in_pieces(plant(0, 1.6 * DAY, 60), pieces=100):
        assert not feed(engine, piece)
        fits.add(engine.site.fitted_at)
    assert [round(age / HOUR) for age in sorted(fits - {None})] == [1, 2, 2, 3, 5, 8, 11, 17, 23, 24, 30, 36]


def test_a_busy_site_has_one_after_k_windows():
    engine = engine_for(schedule=Schedule(windows=20))
    feed(engine, plant(0, 45, 1))
    assert 160 <= engine.site.habits.all["count"].sum() <= 165


def test_batching_changes_nothing_while_it_learns():
    traffic = (
        plant(0, 2 * DAY, 60),
        scan(5 * HOUR),
        flows(np.arange(SETTLED, 2 * DAY, 600), "10.0.0.12", "203.0.113.9", 6667),
    )
    assert run(*traffic) == run(*traffic, pieces=97) != []


def uploads(growth, days):
    times = np.arange(0, days * DAY, 240)
    return plant(0, days * DAY, 900), flows(times, "10.0.0.11", "10.0.0.4", 1883, src_bytes=1000 * growth(times / DAY))


def test_slow_drift_is_followed_but_neither_a_jump_nor_a_creep():
    assert not opened(run(*uploads(lambda day: 4 ** (day / 8), 8)))
    assert not opened(run(*uploads(lambda day: 1.02**day, 100)))
    assert opened(run(*uploads(lambda day: np.where(day < 4, 1, 4), 8))) == [("unusual_volume", "10.0.0.11")]
    assert opened(run(*uploads(lambda day: 1.5 ** np.maximum(day - 2, 0), 9))) == [("creep", "10.0.0.11")]


def test_a_sweep_that_grows_by_the_day_is_reported():
    rounds = [(time, int(1.5 ** max(time / DAY - 2, 0))) for time in range(0, 10 * DAY, 1800)]
    sweeps = [
        flows(time + np.arange(count), "10.0.0.11", [f"10.2.0.{n + 1}" for n in range(count)], 80)
        for time, count in rounds
    ]
    assert opened(run(plant(0, 10 * DAY, 900), *sweeps)) == [("new_contact", "10.0.0.11"), ("host_sweep", "10.0.0.11")]


@pytest.mark.parametrize("start", [3 * HOUR, 2 * DAY])
def test_a_long_attack_never_becomes_normal(start):
    engine, beacon = engine_for(), flows(np.arange(start, 5 * DAY, 600), "10.0.0.11", "203.0.113.9", 6667)
    assert len(opened(feed(engine, plant(0, 5 * DAY, 600), beacon))) == 1
    (incident,) = engine.tracker.open
    assert incident.flows == len(beacon) and incident.last > T0 + 4.9 * DAY
    assert not engine.site.habits.all["count"][engine.site.habits.all["service"] & 0xFFFF == 6667].any()


def backups(days, size=3e6):
    return flows(
        np.array(days) * DAY + 2 * HOUR,
        "10.0.0.11",
        "10.0.0.8",
        22,
        src_bytes=size,
        src_packets=size / 1400,
        dest_packets=size / 2800,
    )


def test_a_nightly_job_is_one_incident_that_hides_neither_its_growth_nor_an_attack():
    login = flows([8 * DAY + 2.2 * HOUR], "10.0.0.11", "10.0.0.12", 22)
    alerts = alerts_in(run(plant(0, 9 * DAY, 300), backups(range(2, 9)), backups([7.3], 3e9), login))
    assert [kind for kind, _ in opened(alerts)] == ["unusual_volume", "new_contact"]
    assert any("3,000,000,000 bytes" in reason["text"] for alert in alerts for reason in alert["incident"]["reasons"])
    assert len(alerts) <= 13


def test_an_open_incident_hides_no_sweep_on_the_same_service():
    habit = flows(np.arange(SETTLED, 2 * DAY, 300), "10.0.0.11", "10.0.0.8", 22)
    sweep = flows(
        40 * HOUR + np.arange(200) / 5, "10.0.0.11", [f"10.2.0.{n + 1}" for n in range(200)], 22, **UNANSWERED
    )
    assert [kind for kind, _ in opened(run(plant(0, 2 * DAY, 300), habit, sweep))] == ["new_contact", "host_sweep"]


def test_each_of_three_strangers_is_named():
    strangers = [f"10.0.0.7{number}" for number in range(3)]
    visits = flows(SETTLED + np.array([0, 9, 43]), strangers, "10.0.0.11")
    assert opened(run(plant(0, SETTLED + HOUR, 60), visits)) == [("new_device", stranger) for stranger in strangers]


def test_a_busy_sites_slower_habits_are_learned_though_they_miss_the_first_profile():
    historian = flows(np.arange(200, 3 * HOUR, 240), "10.0.0.4", "10.0.0.11")
    assert opened(run(plant(0, 3 * HOUR, 1), historian, scan(300), schedule=Schedule(windows=10))) == [
        ("port_scan", "10.0.0.11")
    ]


def test_devices_that_are_switched_on_late_on_the_first_day_raise_nothing():
    def sensors(start):
        return [
            flows(np.arange(start + number, 2 * DAY, 300), f"10.0.1.{number + 1}", "10.0.0.3", 1883)
            for number in range(20)
        ]

    assert not opened(run(plant(0, 2 * DAY, 60), *sensors(9 * HOUR)))
    assert len(opened(run(plant(0, 2 * DAY, 60), *sensors(30 * HOUR)))) <= 4


def test_browsing_is_ordinary_where_a_person_sits_but_a_large_upload_is_not():
    rng = np.random.default_rng(0)
    times = np.sort(np.concatenate([day * DAY + rng.uniform(9 * HOUR, 12 * HOUR, 600) for day in range(3)]))
    servers = [f"{20 + number % 70}.{number // 70}.1.1" for number in rng.zipf(1.1, len(times)) % 9000]
    sizes = rng.lognormal(9, 2, len(times))
    browsing = flows(
        times,
        "10.0.0.50",
        servers,
        443,
        src_bytes=900 + sizes / 50,
        dest_bytes=sizes,
        dest_packets=5 + sizes / 1400,
        src_packets=6 + sizes / 3000,
    )
    look_ups = flows(
        times - 0.1, "10.0.0.50", "10.0.0.1", 53, proto=UDP, src_packets=1, dest_packets=1, src_bytes=70, dest_bytes=130
    )
    upload = flows(
        [2.8 * DAY],
        "10.0.0.50",
        "198.51.100.7",
        443,
        src_bytes=2e9,
        src_packets=1.4e6,
        dest_packets=7e5,
        dest_bytes=4e7,
    )
    assert opened(run(plant(0, 3 * DAY, 60), browsing, look_ups, upload)) == [("unusual_volume", "10.0.0.50")]


def test_each_sensitivity_has_its_own_threshold_and_a_tidy_week_does_not_lower_the_default():
    engines = [engine_for(false_alerts_per_day=rate) for rate in (0.1, 1, 10, 1000)]
    before = [engine.threshold for engine in engines]
    for engine in engines:
        assert not feed(engine, plant(0, 7 * DAY, 300))
    after = [engine.threshold for engine in engines]
    assert after == sorted(set(after), reverse=True) and after[1:] == before[1:]


def test_loud_attacks_buy_no_cover_for_a_quiet_one():
    loud = [
        flows([SETTLED + 2 * HOUR * n], f"10.0.0.7{n}", f"10.0.2.{n}", 22, src_bytes=1e9, src_packets=1e6)
        for n in range(8)
    ]
    quiet = flows([2 * DAY + HOUR], "10.0.0.11", "10.0.0.12", 22)
    assert opened(run(plant(0, 2.1 * DAY, 60), *loud, quiet))[-1] == ("new_contact", "10.0.0.11")


def test_a_full_table_keeps_the_sites_own_habits_and_counts_what_it_loses():
    engine = engine_for(Site(habits=Habits(limit=1 << 15)))
    flood = flows(
        2 * HOUR + np.arange(60_000) / 1000, "10.0.0.11", "10.0.0.12", 1 + np.arange(60_000) % 32_000, **UNANSWERED
    )
    flood["dest_lo"] += np.arange(60_000, dtype=np.uint64) // 32_000
    assert len(opened(feed(engine, plant(0, 3 * HOUR), flood))) == 1
    assert (engine.site.habits.all["count"] > 1).sum() == 6 and engine.site.habits.dropped == 0


def test_a_floods_forged_sources_are_soon_forgotten():
    engine, sources = engine_for(), [f"198.18.{n // 250}.{n % 250 + 1}" for n in range(2000)]
    flood = [flows([SETTLED + n / 500], source, "10.0.0.2", 80, **UNANSWERED) for n, source in enumerate(sources)]
    feed(engine, merged(plant(0, SETTLED + HOUR, 60), *flood))
    assert engine.site.habits.all["from_outside"].sum() < len(sources) / 10
    feed(engine, plant(SETTLED + HOUR, 3 * DAY, 60))
    assert not engine.site.habits.all["from_outside"].any()


def test_a_person_is_no_cover_for_hammering_one_server():
    times = np.sort(np.concatenate([day * DAY + np.arange(9 * HOUR, 12 * HOUR, 20) for day in range(3)]))
    servers = [f"{20 + number % 70}.{number // 70}.1.1" for number in range(len(times))]
    usual = plant(0, 3 * DAY, 300), flows(times, "10.0.0.50", servers, 443, dest_bytes=9000, dest_packets=12)
    hammering = flows(2 * DAY + 11 * HOUR + np.arange(0, 900, 0.5), "10.0.0.50", "99.9.9.9", 80)
    assert [subject for _, subject in opened(run(*usual, hammering))] == ["10.0.0.50"]


def test_a_lasting_connection_may_move_to_another_server_of_its_cloud():
    def line(start, end, server):
        lasting = {"continued": True, "src_flags": 0x18, "dest_flags": 0x18, "src_port": 40000}
        sizes = {"src_packets": 2, "dest_packets": 1, "src_bytes": 150, "dest_bytes": 85}
        return flows(np.arange(start, end, 60), "10.0.0.50", server, 8883, **lasting, **sizes)

    sizes = {"src_packets": 12, "dest_packets": 10, "src_bytes": 1900, "dest_bytes": 5200}
    handshake = flows([9 * DAY], "10.0.0.50", "99.9.9.8", 8883, src_flags=0x1A, dest_flags=0x1A, **sizes)
    before, after = line(0, 9 * DAY, "99.9.9.9"), line(9 * DAY + 60, 11 * DAY, "99.9.9.8")
    assert not opened(run(plant(0, 11 * DAY, 900), before, handshake, after))
