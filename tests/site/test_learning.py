"""Learning as a live agent does it, on traffic time."""

import numpy as np
import pytest

from edge_agent import offline
from edge_agent.features.activity import Activity
from edge_agent.incidents.alerts import Origin
from edge_agent.pipeline import Policy
from edge_agent.site.learner import Schedule
from tests.traffic import T0, detector, flows, merged, plant, scan

DAY = 86400


@pytest.fixture
def run(monkeypatch):
    def run(*parts, **schedule):
        profiles, learn = [], offline.learn
        monkeypatch.setattr(offline, "learn", lambda *given: profiles.append(learn(*given)) or profiles[-1])
        analysis = offline.Analysis(detector(), None, Policy(Origin("test"), schedule=Schedule(**schedule)))
        steps = list(analysis.run(map(Activity().observe, np.array_split(merged(*parts), 50))))
        return profiles, steps

    return run


def opened(steps):
    return [alert for step in steps for alert in step.alerts if alert["incident"]["state"] == "open"]


def test_a_quiet_site_has_a_profile_after_an_hour_and_is_refitted_through_the_day(run):
    profiles, steps = run(plant(0, 1.6 * DAY, 60))
    assert [round(profile.age / 3600) for profile in profiles] == [1, 2, 4, 8, 14, 20, 24, 30, 36]
    assert not opened(steps)


def test_a_busy_site_has_one_after_k_windows(run):
    profiles, steps = run(plant(0, 600, 1), windows=20)
    assert len(profiles[0].normal) == 20 * detector().layout.steps
    assert sum(len(step.scores) for step in steps) == len(plant(0, 600, 1))


def test_slow_drift_is_followed(run):
    times = np.arange(0, 8 * DAY, 240)
    growth = 4 ** (times / times[-1])
    uploads = flows(times, "10.0.0.11", "10.0.0.4", 1883, src_bytes=1000 * growth)
    assert not opened(run(plant(0, 8 * DAY, 900), uploads)[1])
    uploads["src_bytes"] = np.where(times < 4 * DAY, 1000, 4000)
    assert opened(run(plant(0, 8 * DAY, 900), uploads)[1])


@pytest.mark.parametrize("start", [3 * 3600, 2 * DAY])
def test_a_long_attack_never_becomes_normal(run, start):
    beacon = flows(np.arange(start, 5 * DAY, 600), "10.0.0.11", "203.0.113.9", 6667)
    profiles, steps = run(plant(0, 5 * DAY, 600), beacon)
    assert len(opened(steps)) == 1
    assert all(6667 not in profile.normal["flow"]["dest_port"] for profile in profiles)
    last = [step for step in steps if len(step.seen)][-1]
    assert last.seen["flow"]["end"][-1] > T0 + 4.9 * DAY
    assert last.cases[last.seen["flow"]["dest_port"] == 6667].all()


def test_a_busy_sites_slower_habits_are_learned_though_they_miss_the_first_profile(run):
    historian = flows(np.arange(200, 3 * 3600, 240), "10.0.0.4", "10.0.0.11")
    profiles, steps = run(plant(0, 3 * 3600, 1), historian, scan(300), windows=10)
    assert profiles[0].age < 30
    assert [alert["src_ip"] for alert in opened(steps)] == ["10.0.0.11"]
