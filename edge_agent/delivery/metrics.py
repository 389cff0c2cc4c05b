"""The optional Prometheus endpoint: the agent's status, read at each scrape."""

from collections.abc import Callable, Iterator
from wsgiref.simple_server import WSGIServer

from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, InfoMetricFamily, Metric
from prometheus_client.registry import Collector

from edge_agent.errors import UserError

STATES = ("learning", "watching", "blind", "stopped")


def serve_metrics(address: str, status: Callable[[], dict]) -> WSGIServer:
    """Serves from background threads, which call `status`. A bare port listens on loopback only."""
    host, _, port = address.rpartition(":")
    if not (port.isdecimal() and len(port) <= 5 and int(port) <= 65535):
        raise UserError(f"The metrics address {address[:80]!a} is not valid. Give a port, or host:port.")
    registry = CollectorRegistry()
    registry.register(_StatusCollector(status))
    try:
        server, _ = start_http_server(int(port), host.strip("[]") or "127.0.0.1", registry)
    except (OSError, UnicodeError) as error:
        raise UserError(f"Cannot serve metrics on {address[:80]!a}: {error}. Give another address.") from None
    return server


class _StatusCollector(Collector):
    def __init__(self, status: Callable[[], dict]) -> None:
        self._status = status

    def collect(self) -> Iterator[Metric]:
        status = self._status()
        mqtt = status.get("mqtt") or {}
        labels = {key: str(status.get(key, "")) for key in ("sensor", "version", "interface", "backend")}
        yield InfoMetricFamily("cda_adn", "The agent", labels)

        states = GaugeMetricFamily("cda_adn_state", "1 for the state that the agent is in", labels=["state"])
        for state in STATES:
            states.add_metric([state], status.get("state") == state)
        yield states

        for name, meaning, value in (
            ("learning_progress_ratio", "How much of the learning is done", status.get("progress")),
            ("devices", "Devices known", status.get("devices")),
            ("open_incidents", "Incidents open now", status.get("open_incidents")),
            ("threshold", "The score above which a flow is flagged", status.get("threshold")),
            ("updated_timestamp_seconds", "When the agent last updated its status", status.get("updated")),
            ("mqtt_connected", "1 while connected to the broker", mqtt.get("connected")),
            ("mqtt_queued_events", "Events that the broker has not acknowledged", mqtt.get("queued")),
        ):
            if value is not None:
                yield GaugeMetricFamily(f"cda_adn_{name}", meaning, value)

        for name, count in {**status.get("counters", {}), "mqtt_dropped_events": mqtt.get("dropped")}.items():
            if count is not None:
                yield CounterMetricFamily(f"cda_adn_{name}", f"Count of {name.replace('_', ' ')}", count)
