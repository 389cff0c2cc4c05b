"""The live agent's loop: take flows, score them, announce what changed, and keep the state folder current."""

import json
import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from edge_agent.delivery.connection import Endpoints
from edge_agent.delivery.publisher import Publisher
from edge_agent.delivery.systemd import notify
from edge_agent.errors import UserError
from edge_agent.events import Event
from edge_agent.features.activity import OBSERVATION, Activity
from edge_agent.files import replacing
from edge_agent.live.footprint import release
from edge_agent.live.keeper import Keeper
from edge_agent.live.memory import Memory
from edge_agent.live.shedding import Shedder, without_own
from edge_agent.live.tap import Batch, Tap
from edge_agent.live.warmup import warm_up
from edge_agent.pipeline import Pipeline, Policy
from edge_agent.site.folder import StateFolder
from edge_agent.site.learner import Learner

log = logging.getLogger(__name__)

REPEAT_SECONDS = 600.0  # a lasting trouble is reported no more often
STATUS_SECONDS = 60.0  # the status is written this often, and within two seconds of a change that matters
DISK_RETRY_SECONDS = 10.0
_NOTHING = np.zeros(0, OBSERVATION), np.zeros(0, np.float32), np.zeros(0, np.uint64)
_LOSSES = {
    "kernel_drops": "The kernel dropped {} packets, because the link is faster than this sensor.",
    "evicted_flows": "The flow table was full, so {} records were written early. No packet went uncounted.",
    "skipped_flows": "Overloaded: {} flows weren't scored. Scoring favours the quietest flows and samples the rest.",
}


