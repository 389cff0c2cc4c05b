"""Turns an interface into flow records on a thread of its own, so that nothing else makes the kernel drop packets."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import NamedTuple, Protocol

import numpy as np

from edge_agent.capture.decode import Decoder
from edge_agent.capture.legibility import Legibility
from edge_agent.capture.live import DELAY, LinkDownError, SharedRingCapture, SocketCapture, open_interface
from edge_agent.errors import UserError
from edge_agent.evidence.recent import RecentPackets
from edge_agent.flows.record import FLOW, joined
from edge_agent.flows.table import FlowTable
from edge_agent.protocols.dissector import Dissector
from edge_agent.protocols.record import NO_OPERATIONS, WRITE

TABLE_FLOWS = 1 << 17  # half a file's, which leaves room for a refit within 300 MB
MAX_WAITING_FLOWS = 100_000
MAX_WAITING_OPERATIONS = 200_000  # the last quarter is kept for writes and controls
_OPERATIONS_A_BATCH = 32_768
SILENCE_SECONDS = 900.0  # without a single readable packet for this long, the sensor is taken to be blind
_CLOCK_STEP = 3.0
_NO_FLOWS = np.zeros(0, FLOW)


class Clock(Protocol):
    def time(self) -> float: ...
    def monotonic(self) -> float: ...
    def sleep(self, seconds: float, /) -> None: ...


class Notice(NamedTuple):
    kind: str
    message: str
    clock_step: float = 0.0


class Batch(NamedTuple):
    """A notice comes after its batch's flows, so no batch spans a step of the clock."""

    flows: np.ndarray
    now: float  # by the same clock as the flows
    notice: Notice | None = None
    operations: np.ndarray = NO_OPERATIONS


def _silence(what: str) -> str:
    return f"has carried no {what} for {SILENCE_SECONDS / 60:.0f} minutes"


