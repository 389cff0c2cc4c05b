"""Turns an interface into flow records on a thread of its own, so that nothing else makes the kernel drop packets."""

import threading
import time
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from edge_agent.capture.decode import Decoder
from edge_agent.capture.live import DELAY, SocketCapture, open_interface
from edge_agent.errors import UserError
from edge_agent.flows.record import FLOW, joined
from edge_agent.flows.table import FlowTable

MAX_WAITING_FLOWS = 100_000
SILENCE_SECONDS = 900.0  # without a single packet for this long, the sensor is taken to be blind
_CLOCK_STEP = 3.0


class Notice(NamedTuple):
    kind: str
    message: str
    clock_step: float = 0.0


class Tap:
    def __init__(self, interface: str) -> None:
        self.interface = interface
        self._capture: SocketCapture | None = open_interface(interface)
        self.decoder, self.table = Decoder(), FlowTable()
        self.notices: deque[Notice] = deque()
        self.kernel_drops = self.skipped_flows = 0
        self.blindness = ""  # why nothing is seen, if so
        self.beat = time.monotonic()  # of the thread's last round
        self._waiting: list[np.ndarray] = []
        self._waiting_count = 0
        self._arrival = threading.Condition()
        self._stopping = threading.Event()
        self._failure: Exception | None = None
        self._thread = threading.Thread(target=self._run, name="tap", daemon=True)

    def __enter__(self) -> "Tap":
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def stop(self) -> None:
        """Ends capture. The open conversations are then there to take."""
        self._stopping.set()
        self._thread.join()

    def take(self, timeout: float) -> np.ndarray:
        with self._arrival:
            self._arrival.wait_for(lambda: self._waiting, timeout)
            parts, self._waiting, self._waiting_count = self._waiting, [], 0
        if self._failure:
            raise self._failure
        return joined([np.zeros(0, FLOW), *parts])

    def _run(self) -> None:
        try:
            self._watch()
        except Exception as error:
            self._failure = error
        finally:
            if self._capture:
                self._capture.close()

    def _watch(self) -> None:
        offset, checked_at, heard_at = time.time() - time.monotonic(), 0.0, time.monotonic()
        while not self._stopping.is_set():
            started = time.time()
            if self._read(DELAY):
                heard_at = time.monotonic()
            self.beat = time.monotonic()
            step = time.time() - self.beat - offset
            offset += step
            if abs(step) > _CLOCK_STEP:
                self._hand_over(self.table.flush())
                self.notices.append(Notice("clock_step", f"The clock jumped by {step:+.0f} s; carrying on.", step))
            else:
                self._hand_over(self.table.advance(started - DELAY))
            if self.beat - checked_at >= 1:
                checked_at = self.beat
                self._check_link(is_silent=self.beat - heard_at > SILENCE_SECONDS)
        time.sleep(DELAY)  # for the packets that the kernel still holds
        self._read(0)
        self._hand_over(self.table.flush())

    def _read(self, timeout: float) -> bool:
        if self._capture is None:
            time.sleep(timeout)
            return False
        before = self.decoder.frames
        for data, frames in self._capture.read(timeout):
            self._hand_over(self.table.add(self.decoder.decode(data, frames)))
        return self.decoder.frames > before

    def _hand_over(self, batches: Iterable[np.ndarray]) -> None:
        arrived = False
        for flows in batches:
            with self._arrival:
                if self._waiting_count >= MAX_WAITING_FLOWS:
                    self.skipped_flows += len(flows)
                else:
                    self._waiting.append(flows)
                    self._waiting_count += len(flows)
                    arrived = True
        if arrived:
            with self._arrival:
                self._arrival.notify()

    def _check_link(self, is_silent: bool) -> None:
        if self._capture:
            self.kernel_drops += self._capture.new_drops()
            if not self._capture.exists():
                self._capture.close()
                self._capture = None
        if self._capture is None:
            with suppress(UserError, OSError):  # it isn't back yet
                self._capture = open_interface(self.interface)
        blindness = ""
        if self._capture is None:
            blindness = "has disappeared"
        elif not self._capture.is_up():
            blindness = "is down"
        elif is_silent:
            blindness = f"has carried no packet for {SILENCE_SECONDS / 60:.0f} minutes"
        if blindness != self.blindness:
            self.blindness = blindness
            if blindness:
                self.notices.append(Notice("blind", f"Interface {self.interface} {blindness}, so nothing is watched."))
            else:
                self.notices.append(Notice("recovered", f"Interface {self.interface} is back."))
