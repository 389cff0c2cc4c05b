"""The optional Prometheus endpoint: the agent's status, read at each scrape."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from wsgiref.simple_server import WSGIServer

from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, InfoMetricFamily, Metric
from prometheus_client.registry import Collector

from edge_agent.errors import UserError

log = logging.getLogger(__name__)

RETRY_S = 5
STATES = ("learning", "watching", "blind", "stopped")


def serve_metrics(address: str, status: Callable[[], dict], report: Callable[[str, str], None]) -> WSGIServer | None:
    """Serves from background threads, which call `status`. A bare port listens on loopback only.

    If the address isn't to be had, this calls `report` with a health event's kind and message, and keeps trying.
    """
    host, _, port = address.rpartition(":")
    if not (port.isdecimal() and len(port) <= 5 and int(port) <= 65535):
        raise UserError(f"The metrics address {address[:80]!a} is not valid. Give a port, or host:port.")
    registry = CollectorRegistry()
    registry.register(_StatusCollector(status))

    def listen() -> WSGIServer:
        return start_http_server(int(port), host.strip("[]") or "127.0.0.1", registry)[0]

    try:
        return listen()
    except UnicodeError:
        raise UserError(f"The host name in the metrics address {address[:80]!a} is not valid.") from None
    except OSError as error:
        report("metrics_unavailable", f"Cannot serve metrics on {address[:80]!a}: {error.strerror}. Still trying.")
    threading.Thread(target=_keep_trying, args=(listen,), name="metrics", daemon=True).start()
    return None


def _keep_trying(listen: Callable[[], WSGIServer]) -> None:
    while True:
        time.sleep(RETRY_S)
        try:
            server = listen()
        except OSError:
            continue
        log.info("Serving metrics on port %d now.", server.server_port)
        return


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
