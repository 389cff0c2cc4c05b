"""Has a running agent follow the operator: timed mutes, a config that was read again, and commands over MQTT."""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from edge_agent.delivery.eve import EveLog
from edge_agent.delivery.mailbox import Mailbox
from edge_agent.engine import Engine, Policy
from edge_agent.errors import UserError
from edge_agent.events import Event
from edge_agent.incidents.mute import Rule
from edge_agent.live.recorder import Report
from edge_agent.live.tap import Clock
from edge_agent.store.decisions import Decision, TimedMute, mutes_in

if TYPE_CHECKING:
    from edge_agent.control.keys import OperatorKey
    from edge_agent.control.remote import Perform, Remote

log = logging.getLogger(__name__)

RELOADED = ("false_alerts_per_day", "mute", "home_net", "operator_key", "eve")


@dataclass(frozen=True)
class Settings:
    policy: Policy
    keys: Sequence[OperatorKey] = ()
    eve: EveLog | None = None
    fixed: dict[str, Any] = field(default_factory=dict)  # the options that take a restart


class Steering:
    def __init__(
        self,
        settings: Settings,
        ledger: Path,
        mailbox: Mailbox | None,
        perform: Perform,
        report: Report,
        clock: Clock,
    ) -> None:
        self._settings, self._ledger, self._mailbox = settings, ledger, mailbox
        self._perform, self._report, self._clock = perform, report, clock
        self._remote: Remote | None = None
        self._decided, self._mutes = 0, dict[TimedMute, Rule]()
        self._active: list[TimedMute] = []
        self._read_again: Callable[[], Settings] | None = None
        self._rules = [*settings.policy.mute]  # changed in place, as parts of the engine hold on to it
        self._pin_keys()

    @property
    def policy(self) -> Policy:
        return replace(self._settings.policy, mute=self._rules)

    @property
    def facts(self) -> dict[str, Any]:
        """For the status."""
        return {"mutes": len(self._active), "commands": "on" if self._mailbox and self._mailbox.is_open else "off"}

    @property
    def refused(self) -> int:
        return self._remote.refused if self._remote else 0

    def reload_soon(self, read: Callable[[], Settings]) -> None:
        """Safe in a signal handler."""
        self._read_again = read

    def log(self, events: list[Event]) -> None:
        if self._settings.eve:
            self._settings.eve.write(events)

    def take_commands(self) -> None:
        if read := self._read_again:
            self._read_again = None
            self._reload(read)
        if self._remote:
            self._remote.serve()

    def steer(self, engine: Engine, decisions: Sequence[Decision]) -> None:
        now, before = self._clock.time(), engine.policy
        if len(decisions) != self._decided:
            self._decided, self._mutes = len(decisions), {}
            for mute in mutes_in(decisions):
                with suppress(UserError):
                    self._mutes[mute] = Rule.parse(mute.rule)
        active = [mute for mute in self._mutes if mute.start <= now < mute.end]
        for mute in sorted({*active} ^ {*self._active}):
            log.info("Mute %d (%s) %s.", mute.number, mute.rule, "is in force" if mute in active else "has ended")
        self._active, self._rules[:] = active, [*self._settings.policy.mute, *map(self._mutes.__getitem__, active)]
        engine.policy = policy = self.policy
        if (policy.false_alerts_per_day, policy.home) != (before.false_alerts_per_day, before.home):
            engine.use(engine.detector, engine.site)

    def _reload(self, read: Callable[[], Settings]) -> None:
        try:
            new, old = read(), self._settings
        except UserError as error:
            self._report("update_refused", f"Keeping the old config: {error}.")
            return
        policy = replace(new.policy, origin=old.policy.origin, schedule=old.policy.schedule)
        self._settings = replace(new, policy=policy, fixed=old.fixed)
        self._pin_keys()
        log.info("Reloaded the config.")
        if changed := [name for name, value in old.fixed.items() if new.fixed[name] != value]:
            self._report("restart_needed", f"A change of {', '.join(changed)} takes effect at the next start.")

    def _pin_keys(self) -> None:
        keys, sensor = self._settings.keys, self._settings.policy.origin.sensor
        if self._mailbox is None:
            return
        if keys and self._remote is None:  # only now, so that other agents don't load the cryptography
            from edge_agent.control.guard import Guard
            from edge_agent.control.remote import Remote

            guard = Guard(sensor, keys, self._ledger, self._clock)
            self._remote = Remote(sensor, self._mailbox, guard, self._perform, self._report, self._clock)
        if self._remote:
            self._remote.guard.keys = keys
        self._mailbox.is_open = bool(keys)
        self._mailbox.wake()
