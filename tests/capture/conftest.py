import io
import sys

import pytest

from edge_agent.capture.files import read_flows


class Trickle(io.RawIOBase):
    """A pipe whose writer sends a few bytes at a time."""

    def __init__(self, content, piece):
        self.source, self.piece = io.BytesIO(content), piece

    def readable(self):
        return True

    def readinto(self, buffer):
        return self.source.readinto(memoryview(buffer)[: self.piece])


@pytest.fixture
def pipe(monkeypatch):
    """Puts bytes on standard input."""

    def connect(content, piece):
        raw = Trickle(content, piece)
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(raw)))
        return raw.source

    return connect


@pytest.fixture
def saved(tmp_path):
    def save(content):
        (tmp_path / "input").write_bytes(content)
        return tmp_path / "input"

    return save


@pytest.fixture
def read(saved):
    return lambda content: read_flows(saved(content))