class Agent:
    def __init__(
        self,
        tap: Tap,
        state: StateFolder,
        policy: Policy,
        publisher: Publisher | None,
        show: Callable[[list[Event]], None],
        model: Path | None = None,
        backend: str = "auto",
    ) -> None:
        self._tap, self._state, self._policy, self._publisher, self._show = tap, state, policy, publisher, show
        self._clock = tap.clock
        self._reported_at: dict[str, float] = {}
        self._reported_losses = dict.fromkeys(_LOSSES, 0)
        self._flows = self._alerts = 0
        self._version = version("cda-adn")
        self._activity, self._shedder = Activity(), Shedder()
        self._keeper = Keeper(state, model, backend, policy.schedule.windows, self.report)
        steps, has_profile = self._keeper.detector.layout.steps, self._keeper.profile is not None
        self._memory = Memory(state, policy.schedule, steps, has_profile, tap.clock)
        self._learner = self._memory.learner
        self._pipeline = Pipeline(policy, self._learner, self._memory.open_cases)
        self._headline: tuple[object, ...] = ()
        self._status_at = self._progress_told = self._disk_failed_at = -np.inf
        self._last_connection: list[Endpoints] = []  # of the run before, which the broker may still be closing
        with suppress(UserError):
            self._last_connection = state.read_status().get("connections", [])
        self.status: dict[str, Any] = {}
        self._is_status_due = False
        warm_up()
        self._adopt(tap.clock.time())
        release()

    @property
    def is_refitting(self) -> bool:
        return self._keeper.is_busy

    def run(self, stop: threading.Event) -> None:
        log.info("Capturing on %s; backend: %s.", self._tap.interface, self._keeper.detector.backend)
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
            self._memory.hasten()
            for write in (
                lambda: self._memory.save_incidents(self._pipeline.tracker, is_final=True),
                self._keeper.close,
                self._save_learning,
                lambda: self._publish_status("stopped"),
            ):
                self._disk_failed_at = -np.inf
                self._write(write)

    def step(self, batch: Batch) -> None:
        self._take_in(batch)
        self._learn(batch.now + (batch.notice.clock_step if batch.notice else 0))
        self._report_losses()
        self.show_delivery_health()
        self._publish_status(
            "blind" if self._tap.blindness else "watching" if self._pipeline.is_watching else "learning"
        )

    def _take_in(self, batch: Batch) -> None:
        self._score(batch.flows, batch.now)
        if notice := batch.notice:
            self._pipeline.tracker.shift_clock(notice.clock_step)
            self.report(notice.kind, notice.message)

    def _own_connections(self) -> list[Endpoints]:
        return [*self._last_connection, *(self._publisher.own_connections() if self._publisher else ())]

    def _score(self, flows: np.ndarray, now: float) -> None:
        flows = without_own(flows, self._own_connections())
        self._flows += len(flows)
        seen, scores, cases = _NOTHING
        if len(flows):
            started = time.monotonic()
            seen = self._shedder.fit(self._activity.observe(flows))
            scores, cases = self._pipeline.process(seen)
            self._shedder.took(len(seen), time.monotonic() - started)
        alerts = self._pipeline.alerts(now)
        events = [event for _, event in alerts]
        self._alerts += len(events)
        # Queued first, then journalled, then shown: whatever was shown survives a kill.
        self._send(events)
        if self._pipeline.is_watching:
            self._memory.note(seen, scores, cases, alerts)
        self._write(lambda: self._memory.save_incidents(self._pipeline.tracker))
        self._show(events)

    def _learn(self, now: float) -> None:
        if self._keeper.poll():
            self._adopt(now)
            self._memory.hasten()
            release()
        if self._keeper.is_busy:
            return
        self._write(self._keeper.save)
        if self._keeper.is_saved:  # until then, the old progress is the only copy of the flows that were taken
            self._write(self._save_learning)
        if self._learner.is_due:
            self._keeper.learn(self._learner.take(self._pipeline.tracker))
        elif not self._pipeline.is_watching and self._learner.progress >= self._progress_told + 0.1:
            self._progress_told = log_progress(self._tap.interface, self._learner)

    def _save_learning(self) -> None:
        if len(unlearned := self._keeper.unlearned()):
            unlearned.add(*self._learner.fresh.arrays())
            self._learner.fresh = unlearned
        self._memory.save_progress()

    def _adopt(self, now: float) -> None:
        if (profile := self._keeper.profile) is None:
            return
        if not self._pipeline.is_watching:
            log.info("Watching %s: %d devices known.", self._tap.interface, profile.baseline.device_count)
            self._learner.fitted(profile.age)
        self._learner.age = max(self._learner.age, profile.age)
        self._pipeline.use(self._keeper.detector, profile)
        for case_id in profile.accepted:
            self._pipeline.tracker.end_case(case_id, now)

    def _write(self, write: Callable[[], None]) -> None:
        """What isn't written now stays due."""
        if self._clock.monotonic() - self._disk_failed_at < DISK_RETRY_SECONDS:
            return
        try:
            write()
        except (OSError, UserError) as error:
            self._disk_failed_at = self._clock.monotonic()
            if self._may_repeat("disk_error"):
                cause = getattr(error, "strerror", error)
                self.report("disk_error", f"Can't write to {self._state.path}: {cause}. Still watching.")

    def _may_repeat(self, kind: str) -> bool:
        return self._clock.monotonic() - self._reported_at.get(kind, -np.inf) >= REPEAT_SECONDS

    def report(self, kind: str, message: str) -> None:
        log.warning("%s", message)
        self._reported_at[kind] = self._clock.monotonic()
        events = [self._policy.origin.health(self._clock.time(), kind, message)]
        self._send(events)
        self._show(events)

    def show_delivery_health(self) -> None:
        if self._publisher:
            self._show(self._publisher.take_health())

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
        }

    def _report_losses(self) -> None:
        counters = self._counters()
        for kind, words in _LOSSES.items():
            if counters[kind] > self._reported_losses[kind] and self._may_repeat(kind):
                self.report(kind, words.format(counters[kind] - self._reported_losses[kind]))
                self._reported_losses[kind] = counters[kind]

    def _publish_status(self, state: str) -> None:
        profile = self._keeper.profile
        self.status = status = {
            "sensor": self._policy.origin.sensor,
            "version": self._version,
            "state": state,
            "progress": 1.0 if profile or self._keeper.is_busy else round(self._learner.progress, 2),
            "interface": self._tap.interface,
            "backend": self._keeper.detector.backend,
            "model": self._keeper.detector.graph_hash[:12],
            "devices": profile.baseline.device_count if profile else 0,
            "open_incidents": len(self._pipeline.tracker.incidents),
            "threshold": round(self._pipeline.tracker.threshold, 2) if profile else None,
            "updated": self._clock.time(),
            "counters": self._counters(),
            **({"mqtt": self._publisher.stats()} if self._publisher else {}),
        }
        headline = (
            *(value for key, value in status.items() if key not in ("updated", "counters")),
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


def log_progress(interface: str, learner: Learner) -> float:
    log.info("Learning on %s: %.0f%% (%d flows).", interface, 100 * learner.progress, len(learner.fresh))
    return learner.progress
