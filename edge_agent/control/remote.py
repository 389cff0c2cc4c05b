"""The gateway's end of remote control: what the guard admits is run, answered and logged."""

import json
import logging
import math
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import msgspec

from edge_agent.control.guard import Guard, RefusalError
from edge_agent.control.messages import MAX_ANSWER_BYTES, Answer, Command, claimed_id
from edge_agent.control.verbs import AnyVerb, Rollout
from edge_agent.delivery.mailbox import Mailbox
from edge_agent.errors import UserError
from edge_agent.text import printable

if TYPE_CHECKING:
    from edge_agent.live.recorder import Report
    from edge_agent.live.tap import Clock

log = logging.getLogger(__name__)

REFUSALS_TOLD = 20  # in each period, so that a stranger can't fill the queue, the log or the flash
REFUSAL_PERIOD = 600.0
_TURN_SECONDS = 0.25  # then detection has its turn

Perform = Callable[[AnyVerb, str], Any]  # a verb and its operator, to the result


class Remote:
    def __init__(
        self, sensor: str, mailbox: Mailbox, guard: Guard, perform: Perform, report: Report, clock: Clock
    ) -> None:
        self.guard, self._sensor, self._mailbox = guard, sensor, mailbox
        self._perform, self._report, self._clock = perform, report, clock
        self._refused = self._refused_lately = 0
        self._period_began = -math.inf
        self._rollout: threading.Thread | None = None  # its trial takes too long for the agent's loop to wait
        self._finished: list[tuple[Command, str, Answer]] = []

    @property
    def refused(self) -> int:
        return self._refused + self._mailbox.turned_away

    def serve(self) -> None:
        started = self._clock.monotonic()
        if started - self._period_began >= REFUSAL_PERIOD and self._refused_lately:
            if (untold := self._refused_lately - REFUSALS_TOLD) > 0:
                self._report("command_refused", f"Refused {untold} more commands.")
            self._refused_lately = 0
        while self._is_free() and self._mailbox.commands and self._clock.monotonic() - started < _TURN_SECONDS:
            payload, is_retained = self._mailbox.commands.popleft()
            try:
                command, signer = self.guard.admit(payload, is_retained)
            except RefusalError as refusal:
                self._refuse(payload, refusal)
            else:
                task = command, f"{printable(command.operator, 64)} (key {signer.name})"
                if isinstance(command.request, Rollout):
                    self._rollout = threading.Thread(target=self._obey, args=task, name="rollout", daemon=True)
                    self._rollout.start()
                else:
                    self._obey(*task)

    def _is_free(self) -> bool:
        """Commands run one at a time, in order."""
        is_busy = self._rollout is not None and self._rollout.is_alive()
        while self._finished:
            self._conclude(*self._finished.pop())
        return not is_busy

    def _obey(self, command: Command, operator: str) -> None:
        verb = command.request
        try:
            answer = Answer(self._sensor, "done", self._perform(verb, operator))
        except UserError as error:
            answer = Answer(self._sensor, "failed", error=str(error))
        except Exception as error:  # no command may end detection
            answer = Answer(self._sensor, "failed", error=f"{verb.name} failed unexpectedly ({error!r})")
        self._finished.append((command, operator, answer))

    def _conclude(self, command: Command, operator: str, answer: Answer) -> None:
        verb = command.request
        outcome = f"{verb.name} {command.id} by {operator}: {answer.error or 'done'}."
        if verb.is_query:
            log.info("Query %s", outcome)
        else:
            self._report("command", f"Command {outcome}")
        self._answer(command.id, answer)

    def _refuse(self, payload: bytes, refusal: RefusalError) -> None:
        if not self._refused_lately:
            self._period_began = self._clock.monotonic()
        self._refused, self._refused_lately = self._refused + 1, self._refused_lately + 1
        is_told = self._refused_lately <= REFUSALS_TOLD
        if is_told:
            self._report("command_refused", f"Refused a command as {printable(refusal)}.")
        if (is_told or refusal.challenge) and (command := claimed_id(payload)):
            state: Any = "challenged" if refusal.challenge else "refused"
            self._answer(command, Answer(self._sensor, state, refusal.challenge or None, str(refusal)))

    def _answer(self, command: str, answer: Answer) -> None:
        payload = json.dumps(msgspec.structs.asdict(answer)).encode()
        if len(payload) > MAX_ANSWER_BYTES:
            error = f"the answer is over {MAX_ANSWER_BYTES >> 20} MiB; run the command on the gateway"
            payload = msgspec.json.encode(Answer(self._sensor, "failed", error=error))
        self._mailbox.answer(command, payload)
