"""The packaged model, with its defaults, on sites that played no part in its training."""

import numpy as np
import pytest

from benchmarks.detection import Site, judge
from edge_agent.features.activity import Activity
from edge_agent.incidents.alerts import Origin
from edge_agent.offline import Analysis
from edge_agent.pipeline import Policy
from edge_agent.site.calibrate import calibrate
from tests import scenarios
from tests.shared_data import DATA, needs_data
from tests.traffic import detector

AMBIGUOUS = "plant/test-rare-beacon/rare-beacon"  # three connections to port 443, which pass for checks for updates


def profile_of(flows):
    return calibrate(detector(), Activity().observe(flows))


@pytest.mark.parametrize("kind", scenarios.KINDS)
def test_a_generated_site(kind, tmp_path):
    scenarios.Site(kind, seed=1).write_folder(tmp_path / kind, 24, scenarios.CASES)
    site = Site.read(tmp_path / kind)
    profile = profile_of(site.normal)
    result = judge(detector(), profile, site, 1.0)
    assert result["attacks"] == len(scenarios.ATTACKS)
    assert set(result["missed"]) <= {AMBIGUOUS}
    assert result["true"] == result["attacks"] - len(result["missed"])
    assert result["false"] == 0 and result["flagged"] < 0.001

    for case in ("vertical-scan", "flood", "forged-flood", "arp-sweep"):
        flows, labels = site.tests[f"{kind}/test-{case}"]
        steps = Analysis(detector(), profile, Policy(Origin("test"))).run([Activity().observe(flows)])
        first = min(np.datetime64(alert["timestamp"][:-5]) for step in steps for alert in step.alerts)
        assert 0 < first.astype(float) / 1e6 - flows["start"][labels == case].min() <= 5, case


@needs_data
def test_the_real_sites():
    sites = [Site.read(folder) for folder in sorted((DATA / "sites").iterdir()) if folder.is_dir()]
    results = [judge(detector(), profile_of(site.normal), site, 1.0) for site in sites]
    assert not [name for result in results for name in result["missed"]]
    assert sum(result["true"] for result in results) <= 36 and sum(result["false"] for result in results) <= 8
    assert np.mean([result["flagged"] for result in results]) <= 0.01
    assert np.nanmean([result["mcc"] for result in results]) >= 0.9
