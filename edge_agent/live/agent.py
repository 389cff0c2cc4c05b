"""The live agent's loop: take flows, score them, announce what changed, and keep the state folder current."""

import json
import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from edge_agent.delivery.publisher import Publisher
from edge_agent.delivery.systemd import notify
from edge_agent.features.activity import OBSERVATION, Activity
from edge_agent.files import replacing
from edge_agent.incidents.alerts import Event
from edge_agent.live.keeper import Keeper
from edge_agent.live.memory import Memory
from edge_agent.live.shedding import Shedder, without_own
from edge_agent.live.tap import Tap
from edge_agent.pipeline import Pipeline, Policy
from edge_agent.site.folder import StateFolder

log = logging.getLogger(__name__)

REPEAT_SECONDS = 600.0  # a lasting trouble is reported no more often
STATUS_SECONDS = 60.0  # the status is written this often, and within two seconds of a change that matters
_NOTHING = np.zeros(0, OBSERVATION), np.zeros(0, np.float32), np.zeros(0, np.uint64)
_LOSSES = {
    "kernel_drops": "The kernel dropped {} packets, because the link is faster than this sensor.",
    "evicted_flows": "The flow table was full, so {} records were written early. No packet went uncounted.",
    "skipped_flows": "Overloaded: {} flows weren't scored. The quietest flows and a sample of the rest were.",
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
        self._reported_at: dict[str, float] = {}
        self._reported_losses = dict.fromkeys(_LOSSES, 0)
        self._flows = self._alerts = 0
        self._version = version("cda-adn")
        self._activity, self._shedder = Activity(), Shedder()
        self._keeper = Keeper(state, model, backend, policy.schedule.windows, self._report)
        self._memory = Memory(state, policy.schedule, self._keeper.detector.layout.steps)
        self._learner = self._memory.learner
        self._pipeline = Pipeline(policy, self._learner, self._memory.open_cases)
        self._headline: tuple[object, ...] = ()
        self._status_at = self._progress_told = -np.inf
        self.status: dict[str, Any] = {}
        self._adopt()

    def run(self, stop: threading.Event) -> None:
        self.step(self._tap.take(0))
        notify("READY=1")
        while not stop.is_set():
            self.step(self._tap.take(1.0))
            if time.monotonic() - self._tap.beat < 30:  # both threads are alive
                notify("WATCHDOG=1")
        notify("STOPPING=1")
        self._tap.stop()
        self._score(self._tap.take(0), time.time())
        self._keeper.poll(wait=True)
        self._keeper.close()
        with self._disk():
            self._memory.save_incidents(self._pipeline.tracker, is_final=True)
            self._keeper.save()
            self._memory.save_progress(force=True)
        self._publish_status("stopped")

    def step(self, flows: np.ndarray, now: float | None = None) -> None:
        now = time.time() if now is None else now
        while self._tap.notices:
            notice = self._tap.notices.popleft()
            self._pipeline.tracker.shift_clock(notice.clock_step)
            self._report(notice.kind, notice.message)
        self._score(flows, now)
        self._learn()
        self._report_losses()
        self._publish_status(
            "blind" if self._tap.blindness else "watching" if self._pipeline.is_watching else "learning"
        )

    def _score(self, flows: np.ndarray, now: float) -> None:
        if self._publisher and len(flows):
            flows = without_own(flows, self._publisher.own_connections())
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
        self._memory.note(seen, scores, cases, alerts)
        with self._disk():
            self._memory.save_incidents(self._pipeline.tracker)
        self._show(events)

    def _learn(self) -> None:
        has_changed = self._keeper.poll()
        if has_changed:
            self._adopt()
        if not self._keeper.is_busy:
            with self._disk():
                self._keeper.save()
                self._memory.save_progress(force=has_changed)
            if self._learner.is_due:
                self._keeper.learn(self._learner.take(self._pipeline.tracker))
        if (
            not self._pipeline.is_watching
            and not self._keeper.is_busy
            and self._learner.progress >= self._progress_told + 0.1
        ):
            self._progress_told = self._learner.progress
            log.info(
                "Learning on %s: %.0f%% (%d flows).",
                self._tap.interface,
                100 * self._learner.progress,
                len(self._learner.fresh),
            )

    def _adopt(self) -> None:
        if (profile := self._keeper.profile) is None:
            return
        if not self._pipeline.is_watching:
            log.info("Watching %s: %d devices known.", self._tap.interface, profile.baseline.device_count)
            self._learner.fitted(profile.age)
        self._learner.age = max(self._learner.age, profile.age)
        self._pipeline.use(self._keeper.detector, profile)
        for case_id in profile.accepted:
            self._pipeline.tracker.end_case(case_id, time.time())

    @contextmanager
    def _disk(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if self._may_repeat("disk_error"):
                self._report("disk_error", f"Can't write to {self._state.path}: {error.strerror}. Still watching.")

    def _may_repeat(self, kind: str) -> bool:
        return time.monotonic() - self._reported_at.get(kind, -np.inf) >= REPEAT_SECONDS

    def _report(self, kind: str, message: str) -> None:
        log.warning("%s", message)
        self._reported_at[kind] = time.monotonic()
        events = [self._policy.origin.health(time.time(), kind, message)]
        self._send(events)
        self._show(events)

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
                self._report(kind, words.format(counters[kind] - self._reported_losses[kind]))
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
            "updated": time.time(),
            "counters": self._counters(),
            **({"mqtt": self._publisher.stats()} if self._publisher else {}),
        }
        headline = (
            *(value for key, value in status.items() if key not in ("updated", "counters")),
            self._reported_losses.copy(),
        )
        waited = time.monotonic() - self._status_at
        if state == "stopped" or waited >= (2.0 if headline != self._headline else STATUS_SECONDS):
            self._headline, self._status_at = headline, time.monotonic()
            if self._publisher:
                self._publisher.set_status(status)
            with self._disk(), replacing(self._state.status) as file:
                file.write(json.dumps(status).encode())
