"""Keeps the store as current as a restart needs it, and no more often than flash can bear."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress

from edge_agent.engine import Engine, Step
from edge_agent.events import Event
from edge_agent.live.tap import Clock
from edge_agent.site.folder import stamp
from edge_agent.store.codec import Profile
from edge_agent.store.database import DAMAGE
from edge_agent.store.decisions import Decision, profile_revision, verdicts
from edge_agent.store.store import Contents, Store, Transaction

TIMELINE_SECONDS = 30 * 86400.0
_SOONEST_SAVE, _LATEST_SAVE = 5.0, 3600.0
_SECONDS_A_HABIT = 0.1  # a large site is saved less often
_BACKUP_SECONDS = 86400.0

Report = Callable[[str, str], None]  # a health event's kind and message


class Recorder:
    def __init__(self, store: Store, contents: Contents, engine: Engine, clock: Clock, report: Report) -> None:
        self._store, self._engine, self._clock, self._report = store, engine, clock, report
        self.timeline = (contents.profile or Profile()).timeline
        self._decisions, self._stamp = contents.decisions, stamp(store.state.database)
        self._needs_rewrite = contents if contents.is_damaged or contents.is_migrated else None
        self._grown: dict[int, float] = {}  # incidents that the store is behind on, and when that is to be made good
        self._has_unsent = bool(contents.unsent)
        self._saved_at, self._saved, self._backed_up_age = clock.monotonic(), self._progress, engine.site.age
        self._apply_verdicts()

    @property
    def _progress(self) -> tuple[int, float | None, str]:
        site = self._engine.site
        return site.flows, site.fitted_at, site.graph_hash

    @property
    def decisions(self) -> Sequence[Decision]:
        return self._decisions

    def note(self, step: Step) -> None:
        if len(step.seen):
            self.timeline.add(step.seen["flow"]["end"], step.scores)
        now, incidents = self._clock.monotonic(), self._engine.tracker.register.incidents
        for case in self._engine.tracker.take_changed():
            lifetime = incidents[case].end - incidents[case].start if case in incidents else 0.0
            self._grown.setdefault(case, now + min(max(lifetime / 4, 2.0), _LATEST_SAVE))
        self._grown |= {int(event["incident"]["id"], 16): now for event in step.events if "incident" in event}

    def save_incidents(self, unsent: Sequence[Event] = (), is_final: bool = False) -> None:
        """`unsent` is about to be announced. Until the next call, a restart would announce it again."""
        now, incidents = self._clock.monotonic(), self._engine.tracker.register.incidents
        due = [case for case, when in self._grown.items() if when <= now or is_final]
        if not (due or unsent or self._has_unsent):
            return

        def write(transaction: Transaction) -> None:
            kept = [incidents[case] for case in due if case in incidents]
            transaction.put_incidents(kept, forgotten=[case for case in due if case not in incidents])
            transaction.put_unsent(unsent)

        if self._write(write):
            self._has_unsent = bool(unsent)
            for case in due:
                del self._grown[case]

    def save_profile(self, is_final: bool = False) -> None:
        site = self._engine.site
        wait = max(min(max(site.age / 10, _SOONEST_SAVE), _LATEST_SAVE), len(site.habits) * _SECONDS_A_HABIT)
        is_due = is_final or self._clock.monotonic() - self._saved_at >= wait or self._progress[1:] != self._saved[1:]
        if not ((is_due and self._progress != self._saved) or self._needs_rewrite):
            return

        def write(transaction: Transaction) -> None:
            if profile_revision(transaction.decisions()) == profile_revision(self._decisions):  # or the operator's wins
                transaction.put_profile(self._profile())

        is_backup_due = site.age - self._backed_up_age >= min(site.age / 2, _BACKUP_SECONDS)
        if self._write(write, is_backup_due):
            self._saved_at, self._saved = self._clock.monotonic(), self._progress
            self._backed_up_age = site.age if is_backup_due else self._backed_up_age

    def follow_operator(self, has_acted: bool = False) -> bool:
        """Takes up the decisions since the last call. True if one replaced the profile."""
        new = stamp(self._store.state.database)  # which can miss a write that closely follows another
        if (new == self._stamp and not has_acted) or self._needs_rewrite:
            return False
        self._stamp, before = new, self._decisions
        try:
            decisions = self._store.decisions()
        except DAMAGE:
            self._needs_rewrite = self._damaged()
            return False
        if new is None or len(decisions) < len(before):  # deleted, so it is written again
            self._needs_rewrite = Contents()
            return False
        self._decisions = decisions
        self._apply_verdicts(decisions[len(before) :])
        if profile_revision(decisions) == profile_revision(before):
            return False
        self._engine.use(self._engine.detector, (self._store.load().profile or Profile()).site)
        self._saved, self._backed_up_age = self._progress, -math.inf
        return True

    def _apply_verdicts(self, decisions: Sequence[Decision] | None = None) -> None:
        for case, verdict in verdicts(self._decisions if decisions is None else decisions).items():
            self._engine.tracker.judge(case, verdict, self._clock.time())

    def _profile(self) -> Profile:
        self.timeline.forget(self._clock.time(), TIMELINE_SECONDS)
        suspicions = [each for each in self._engine.tracker.register if not each.is_reported]
        return Profile(self._engine.site, self.timeline, suspicions, self._engine.activity.snapshot())

    def _damaged(self) -> Contents:
        self._report("profile_damaged", f"{self._store.state.database} is damaged; writing it again from memory.")
        return Contents(is_damaged=True)

    def _write(self, write: Callable[[Transaction], None], and_back_up: bool = False) -> bool:
        """False while the operator is changing the store. Raises OSError or one of DAMAGE if the disk fails."""
        with suppress(BlockingIOError), self._store.state.editing(wait=False):
            if self._needs_rewrite:
                self._rewrite(self._needs_rewrite)
            try:
                with self._store.changing() as transaction:
                    write(transaction)
            except DAMAGE as error:
                if not any(words in str(error) for words in ("disk is full", "I/O", "locked", "unable to open")):
                    self._needs_rewrite = self._damaged()
                raise
            if and_back_up:
                self._store.back_up()
            return True
        return False

    def _rewrite(self, cause: Contents) -> None:
        on_disk = self._store.load(with_profile=False) if not cause.is_migrated else cause
        decisions = sorted({each.number: each for each in (*on_disk.decisions, *self._decisions)}.values())
        incidents = {each.id: each for each in self._engine.tracker.register if each.is_reported}
        if cause.is_migrated and self._store.state.database.exists():  # a command has done it meanwhile
            self._needs_rewrite = None
            return
        self._store.rewrite(Contents(self._profile(), incidents, decisions, [], cause.is_damaged, cause.is_migrated))
        self._needs_rewrite = None
