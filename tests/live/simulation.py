"""The real Tap and Agent, on a stand-in for the interface and the clock. Nothing is sent anywhere."""

import gzip
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from edge_agent.capture.decode import BATCH, FRAME, first_layer
from edge_agent.capture.pcap import CaptureReader
from edge_agent.engine import Policy
from edge_agent.files import DEMO
from edge_agent.flows.record import SYN
from edge_agent.incidents.alerts import Origin
from edge_agent.live.agent import Agent
from edge_agent.live.steering import Settings
from edge_agent.live.tap import Tap
from edge_agent.site.folder import StateFolder

NORMAL, ATTACKS = (DEMO / f"{name}.pcap.gz" for name in ("normal", "attacks"))
START = 1_800_000_000.0
Traffic = Iterator[tuple[np.ndarray, np.ndarray]]  # data and frames, with times in seconds from its start


def recorded(path: Path, first: float = 0.0, last: float = np.inf) -> Traffic:
    """A stretch of a capture file."""
    with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
        origin = None
        for data, frames in CaptureReader(file, path.name):
            origin = origin or np.floor(frames["time"][0])
            frames = frames.copy()
            frames["time"] -= origin + first
            if len(kept := frames[(frames["time"] >= 0) & (frames["time"] < last - first)]):
                yield np.array(data), kept


def syns(count: int, rate: float, victim: str, source: str | None = None, port: int | None = None) -> Traffic:
    """From `source`, or a new forged one each; to `port`, or the next port each."""
    header = bytes.fromhex("020000000000 020000000000 0800 45000028 00000000 40060000") + bytes(20)
    template = np.frombuffer(header + bytes([0x50, SYN]) + bytes(6), np.uint8)
    for done in range(0, count, BATCH):
        number = np.arange(done, min(done + BATCH, count))
        data, frames = np.tile(template, (len(number), 1)), np.zeros(len(number), FRAME)
        forged = (number * 2654435761 % (1 << 24) + (11 << 24)).astype(">u4").view(np.uint8).reshape(-1, 4)
        data[:, 26:30] = [*map(int, source.split("."))] if source else forged
        data[:, 30:34] = [*map(int, victim.split("."))]
        data[:, 5], data[:, 11] = data[:, 33], data[:, 29] if source else 0xFE  # the testbed's MAC addresses
        ports = np.column_stack([40_000 + number % 20_000, np.full(len(number), port) if port else 1 + number])
        data[:, 34:38] = ports.astype(">u2").view(np.uint8)
        frames["time"], frames["offset"] = number / rate, np.arange(len(number)) * len(template)
        frames["size"], frames["wire_size"], frames["layer"] = len(template), len(template), first_layer(1)
        yield data.ravel(), frames


class Link:
    """Both the capture and the clock. Each read takes `stride` seconds."""

    def __init__(self, start: float = START, stride: float = 1.0) -> None:
        self.elapsed, self.offset, self.stride, self.drops = 0.0, start, stride, 0
        self._streams: list[tuple[float, Traffic, deque]] = []

    def time(self) -> float:
        return self.elapsed + self.offset

    def monotonic(self) -> float:
        return self.elapsed

    def sleep(self, seconds: float) -> None:
        self.elapsed += seconds

    def play(self, traffic: Traffic, after: float = 0.0) -> None:
        self._streams.append((self.elapsed + after, traffic, deque()))

    def read(self, _timeout: float) -> Traffic:
        until = self.elapsed + self.stride
        for stream in list(self._streams):
            start, traffic, held = stream
            while item := held.pop() if held else next(traffic, None):
                data, frames = item
                count = int(np.searchsorted(frames["time"], until - start))
                if count:
                    due = frames[:count].copy()
                    due["time"] += start + self.offset
                    yield data, due
                if count < len(frames):
                    held.append((data, frames[count:]))
                    break
            else:
                self._streams.remove(stream)
        self.elapsed = until

    def new_drops(self) -> int:
        drops, self.drops = self.drops, 0
        return drops

    def exists(self) -> bool:
        return True

    is_up = exists

    def close(self) -> None:
        pass


class Simulation:
    def __init__(self, folder: Path, link: Any = None, publisher: Any = None, keys: Any = (), **policy: Any) -> None:
        self.link, self.state = link or Link(), StateFolder(folder)
        self.events: list[dict] = []
        self.state.create()
        self.tap = Tap("sim0", lambda _: self.link, self.link)
        self.settings = Settings(Policy(Origin("sim", "sim0"), **policy), keys)
        self.agent = Agent(self.tap, self.state, self.settings, publisher, self.events.extend)

    def turn(self) -> None:
        self.tap.turn()
        self.agent.step(self.tap.take(0))
        while self.tap.has_more:
            self.agent.step(self.tap.take(0))

    def run(self, seconds: float, *traffic: Traffic) -> None:
        for stream in traffic:
            self.link.play(stream)
        end = self.link.elapsed + seconds
        while self.link.elapsed < end:
            self.turn()

    @property
    def alerts(self) -> list[dict]:
        return [event for event in self.events if event["event_type"] == "alert"]

    @property
    def health(self) -> list[str]:
        return [event["health"]["kind"] for event in self.events if event["event_type"] == "health"]
