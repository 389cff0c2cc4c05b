import numpy as np
import pytest

from edge_agent.errors import UserError
from edge_agent.habits.baseline import Baseline
from edge_agent.habits.table import MEMORY_SECONDS
from edge_agent.inference.scorer import Scorer
from edge_agent.offline import calibrated
from edge_agent.site.site import MIN_FLOWS
from tests.traffic import HOUR, UNANSWERED, detector, flows, merged, observed, opened, plant, run, scan


def calibrate(*parts, **options):
    return calibrated(detector(), [merged(*parts)], **options)


def test_it_makes_do_with_the_minimum_and_names_it():
    assert calibrate(plant(0, HOUR)[:MIN_FLOWS]).habits.all["count"].sum() == MIN_FLOWS
    with pytest.raises(UserError, match="at least 50 flows and got 49"):
        calibrate(plant(0, HOUR)[: MIN_FLOWS - 1])


@pytest.mark.parametrize(
    "attack",
    [
        scan(100, 70),
        scan(3000, 70),
        scan(1430, 3000, 100),
        flows(np.arange(2500, 2800, 3), "10.0.0.11", "10.0.0.13", 23),
    ],
    ids=["a scan before the first fit", "and after it", "a scan that outnumbers the rest", "guessing"],
)
def test_a_blatant_attack_in_the_normal_traffic_is_left_out(attack):
    assert len(opened(run(plant(0, HOUR), attack, site=calibrate(plant(0, 2 * HOUR), attack)))) == 1


@pytest.mark.parametrize(
    "rare",
    [
        flows([5000], "10.0.0.11", "10.0.0.13", 22),
        flows([5000], "10.0.0.2", "10.0.0.11", src_packets=9000, dest_packets=9000, src_bytes=10**6, dest_bytes=10**7),
    ],
    ids=["one login", "one lasting connection"],
)
def test_rare_normal_traffic_is_learned(rare):
    assert opened(run(plant(0, 2 * HOUR), rare, site=calibrate(plant(0, 2 * HOUR))))
    assert not opened(run(plant(0, 2 * HOUR), rare, site=calibrate(plant(0, 2 * HOUR), rare)))


def sweep(start, source):
    return flows(start + np.arange(200), source, [f"10.0.0.{host}" for host in range(20, 220)], 23, **UNANSWERED)


@pytest.mark.parametrize(
    ("tolerated", "other"),
    [
        (scan(1000, 400, 1), scan(2000, 70, 1, "10.0.0.13", "10.0.0.2")),
        (sweep(1000, "10.0.0.11"), sweep(2000, "10.0.0.13")),
    ],
    ids=["ports", "hosts"],
)
def test_a_tolerated_scan_in_calibration_hides_no_other_scan(tolerated, other):
    site = calibrate(plant(0, HOUR), tolerated, is_vetted=True)
    assert [subject for _, subject in opened(run(plant(0, HOUR), tolerated, other, site=site))] == ["10.0.0.13"]


def test_the_operators_calibration_outlasts_what_the_agent_forgets():
    def yearly(time):
        return flows([time], "10.0.0.11", "10.0.0.13", 22)

    end = 2.2 * MEMORY_SECONDS
    later = plant(HOUR, end, 900), yearly(end - HOUR)
    assert not opened(run(*later, site=calibrate(plant(0, HOUR, 60), yearly(100))))
    assert opened(run(plant(0, HOUR, 60), yearly(100), *later)) == [("new_contact", "10.0.0.11")]


def test_no_fit_of_the_output_head_reaches_a_first():
    model, baseline = detector(), Baseline.of(observed(plant(0, HOUR)))
    other = model.heads._replace(output_bias=model.heads.output_bias + np.float32(9))  # rebuilds nothing rightly
    seen = observed(flows([0], "10.0.0.11", "10.0.0.13", 22), flows([1], "10.0.0.2", "10.0.0.11", dest_bytes=1500))
    (first, larger), (first_after, larger_after) = (
        Scorer(model, baseline, heads).score(seen).scores for heads in (model.heads, other)
    )
    assert first == first_after > 1 and larger < larger_after


def test_a_short_calibration_catches_a_login_to_a_neighbour():
    rng, devices = np.random.default_rng(0), [f"10.1.0.{number}" for number in range(10, 30)]
    once_each = [
        flows([rng.uniform(0, 1800)], device, f"10.0.0.{rng.integers(1, 200)}", port)
        for device in devices
        for port in (502, 1883, 443, 102, 4840, 8883)
    ]
    logins = [flows([2000 + 120 * number], devices[number], devices[number + 5], 22) for number in range(5)]
    assert [subject for _, subject in opened(run(*logins, site=calibrate(*once_each)))] == devices[:5]


def test_sparing_the_network_changes_no_score():
    model, seen = detector(), observed(plant(0, 600), scan(100), flows([50], "10.0.0.11", "10.0.0.13"))
    baseline = Baseline.of(observed(plant(0, HOUR)))
    scored, (_, windows) = (
        Scorer(model, baseline, model.heads).score(seen),
        Scorer(model, baseline, model.heads).windows(seen),
    )
    everything = model.scores(windows.rows[windows.members], (windows.window_of, windows.step_of), model.heads)[1]
    assert everything.max() > 1
    assert scored.scores == pytest.approx(everything, abs=1e-5)
