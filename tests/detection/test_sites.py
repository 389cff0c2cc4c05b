"""The packaged model, with its defaults, on sites that played no part in its training."""

import numpy as np
import pytest

from benchmarks.sites import Recorded, judge
from edge_agent.offline import calibrated
from tests import scenarios
from tests.shared_data import DATA, needs_data
from tests.traffic import POLICY, alerts_in, detector, run

AMBIGUOUS = "test-rare-beacon/rare-beacon"  # a few connections to port 443, which pass for checks for updates

# Self-taught: the attacks missed, and the most alerts on attacks and false alerts.
REAL_SITES = {
    "camera-flood": ([], 1, 0),
    "desktop": ([], 0, 1),
    "dnp3-outstation": ([], 2, 0),
    "dns-tunnel": ([], 1, 0),
    "exposed-pc": ([], 2, 0),
    "ipv6-lan": ([], 0, 5),
    "mirai-device": ([], 4, 0),
    "modbus-plant": ([], 3, 0),
    "mqtt-sensors": ([], 2, 0),
    "smart-home": ([], 2, 2),
    "smart-locks": ([], 0, 0),
    "torii-device": ([], 1, 0),
}


@pytest.mark.parametrize("kind", scenarios.KINDS)
def test_a_generated_site(kind, tmp_path):
    scenarios.Site(kind, seed=1).write_folder(tmp_path / kind, 24, scenarios.CASES)
    site = Recorded.read(tmp_path / kind)
    profile = calibrated(detector(), [site.normal])
    result = judge(detector(), profile, site, POLICY)
    assert result["attacks"] == len(scenarios.ATTACKS)
    assert set(result["missed"]) <= {f"{kind}/{AMBIGUOUS}"}
    assert result["true"] == result["attacks"] - len(result["missed"])
    assert result["false"] == 0 and result["flagged"] < 0.001

    for case in ("vertical-scan", "flood", "forged-flood", "arp-sweep"):
        (flows, _), labels = site.tests[f"{kind}/test-{case}"]
        first = np.datetime64(alerts_in(run(flows, site=profile))[0]["timestamp"][:-5])
        assert 0 < first.astype(float) / 1e6 - flows["start"][labels == case].min() <= 5, case


@needs_data
@pytest.mark.parametrize("name", REAL_SITES)
def test_a_real_site_that_teaches_itself(name):
    missed, most_true, most_false = REAL_SITES[name]
    result = judge(detector(), None, Recorded.read(DATA / "sites" / name), POLICY)
    assert result["missed"] == [f"{name}/{attack}" for attack in missed]
    assert result["true"] <= most_true and result["false"] <= most_false
    assert result["flagged"] < 0.02
