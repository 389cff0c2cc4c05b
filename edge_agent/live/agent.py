"""The live agent's loop: take flows, score them, announce what changed, and keep the state folder current."""

import json
import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from edge_agent.control import verbs
from edge_agent.control.gateway import Gateway
from edge_agent.delivery.connection import Endpoints
from edge_agent.delivery.publisher import Publisher
from edge_agent.delivery.systemd import notify
from edge_agent.engine import Engine, Step
from edge_agent.errors import UserError
from edge_agent.events import Event
from edge_agent.evidence.witness import Witness
from edge_agent.files import replacing
from edge_agent.live.footprint import release
from edge_agent.live.models import ModelReloader
from edge_agent.live.recorder import Recorder
from edge_agent.live.shedding import Shedder, connections_in, without_own
from edge_agent.live.steering import Settings, Steering
from edge_agent.live.tap import Batch, Tap
from edge_agent.live.warmup import warm_up
from edge_agent.pieces import pieces_of
from edge_agent.site.folder import StateFolder
from edge_agent.store.codec import Profile
from edge_agent.store.database import DAMAGE
from edge_agent.store.store import Store

log = logging.getLogger(__name__)

REPEAT_SECONDS = 600.0  # a lasting trouble is reported no more often
STATUS_SECONDS = 60.0  # the status is written this often, and within two seconds of a change that matters
DISK_RETRY_SECONDS = 10.0
_LOSSES = {
    "kernel_drops": "The kernel dropped {} packets, because the link is faster than this sensor.",
    "evicted_flows": "The flow table was full, so {} records were written early. No packet went uncounted.",
    "skipped_flows": "Overloaded: {} flows weren't scored. Scoring favours the quietest flows and samples the rest.",
    "skipped_operations": "Overloaded: {} requests inside connections weren't judged. Writes and controls go last.",
    "dropped_habits": "The site has more habits than fit, so the {} least used were forgotten and may alert again.",
    "dropped_devices": "The site has more devices than fit, so {} of the briefest were forgotten.",
}