class Tap:
    def __init__(
        self, interface: str, opener: Callable[[str], SocketCapture] = open_interface, clock: Clock = time
    ) -> None:
        self.interface, self.clock, self._opener = interface, clock, opener
        self._capture: SocketCapture | None = None
        with suppress(LinkDownError):  # the first round reports it
            self._capture = opener(interface)
        self.decoder, self.table, self.dissector = Decoder(), FlowTable(TABLE_FLOWS), Dissector()
        self.recent = RecentPackets()
        self.kernel_drops = self.skipped_flows = self.skipped_operations = 0
        self.blindness = ""  # why nothing is seen, if so
        self.beat = self._heard_at = clock.monotonic()  # of the thread's last round
        self._legibility = Legibility(self.decoder, self.beat)
        self._member_faults: dict[str, str] = {}  # where there are several interfaces
        self._members_heard_at: dict[int, float] = {}
        self._offset = clock.time() - self.beat
        self._checked_at = self._stepped_at = -np.inf
        self._step = 0.0
        self._waiting: deque[Batch] = deque()
        self._waiting_flows = self._waiting_operations = 0
        self._arrival, self._is_woken = threading.Condition(), False
        self._stopping = threading.Event()
        self._failure: Exception | None = None
        self._thread = threading.Thread(target=self._run, name="tap", daemon=True)

    def __enter__(self) -> Tap:
        if self._capture:
            self._capture.new_drops()  # those during start-up say nothing about the link's speed
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def stop(self) -> None:
        """Ends capture. The open conversations are then there to take."""
        self._stopping.set()
        if self._thread.is_alive():
            self._thread.join()
        self._hand_over(self.table.flush())

    @property
    def has_more(self) -> bool:
        return bool(self._waiting)

    def wake(self) -> None:
        """Ends the wait in `take`, from any thread."""
        with self._arrival:
            self._is_woken = True
            self._arrival.notify()

    def take(self, timeout: float) -> Batch:
        parts, asked, notice = [_NO_FLOWS], [NO_OPERATIONS], None
        with self._arrival:
            self._arrival.wait_for(lambda: self._is_woken or self._is_worth_taking(), timeout)
            self._is_woken = False
            now = self._now()
            while self._waiting and notice is None:
                flows, then, notice, operations = self._waiting.popleft()
                parts.append(flows)
                asked.append(operations)
                self._waiting_flows -= len(flows)
                self._waiting_operations -= len(operations)
        if self._failure:
            failure, self._failure = self._failure, None
            raise failure
        return Batch(joined(parts), then if notice else now, notice, joined(asked))

    def turn(self) -> None:
        """One round of the thread."""
        started = self.clock.monotonic()
        self._read(DELAY)
        self._follow_clock()
        self._hand_over(self.table.advance(started + self._offset - DELAY))
        self.beat = self.clock.monotonic()
        if self.beat - self._checked_at >= 1:
            self._checked_at = self.beat
            self._check_link()

    def _run(self) -> None:
        try:
            while not self._stopping.is_set():
                self.turn()
            self.clock.sleep(DELAY)  # for the packets that the kernel still holds
            self._read(0)
        except Exception as error:
            self._failure = error
        finally:
            self._close()

    def _now(self) -> float:
        return self.clock.monotonic() + self._offset

    def _follow_clock(self) -> None:
        step = min((self.clock.time() - self._now() for _ in range(2)), key=abs)  # a stall can spoil one reading
        if abs(step) > _CLOCK_STEP:
            self._hand_over(self.table.flush())
            with self._arrival:
                self._tell(Notice("clock_step", f"The clock jumped by {step:+.0f} s; carrying on.", step))
                self._offset += step
            self._step, self._stepped_at = step, self.clock.monotonic()
        else:
            self._offset += step

    def _read(self, timeout: float) -> None:
        if self._capture is None:
            self.clock.sleep(timeout)
            return
        try:
            for data, frames in self._capture.read(timeout):
                self._follow_clock()
                self._heard_at = self.clock.monotonic()
                if isinstance(self._capture, SharedRingCapture):
                    self._members_heard_at |= dict.fromkeys(np.unique(frames["interface"]).tolist(), self._heard_at)
                if self._heard_at - self._stepped_at < _CLOCK_STEP:  # some were stamped before the step
                    age = self._now() - frames["time"]
                    frames["time"] += self._step * (np.abs(age - self._step) < np.abs(age))
                packets = self.decoder.decode(data, frames)
                self.recent.hold(data, frames, packets)
                self._hand_over_operations(self.dissector.parse(data, packets))
                self._hand_over(self.table.add(packets))
        except OSError:  # a plain socket fails when its link goes down
            self._close()

    def _hand_over(self, batches: Iterable[np.ndarray]) -> None:
        for flows in batches:
            with self._arrival:
                if self._waiting_flows >= MAX_WAITING_FLOWS:
                    self.skipped_flows += len(flows)
                else:
                    self._waiting.append(Batch(flows, self._now()))
                    self._waiting_flows += len(flows)
        with self._arrival:  # only now, so that a second's flows are scored together
            if self._is_worth_taking():
                self._arrival.notify()

    def _hand_over_operations(self, operations: np.ndarray) -> None:
        count = len(operations)
        if self._waiting_operations >= MAX_WAITING_OPERATIONS * 3 // 4:
            operations = operations[
                (operations["effect"] >= WRITE) & (self._waiting_operations < MAX_WAITING_OPERATIONS)
            ]
        with self._arrival:
            self.skipped_operations += count - len(operations)
            if len(operations):
                self._waiting.append(Batch(_NO_FLOWS, self._now(), None, operations))
                self._waiting_operations += len(operations)

    def _is_worth_taking(self) -> bool:
        """A few operations can wait for the next second's flows."""
        has_notice = bool(self._waiting) and self._waiting[-1].notice is not None
        return has_notice or self._waiting_flows > 0 or self._waiting_operations >= _OPERATIONS_A_BATCH

    def _tell(self, notice: Notice) -> None:
        with self._arrival:
            self._waiting.append(Batch(_NO_FLOWS, self._now(), notice))
            self._arrival.notify()

    def _close(self) -> None:
        if self._capture:
            self._capture.close()
        self._capture = None

    def _check_link(self) -> None:
        if self._capture:
            self.kernel_drops += self._capture.new_drops()
            if not self._capture.exists():
                self._close()
        blindness = ""
        if self._capture is None:
            try:
                self._capture = self._opener(self.interface)
            except LinkDownError:
                blindness = "is down"
            except UserError, OSError:
                blindness = "has disappeared"
        if isinstance(self._capture, SharedRingCapture):
            self._check_members(self._capture)
        if unread := self._legibility.check(self.beat):
            self._tell(
                Notice(
                    "undecoded", f"Most packets on {self.interface} can't be read, so they aren't watched: {unread}."
                )
            )
        if self._capture and not self._capture.is_up():
            blindness = "is down"
        elif self._capture and self.beat - self._heard_at > SILENCE_SECONDS:
            blindness = _silence("packet")
        elif self._capture and self.beat - self._legibility.read_at > SILENCE_SECONDS:
            blindness = _silence("readable packet")
        if blindness != self.blindness:
            self.blindness = blindness
            if blindness:
                self._tell(Notice("blind", f"Interface {self.interface} {blindness}, so nothing is watched."))
            else:
                self._tell(Notice("recovered", f"Interface {self.interface} is back."))

    def _check_members(self, capture: SharedRingCapture) -> None:
        faults = capture.check_members()
        indexes = {name: index & 0xFFFF for name, index in capture.members.items()}  # as frames have them
        self._members_heard_at = {index: self._members_heard_at.get(index, self.beat) for index in indexes.values()}
        for name, fault in faults.items():
            if not fault and self.beat - self._members_heard_at[indexes[name]] > SILENCE_SECONDS:
                fault = _silence("packet")
            if fault != self._member_faults.get(name, ""):
                self._member_faults[name] = fault
                if fault:
                    self._tell(Notice("blind", f"Interface {name} {fault}, so it isn't watched."))
                else:
                    self._tell(Notice("recovered", f"Interface {name} is back."))
