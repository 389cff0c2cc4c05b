import json
import re
from pathlib import Path

import pytest

from edge_agent.delivery.metrics import serve_metrics
from tests.delivery.examples import STATUS
from tests.delivery.test_metrics import scrape


def test_the_dashboard_asks_only_for_metrics_that_the_agent_serves():
    dashboard = json.loads((Path(__file__).parents[2] / "deploy/grafana-dashboard.json").read_text())
    queries = " ".join(target["expr"] for panel in dashboard["panels"] for target in panel["targets"])
    with serve_metrics("0", lambda: STATUS, pytest.fail) as server:
        samples = scrape(server)
        server.shutdown()
    asked = {*re.findall(r"cda_adn_\w+", queries)}
    assert len(asked) > 10 and asked <= {name for name, *_ in samples}
    assert all(("cda_adn_state", state) in samples for state in re.findall(r'state="(\w+)"', queries))
