import contextlib
import http.client

import pytest
from prometheus_client.parser import text_string_to_metric_families

from edge_agent.delivery.metrics import serve_metrics
from edge_agent.errors import UserError
from tests.delivery.examples import STATUS


def scrape(server):
    with contextlib.closing(http.client.HTTPConnection(*server.server_address)) as connection:
        connection.request("GET", "/metrics")
        families = text_string_to_metric_families(connection.getresponse().read().decode())
    return {(sample.name, *sample.labels.values()): sample.value for family in families for sample in family.samples}


def test_a_bare_port_serves_the_current_status_on_loopback():
    status = {"threshold": None, "mqtt": None}
    with serve_metrics("0", lambda: status, pytest.fail) as server:
        assert server.server_address[0] == "127.0.0.1"
        assert scrape(server)["cda_adn_state", "watching"] == 0
        status.update(STATUS, interface='a"\nb')
        samples = scrape(server)
        server.shutdown()
    assert samples["cda_adn_state", "watching"] == 1
    assert samples["cda_adn_info", "cpu", 'a"\nb', "gateway-7", "0.1.0"] == 1
    assert samples["cda_adn_kernel_drops_total",] == 7
    assert samples["cda_adn_mqtt_dropped_events_total",] == 2
    assert samples["cda_adn_mqtt_queued_events",] == 3


@pytest.mark.parametrize("address", ["", "localhost", "70000", "localhost:-1"])
def test_bad_addresses(address):
    with pytest.raises(UserError, match="not valid"):
        serve_metrics(address, dict, pytest.fail)
