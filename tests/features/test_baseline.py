import numpy as np
import pytest

from edge_agent.features.catalog import DEVIATIONS, FEATURES
from edge_agent.features.windows import Windower
from edge_agent.flows.record import TCP, UDP
from edge_agent.habits.baseline import Baseline
from tests.traffic import flows, observed, plant


def deviations(baseline, *parts):
    values = baseline.features(observed(*parts)).values
    return {name for name in DEVIATIONS if values[:, FEATURES.index(name)].max() > 0.2}


def test_what_the_baseline_was_made_from_does_not_deviate():
    normal = observed(plant(0, 3600))
    assert not Baseline.of(normal).features(normal).values[:, : len(DEVIATIONS)].max() > 1e-5


@pytest.mark.parametrize(
    ("flow", "expected"),
    [
        (flows([0], "10.0.0.11", "10.0.0.12"), {"new_peer", "new_service", "new_channel"}),
        (flows([0], "10.0.0.2", "10.0.0.11", 23), {"new_service", "new_channel", "new_site_service"}),
        (flows([0], "10.0.0.2", "10.0.0.77"), {"new_peer", "new_channel", "new_site_peer"}),
        (flows([0], "10.0.0.77", "10.0.0.11"), {"new_device", "new_peer", "new_service", "new_channel"}),
        (flows([0], "10.0.0.2", "10.0.0.11", dest_bytes=2000), {"odd_bytes_received", "odd_size_received"}),
    ],
)
def test_each_change_shows_in_its_own_features(flow, expected):
    assert deviations(Baseline.of(observed(plant(0, 3600))), flow) == expected


def test_each_flow_is_scored_behind_its_own_streams_past_whatever_the_batching():
    rng = np.random.default_rng(0)
    streams, seconds = rng.integers(-1, 4, 400), np.sort(rng.integers(0, 12, 400))
    rows, results = np.arange(1, 401, dtype=np.float32)[:, None], []
    for cuts in ([], np.searchsorted(seconds, [3, 4, 9])):
        windower, found = Windower(4, 1), []
        for batch in np.split(np.arange(400), cuts):
            windows = windower.cut(rows[batch], streams[batch], seconds[batch])
            content = windows.rows[windows.members[windows.window_of], 0]
            found += list(zip(content.tolist(), windows.step_of.tolist(), strict=True))
        results.append(found)
    assert results[0] == results[1]
    for flow, (window, step) in enumerate(results[0]):
        past = [0, 0, 0, *rows[: flow + 1][streams[: flow + 1] == streams[flow], 0]]
        assert window[: step + 1] == past[-step - 1 :]


def test_new_ports_are_no_news_only_between_hosts_that_always_change_them():
    def calls(ports, phone="10.0.0.30", **fields):
        return flows(60 * np.arange(len(ports)), phone, "10.0.0.3", ports, **({"proto": UDP} | fields))

    signalling = calls([5060] * 60, src_bytes=100)
    baseline = Baseline.of(observed(plant(0, 3600), calls(10000 + 2 * np.arange(60)), signalling))
    assert not deviations(baseline, calls([17000, 12344]))
    assert "odd_size_sent" in deviations(baseline, calls([5060]))  # the steady port keeps its own range
    for other in (calls([53]), calls([17000], proto=TCP), calls([17000], "10.0.0.11")):
        assert "new_service" in deviations(baseline, other)

    steady = Baseline.of(observed(plant(0, 3600), calls(np.tile(4001 + np.arange(20), 3))))
    assert "new_service" in deviations(steady, calls([4100]))


def test_a_habit_that_never_paused_may_slow_down():
    def polls(period):
        return flows(np.arange(0, 12 * 3600, period), "10.0.0.2", "10.0.0.11")

    assert not deviations(Baseline.of(observed(polls(10))), polls(300))
    assert "odd_visits" in deviations(Baseline.of(observed(polls(3600))), polls(300))
