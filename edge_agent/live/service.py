"""Sets the live agent up as a process: the lock, the signals, the broker and the metrics."""

import logging
import os
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from edge_agent.delivery.broker import Broker
from edge_agent.delivery.publisher import Publisher
from edge_agent.engine import Engine, Policy
from edge_agent.events import Event
from edge_agent.inference.scorer import Detector
from edge_agent.live.agent import Agent, log_progress
from edge_agent.live.footprint import return_large_arrays
from edge_agent.live.steering import Settings
from edge_agent.live.tap import Tap
from edge_agent.live.warmup import warm_up
from edge_agent.site.folder import StateFolder
from edge_agent.site.site import Site

log = logging.getLogger(__name__)


def _stop_on_signal() -> threading.Event:
    stop = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop.set())
    return stop


def serve(
    interface: str,
    state: StateFolder,
    settings: Settings,
    broker: Broker | None,
    show: Callable[[list[Event]], None],
    *,
    model: Path | None,
    backend: str,
    home_assistant: bool,
    metrics: str | None,
    read_again: Callable[[], Settings],
) -> None:
    """Runs until SIGTERM or SIGINT. SIGHUP has it read the settings again."""

    def show_if_possible(events: list[Event]) -> None:
        try:
            show(events)
        except OSError as error:
            if broker is None:
                raise
            log.warning("Standard output failed (%s); alerts go to the broker only from now on.", error.strerror)
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())

    return_large_arrays()
    sys.setswitchinterval(0.001)  # the tap needs the interpreter briefly but often
    tap = Tap(interface)
    with ExitStack() as stack:
        stack.enter_context(state.owned())
        publisher = None
        if broker:
            publisher = Publisher(broker, settings.policy.origin.sensor, state.outbox, home_assistant=home_assistant)
            publisher.mailbox.announce = tap.wake
        agent = Agent(tap, state, settings, publisher, show_if_possible, model, backend)
        if metrics:
            from edge_agent.delivery.metrics import serve_metrics

            serve_metrics(metrics, lambda: agent.status, agent.report)
        stack.enter_context(tap)
        stop = _stop_on_signal()
        signal.signal(signal.SIGHUP, lambda *_: agent.steering.reload_soon(read_again))
        if publisher:
            stack.callback(agent.show_delivery_health)  # closing the queue can fail too
            stack.enter_context(publisher)
        agent.run(stop)


def calibrate_live(detector: Detector, tap: Tap, policy: Policy) -> Site:
    """Listens until there is enough for a profile. An interrupt makes do with what has come."""
    engine, told = Engine(detector, policy, Site()), -1.0
    warm_up()

    def take(timeout: float) -> None:
        batch = tap.take(timeout)
        engine.step(batch.flows, batch.now, batch.operations)
        if batch.notice:
            log.warning("%s", batch.notice.message)

    with tap:
        stop = _stop_on_signal()
        while not engine.is_watching and not stop.is_set():
            if engine.progress >= told + 0.1:
                told = log_progress(tap.interface, engine)
            take(1.0)
        tap.stop()  # lasting connections may have given no record yet
        while tap.has_more:
            take(0)
    return engine.calibrate()
