"""What the broker has refused, kept across connections, so that one refused topic or message holds up no other."""

import math
import time
from collections import Counter
from dataclasses import dataclass

RETRY_S = 10
MAX_RETRY_S = 600
SILENT_DROPS = 3  # this many unexplained disconnections in a row, each over the same topic, are a refusal
_AFTERMATH_S = 5  # a disconnection this soon after a refusal is part of it
# Reasons for a DISCONNECT that lie in the last request, and not in the connection.
_REQUEST_FAULTS = (
    "Not authorized",
    "Topic name invalid",
    "Topic filter invalid",
    "Packet too large",
    "Payload format invalid",
    "Retain not supported",
    "QoS not supported",
)


@dataclass
class _Rest:
    from_bytes: int  # smaller payloads may still be tried
    since: float
    seconds: float


class Refusals:
    def __init__(self) -> None:
        self._rests: dict[str, _Rest] = {}
        self._drops: Counter[str] = Counter()
        self._latest: _Rest | None = None  # of this connection

    def __bool__(self) -> bool:
        return bool(self._rests or self._drops)

    def room(self, subject: str) -> float:
        """The largest payload to try now. Negative if none is."""
        rest = self._rests.get(subject)
        return rest.from_bytes - 1 if rest and time.monotonic() < rest.since + rest.seconds else math.inf

    def accepted(self, subject: str, size: int) -> bool:
        """True if nothing stands against the subject any more."""
        if subject in self._rests and size < self._rests[subject].from_bytes:
            return False
        self._rests.pop(subject, None)
        self._drops.pop(subject, None)
        return True

    def refused(self, subject: str, size: int, reason: str) -> None:
        """With no reason given, the size may be at fault too."""
        from_bytes = size if reason in ("Packet too large", "") else 0
        seconds = self._rests[subject].seconds if subject in self._rests else RETRY_S
        self._latest = self._rests[subject] = _Rest(from_bytes, time.monotonic(), seconds)

    def dropped(self, subject: str, size: int, reason: str) -> bool:
        """Notes that the connection ended under a request. True if that is now taken for a refusal.

        MQTT 3.1.1 has no other way to refuse, and gives no reason.
        """
        if self._is_fresh or (reason and reason not in _REQUEST_FAULTS):
            return False
        self._drops[subject] += 1
        if not reason and self._drops[subject] < SILENT_DROPS:
            return False
        self.refused(subject, size, reason)
        return True

    @property
    def _is_fresh(self) -> bool:
        return self._latest is not None and time.monotonic() - self._latest.since < _AFTERMATH_S

    def explain_disconnection(self) -> bool:
        """True if a refusal cost the connection. That one then rests for twice as long."""
        latest, self._latest = self._latest if self._is_fresh else None, None
        if latest:
            latest.seconds = min(2 * latest.seconds, MAX_RETRY_S)
        return latest is not None
