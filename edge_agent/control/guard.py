"""Decides whether a message is a command to obey: signed, meant for this sensor, fresh, and never obeyed before.

No rule against replay rests on the gateway's clock. Each command is in the ledger before it runs, and one that is
no later than the ledger's `horizon` might have dropped out of it. Such a command, like one that the clock calls
expired or early, runs only if the operator signs it again with a challenge that this process has just made.
"""

import os
import secrets
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from edge_agent.control.keys import OperatorKey
from edge_agent.control.messages import LONGEST_VALIDITY, Command, command_in, signer_of
from edge_agent.events import eve_time
from edge_agent.files import replacing
from edge_agent.store.database import DAMAGE, seal, unseal

if TYPE_CHECKING:
    from edge_agent.live.tap import Clock

REMEMBERED_COMMANDS = 256
CHALLENGE_SECONDS = 60.0
_EARLY_SECONDS = 60.0


class RefusalError(Exception):
    def __init__(self, cause: str, words: str, challenge: str = "") -> None:
        super().__init__(f"{cause}: {words}")
        self.challenge = challenge


class _Ledger(msgspec.Struct):
    horizon: float
    issued: dict[str, float] = {}  # by id, in the order in which they ran


class Guard:
    def __init__(self, sensor: str, keys: Sequence[OperatorKey], ledger: Path, clock: Clock) -> None:
        self.keys, self._sensor, self._path, self._clock = keys, sensor, ledger, clock
        self._challenges: dict[str, tuple[str, float]] = {}  # by command, with the time of its making
        try:
            self._ledger = msgspec.json.decode(unseal(ledger.read_bytes()), type=_Ledger)
        except (OSError, msgspec.DecodeError, *DAMAGE):  # anything until now may have been obeyed
            self._ledger = _Ledger(clock.time() + _EARLY_SECONDS * ledger.exists())
            with suppress(OSError):
                self._save(self._ledger)

    def admit(self, payload: bytes, is_retained: bool) -> tuple[Command, OperatorKey]:
        """Raises RefusalError, or else has put the command on record."""
        if is_retained:
            raise RefusalError("retained", "a command must be published without the retain flag")
        if (signer := signer_of(payload, self.keys)) is None:
            raise RefusalError("unsigned", "no operator_key of this sensor has signed these very bytes")
        try:
            command = command_in(payload)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise RefusalError("unknown", f"this release doesn't understand it ({str(error)[:200]})") from None
        if command.sensor != self._sensor:
            raise RefusalError("misaddressed", f"it is for {command.sensor}")
        if command.id in self._ledger.issued:
            raise RefusalError("replayed", f"{command.request.name} {command.id} has come before")
        if doubt := self._doubt(command):
            raise RefusalError(*doubt, "" if command.challenge else self._challenge(command))
        self._record(command)
        return command, signer

    def _doubt(self, command: Command) -> tuple[str, str] | None:
        if command.challenge:
            challenge, made_at = self._challenges.get(command.id, ("", 0.0))
            is_met = command.challenge == challenge and self._clock.monotonic() - made_at < CHALLENGE_SECONDS
            return None if is_met else ("expired", "its challenge has lapsed")
        now = self._clock.time()
        latest = max([now, *self._ledger.issued.values()])  # a clock that was set back revives nothing
        if latest > (expires := min(command.expires, command.issued + LONGEST_VALIDITY)):
            return "expired", f"it was valid until {eve_time(expires)}, and this sensor's clock says {eve_time(now)}"
        if command.issued > now + _EARLY_SECONDS:
            return "early", f"it was signed at {eve_time(command.issued)}, and this sensor's clock says {eve_time(now)}"
        if command.issued <= self._ledger.horizon:
            return "replayed", "it is older than this sensor's record of commands"
        return None

    def _challenge(self, command: Command) -> str:
        now = self._clock.monotonic()
        self._challenges = {key: made for key, made in self._challenges.items() if now - made[1] < CHALLENGE_SECONDS}
        return self._challenges.setdefault(command.id, (secrets.token_hex(16), now))[0]

    def _record(self, command: Command) -> None:
        entries = [*self._ledger.issued.items(), (command.id, command.issued)]
        horizon = max([self._ledger.horizon, *(issued for _, issued in entries[:-REMEMBERED_COMMANDS])])
        ledger = _Ledger(horizon, dict(entries[-REMEMBERED_COMMANDS:]))
        try:
            self._save(ledger)
        except OSError as error:
            raise RefusalError("unrecorded", f"can't write to {self._path}: {error.strerror}") from None
        self._ledger = ledger
        self._challenges.pop(command.id, None)

    def _save(self, ledger: _Ledger) -> None:
        with replacing(self._path, private=True) as file:
            file.write(seal(msgspec.json.encode(ledger)))
        folder = os.open(self._path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)  # or a power cut could bring the old ledger back
        finally:
            os.close(folder)