class Agent:
    def __init__(
        self,
        tap: Tap,
        state: StateFolder,
        settings: Settings,
        publisher: Publisher | None,
        show: Callable[[list[Event]], None],
        model: Path | None = None,
        backend: str = "auto",
    ) -> None:
        self._tap, self._state, self._publisher, self._print = tap, state, publisher, show
        self._clock, self._origin, mailbox = tap.clock, settings.policy.origin, publisher.mailbox if publisher else None
        self.steering = Steering(settings, state.ledger, mailbox, self._perform, self.report, self._clock)
        self._gateway = Gateway(state, backend, now=self._clock.time, pinned_model=model)
        self._witness = Witness(state, tap.recent, self._clock)
        self._reported_at: dict[str, float] = {}
        self._reported_losses = dict.fromkeys(_LOSSES, 0)
        self._flows = self._alerts = 0
        self._version = version("cda-adn")
        self._shedder, self._models = Shedder(), ModelReloader(state, model, backend, self.report)
        warm_up()
        self._unsent = self._resume(Store(state))
        self._headline: tuple[object, ...] = ()
        self._status_at = self._progress_told = self._disk_failed_at = -np.inf
        self._last_connection: list[Endpoints] = []  # of the run before, which the broker may still be closing
        with suppress(UserError):
            self._last_connection = connections_in(state.read_status())
        self.status: dict[str, Any] = {}
        self._is_status_due = False
        self._fitted_at: float | None = None
        release()

    def _resume(self, store: Store) -> list[Event]:
        """Carries on from what is stored. Returns the alerts that the last run may not have announced."""
        detector, contents = self._models.first(), store.load()
        profile = contents.profile or Profile()
        if contents.is_damaged:
            outcome = "using its backup for what is unreadable" if contents.profile else "learning anew"
            self.report("profile_damaged", f"{self._state.database} is damaged; setting it aside and {outcome}.")
        suspicions = [each for each in profile.suspicions if each.id not in contents.incidents]
        self.engine = Engine(detector, self.steering.policy, profile.site, [*contents.incidents.values(), *suspicions])
        self.engine.activity.resume(profile.counters)
        self._recorder = Recorder(store, contents, self.engine, self._clock, self.report)
        self.steering.steer(self.engine, self._recorder.decisions)
        return contents.unsent

    def run(self, stop: threading.Event) -> None:
        log.info("Capturing on %s; backend: %s.", self._tap.interface, self.engine.detector.backend)
        try:
            self.step(self._tap.take(0))
            notify("READY=1")
            while not stop.is_set():
                self.step(self._tap.take(1.0))
                if self._clock.monotonic() - self._tap.beat < 30:  # both threads are alive
                    notify("WATCHDOG=1")
        finally:
            notify("STOPPING=1")
            self.close()

    def close(self) -> None:
        """Scores the open conversations, and saves everything."""
        try:
            self._tap.stop()
            while self._tap.has_more:
                self._take_in(self._tap.take(0))
        finally:
            for write in (
                lambda: self._recorder.save_incidents(is_final=True),
                lambda: self._recorder.save_profile(is_final=True),
                lambda: self._witness.save(is_asked=True),
                lambda: self._publish_status("stopped"),
            ):
                self._disk_failed_at = -np.inf
                self._write(write)

    def step(self, batch: Batch) -> None:
        self._take_in(batch)
        self._keep_up()
        self._report_losses()
        self.show_delivery_health()
        self._publish_status("blind" if self._tap.blindness else "watching" if self.engine.is_watching else "learning")

    def _take_in(self, batch: Batch) -> None:
        self._judge(batch)
        if notice := batch.notice:
            self.engine.tracker.shift_clock(notice.clock_step)
            self.report(notice.kind, notice.message)

    def _own_connections(self) -> list[Endpoints]:
        return [*self._last_connection, *(self._publisher.own_connections() if self._publisher else ())]

    def _judge(self, batch: Batch) -> None:
        flows, operations = (
            without_own(records, self._own_connections()) for records in (batch.flows, batch.operations)
        )
        self._flows += len(flows)
        pieces = [*pieces_of(flows, batch.now, operations)]
        thin, judged = partial(self._shedder.fit, pieces=len(pieces)), 0
        seconds, fitted_at = 0.0, self.engine.site.fitted_at
        for piece in pieces:
            started = time.monotonic()
            step = self.engine.step(*piece, thin)
            judged, seconds = judged + len(step.seen), seconds + time.monotonic() - started
            self._announce(step)
        if self.engine.site.fitted_at == fitted_at:  # a refit says nothing about how fast flows are scored
            self._shedder.took(judged, seconds)

    def _announce(self, step: Step) -> None:
        """Stored, then queued, then shown: a kill at any point loses no alert and reuses no sequence number."""
        events, self._unsent = [*self._unsent, *step.events], []
        alerts = [event for event in events if "incident" in event]
        self._alerts += len(alerts)
        self._recorder.note(step)
        self._witness.note(step)
        self._write(lambda: self._recorder.save_incidents(alerts))
        self._write(lambda: self._witness.save(alerts))
        self._send(events)
        self._show(events)
        if alerts:
            self._write(self._recorder.save_incidents)

    def _keep_up(self) -> None:
        """Follows the operator and the learning."""
        engine = self.engine
        self._recorder.follow_operator()
        self.steering.take_commands()
        self.steering.steer(engine, self._recorder.decisions)
        if detector := self._models.changed():
            engine.use(detector, engine.site)
        self._write(self._recorder.save_profile)
        if engine.site.fitted_at != self._fitted_at:
            if self._fitted_at is None:
                log.info("Watching %s: %d devices known.", self._tap.interface, len(engine.site.inventory))
            self._fitted_at = engine.site.fitted_at
            release()
        if not engine.is_watching and abs(engine.progress - self._progress_told) >= 0.1:
            self._progress_told = log_progress(self._tap.interface, engine)

    def _perform(self, verb: verbs.AnyVerb, operator: str) -> Any:
        """A command from the broker."""
        if isinstance(verb, verbs.Rollout):  # on another thread, so it keeps to the state folder
            return self._gateway.perform(verb, operator)
        self._write(lambda: self._recorder.save_incidents(is_final=True))
        self._write(lambda: self._witness.save(is_asked=isinstance(verb, verbs.History)))
        self._write(lambda: self._recorder.save_profile(is_final=isinstance(verb, verbs.Relearn)))
        result = replace(self._gateway, live_site=self.engine.site, live_status=self.status).perform(verb, operator)
        self._recorder.follow_operator(has_acted=not verb.is_query)
        return result

    def _write(self, write: Callable[[], None]) -> None:
        """What isn't written now stays due."""
        if self._clock.monotonic() - self._disk_failed_at < DISK_RETRY_SECONDS:
            return
        try:
            write()
        except (OSError, UserError, *DAMAGE) as error:
            self._disk_failed_at = self._clock.monotonic()
            if self._may_repeat("disk_error"):
                cause = getattr(error, "strerror", error)
                self.report("disk_error", f"Can't write to {self._state.path}: {cause}. Still watching.")

    def _may_repeat(self, kind: str) -> bool:
        return self._clock.monotonic() - self._reported_at.get(kind, -np.inf) >= REPEAT_SECONDS

    def report(self, kind: str, message: str) -> None:
        log.warning("%s", message)
        self._reported_at[kind] = self._clock.monotonic()
        events = [self._origin.health(self._clock.time(), kind, message)]
        self._send(events)
        self._show(events)

    def show_delivery_health(self) -> None:
        if self._publisher:
            self._show(self._publisher.take_health())

    def _show(self, events: list[Event]) -> None:
        self.steering.log(events)
        self._print(events)

    def _send(self, events: list[Event]) -> None:
        if self._publisher:
            self._publisher.send(events)

    def _counters(self) -> dict[str, int]:
        tap = self._tap
        return {
            "packets": tap.decoder.frames,
            "flows": self._flows,
            "alerts": self._alerts,
            "kernel_drops": tap.kernel_drops,
            "undecoded_packets": sum(tap.decoder.undecoded.values()),
            "evicted_flows": tap.table.evicted,
            "skipped_flows": tap.skipped_flows + self._shedder.skipped,
            "skipped_operations": tap.skipped_operations + tap.dissector.dropped,
            "dropped_habits": self.engine.site.habits.dropped + self.engine.site.operations.dropped,
            "dropped_devices": self.engine.site.inventory.dropped,
            "skipped_evidence": self._witness.pcaps.skipped,
            "refused_commands": self.steering.refused,
        }

    def _report_losses(self) -> None:
        counters = self._counters()
        for kind, words in _LOSSES.items():
            if counters[kind] > self._reported_losses[kind] and self._may_repeat(kind):
                self.report(kind, words.format(counters[kind] - self._reported_losses[kind]))
                self._reported_losses[kind] = counters[kind]

    def _publish_status(self, state: str) -> None:
        engine = self.engine
        self.status = status = {
            "sensor": self._origin.sensor,
            "version": self._version,
            "state": state,
            "progress": round(engine.progress, 2),
            "interface": self._tap.interface,
            "backend": engine.detector.backend,
            "model": engine.detector.graph_hash[:12],
            "model_name": self._models.name,
            "devices": len(engine.site.inventory),
            "habits": len(engine.site.habits) + len(engine.site.operations),
            "open_incidents": len(engine.tracker.open),
            "threshold": round(engine.threshold, 2) if engine.is_watching else None,
            **self.steering.facts,
            "updated": self._clock.time(),
            "counters": self._counters(),
            **({"mqtt": self._publisher.stats()} if self._publisher else {}),
        }
        headline = (
            *(value for key, value in status.items() if key not in ("updated", "counters", "habits")),
            self._reported_losses.copy(),
        )
        waited = self._clock.monotonic() - self._status_at
        if state == "stopped" or waited >= (2.0 if headline != self._headline else STATUS_SECONDS):
            self._headline, self._status_at = headline, self._clock.monotonic()
            if self._publisher:
                self._publisher.set_status(status)
            self._is_status_due = True
        if self._is_status_due:
            self._write(self._save_status)

    def _save_status(self) -> None:
        with replacing(self._state.status, private=True) as file:
            file.write(json.dumps(self.status | {"connections": self._own_connections()[-1:]}).encode())
        self._is_status_due = False


def log_progress(interface: str, engine: Engine) -> float:
    log.info("Learning on %s: %.0f%% (%d flows).", interface, 100 * engine.progress, engine.site.flows)
    return engine.progress
