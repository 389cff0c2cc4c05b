from dataclasses import replace

import numpy as np
import pytest

from calibration.score import flow_scores
from edge_agent.errors import UserError
from edge_agent.features.baseline import Baseline
from edge_agent.flows.record import IPV4_PREFIX
from edge_agent.inference.scorer import Scorer
from edge_agent.site.calibrate import MEMORY_SECONDS, MIN_FLOWS, calibrate, for_graph, learn
from edge_agent.site.profile import Profile
from edge_agent.site.sample import NOTE, Sample
from tests.traffic import UNANSWERED, detector, flows, observed, plant, scan


def ports_of(seen):
    return set(seen["flow"]["dest_port"].tolist())


def test_it_makes_do_with_the_minimum_and_names_it():
    seen = observed(plant(0, 3600))
    assert len(calibrate(detector(), seen[:MIN_FLOWS]).normal) == MIN_FLOWS
    with pytest.raises(UserError, match="at least 50 flows and got 49"):
        calibrate(detector(), seen[: MIN_FLOWS - 1])


@pytest.mark.parametrize(
    "attack",
    [scan(1000, 70), scan(1430, 3000, 100), flows(np.arange(500, 2000, 30), "10.0.0.11", "10.0.0.13", 23)],
    ids=["a scan", "a scan that outnumbers the rest", "guessing across blocks"],
)
def test_an_attack_in_the_normal_traffic_is_trimmed_and_nothing_else(attack):
    normal = plant(0, 3600)
    profile = calibrate(detector(), observed(normal, attack))
    assert len(normal) <= len(profile.normal) <= len(normal) + 2
    assert profile.threshold(1) < 1.3


def test_what_the_operator_vouches_for_is_kept_and_makes_nothing_else_lenient():
    profile, seen = calibrate(detector(), observed(plant(0, 3600))), observed(scan(4000, 70))
    notes = np.zeros(len(seen), NOTE)
    notes["trusted"] = True
    taught = learn(detector(), profile, Sample(seen, notes))
    assert len(taught.normal) == len(profile.normal) + 70 and taught.threshold(1) <= profile.threshold(1)


def sweep(start, source):
    return flows(start + np.arange(200), source, [f"10.0.0.{host}" for host in range(20, 220)], 23, **UNANSWERED)


@pytest.mark.parametrize(
    ("tolerated", "other"),
    [
        (scan(1000, 400, 1), scan(4000, 70, 1, "10.0.0.13", "10.0.0.2")),
        (sweep(1000, "10.0.0.11"), sweep(4000, "10.0.0.13")),
    ],
    ids=["ports", "hosts"],
)
def test_a_tolerated_scan_in_calibration_hides_no_other_scan(tolerated, other):
    profile = calibrate(detector(), observed(plant(0, 3600), tolerated), is_vetted=True)
    again, another = (
        Scorer(detector(), profile.baseline, profile.heads).score(observed(one)).scores for one in (tolerated, other)
    )
    assert again.max() < 0.1 and np.median(another) > profile.threshold(1)


def test_a_profile_survives_the_disk_and_another_graph(tmp_path):
    made = calibrate(detector(), observed(plant(0, 3600)))
    made.save(tmp_path / "profile.npz")
    loaded = Profile.load(tmp_path / "profile.npz")
    assert (loaded.normal == made.normal).all() and loaded.threshold(1) == made.threshold(1)
    assert for_graph(detector(), loaded, 100) is loaded
    refitted = for_graph(replace(detector(), graph_hash="another"), loaded, 100)
    assert (refitted.graph_hash, len(refitted.normal)) == ("another", len(made.normal))


def test_a_retired_device_is_forgotten_in_the_end():
    old = calibrate(detector(), observed(plant(0, 3600), flows(np.arange(0, 3600, 60), "10.0.0.9", "10.0.0.3", 8883)))
    later = observed(plant(0, 3600))
    for age, expected in ((MEMORY_SECONDS / 2, {502, 1883, 8883}), (MEMORY_SECONDS + 9, {502, 1883})):
        notes = np.zeros(len(later), NOTE)
        notes["age"] = age
        assert ports_of(learn(detector(), old, Sample(later, notes)).normal) == expected


def test_a_sample_keeps_rare_flows_and_extremes_under_any_flood():
    flood = flows(np.linspace(0, 9000, 90_000), "0.0.0.0", "10.0.0.3", 80, **UNANSWERED)
    flood["src_lo"] = IPV4_PREFIX + (11 << 24) + np.arange(len(flood))
    rare, largest = flows([4000], "10.0.0.2", "10.0.0.3", 22), flows([70], "10.0.0.2", "10.0.0.11", src_bytes=999)
    sample = Sample(limit=900)
    for batch in np.array_split(observed(plant(0, 9000, 2), flood, rare, largest), 100):
        sample.add(batch)
        assert len(sample) <= 900
    kept = sample.arrays()[0]["flow"]
    assert 22 in kept["dest_port"] and 999 in kept["src_bytes"]
    assert (kept["dest_port"] == 502).sum() > 150 and np.ptp(kept["end"][kept["dest_port"] == 1883]) > 7000


def test_sparing_the_network_changes_no_score():
    model, seen = detector(), observed(plant(0, 600), scan(100), flows([50], "10.0.0.11", "10.0.0.13"))
    scorer = Scorer(model, Baseline(observed(plant(0, 3600))), model.heads)
    features, windows = scorer.windows(seen)
    given, context = map(np.ascontiguousarray, np.split(windows.rows[windows.members], [len(model.layout.features)], 2))
    place = (windows.window_of, windows.step_of)
    everything = flow_scores(given[place], model.model(given, context, model.heads).reconstruction[place])[1]
    assert everything.max() > 1
    assert scorer.score_windows(seen, features, windows, model.heads).scores == pytest.approx(everything, abs=1e-5)
