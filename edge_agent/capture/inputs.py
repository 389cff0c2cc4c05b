"""The files and folders that a user names, as streams of frames or of flows that can be opened in their turn."""

import io
import logging
import os
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from edge_agent.capture.compressed import DECOMPRESSORS, Decompressed
from edge_agent.capture.merge import NO_DATA, Batch, Stream
from edge_agent.capture.pcap import MAGIC_NUMBERS, CaptureReader
from edge_agent.capture.refusals import NothingToRead, NotTraffic
from edge_agent.capture.zeek import ZEEK_STARTS, ZeekReader
from edge_agent.errors import UserError

log = logging.getLogger(__name__)

Paths = Path | str | Iterable[Path | str]
Reader = CaptureReader | ZeekReader

STANDARD_INPUT = Path("-")
_HEAD_SIZE = 16


class Inputs:
    """Looks into every file first, so that a wrong name fails at once. Damage further on waits in `errors`."""

    def __init__(self, paths: Paths) -> None:
        named = listed(paths)
        self.name = name_of(named)
        self.captures: list[Stream] = []
        self.logs: list[Stream] = []
        self.errors: list[UserError] = []
        self.is_piped = False
        files, passed_over, given = files_in(named), [], set(named)
        for path in files:
            try:
                self._add(path, is_alone=len(files) == 1)
            except NotTraffic as error:
                if len(files) == 1 or (path in given and not isinstance(error, NothingToRead)):
                    raise
                passed_over.append(path)
        if not self.captures and not self.logs:
            raise UserError(f"found no capture and no Zeek conn.log in {self.name}; check the path")
        if passed_over:
            log.info("Passed over %s: neither a capture nor a conn.log.", name_of(passed_over))

    def raise_errors(self) -> None:
        for error in self.errors[1:]:
            log.warning("%s", error)
        if self.errors:
            raise self.errors[0]

    def _add(self, path: Path, is_alone: bool) -> None:
        is_pipe = path == STANDARD_INPUT or not path.is_file()
        self.is_piped |= is_pipe
        with ExitStack() as stack:
            reader = stack.enter_context(_opened(path))
            if is_pipe or is_alone:
                stream = Stream(-np.inf, partial(self._batches, _kept_open(reader, stack.pop_all())))
            else:
                stream = Stream(_first_time(reader), partial(self._batches, _opened(path)))
        (self.captures if isinstance(reader, CaptureReader) else self.logs).append(stream)

    def _batches(self, opening: Any) -> Iterator[Batch]:
        try:
            with opening as reader:
                yield from reader if isinstance(reader, CaptureReader) else ((NO_DATA, flows) for flows in reader)
        except UserError as error:  # what lies before the damage is still good, and so are the other files
            self.errors.append(error)


def listed(paths: Paths) -> list[Path]:
    return [Path(paths)] if isinstance(paths, (str, Path)) else [Path(path) for path in paths]


def name_of(paths: Paths) -> str:
    """For messages."""
    names = ["standard input" if path == STANDARD_INPUT else str(path) for path in listed(paths)]
    return ", ".join(names) if len(names) <= 3 else f"{names[0]} and {len(names) - 1} more files"


def files_in(paths: Paths) -> list[Path]:
    """Each file once, in the order of their names. Folders are searched to any depth, but for hidden names."""
    files: dict[object, Path] = {}
    for given in listed(paths):
        with _reading(given):
            is_folder = given != STANDARD_INPUT and stat.S_ISDIR(given.stat().st_mode)
            for path in _walk(given) if is_folder else [given]:
                files.setdefault(path if path == STANDARD_INPUT else os.path.realpath(path), path)
    return sorted(files.values())


def is_among(file: Path, paths: Paths) -> bool:
    """Whether writing to the file would destroy one of these inputs."""
    if not file.is_file():
        return False
    named = [path for path in listed(paths) if path.exists()]
    if any(map(file.samefile, named)):
        return True
    if any(map(file.samefile, files_in(named))):
        with suppress(NotTraffic), _opened(file):
            return True
    return False


def _walk(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        if not path.name.startswith("."):
            if path.is_file():
                yield path
            elif path.is_dir() and not (path.is_symlink() and folder.resolve().is_relative_to(path.resolve())):
                yield from _walk(path)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        name = error.filename or name_of(path)
        raise UserError(f"can't read {name}: {error.strerror}; check the path and its permissions") from error


@contextmanager
def _opened(path: Path) -> Iterator[Reader]:
    name = name_of(path)
    with _reading(path), ExitStack() as stack:
        stream: Any = sys.stdin.buffer if path == STANDARD_INPUT else stack.enter_context(path.open("rb"))
        head = _head(stream)
        if head[:2] in DECOMPRESSORS:
            stream = Decompressed(stream, name, head)
            head = _head(stream)
        remedy = "give a pcap or pcapng file or a Zeek conn.log, plain, gzip or xz"
        if head.startswith(MAGIC_NUMBERS):
            yield CaptureReader(stream, name, head)
        elif head.lstrip(b"\xef\xbb\xbf \r\n").startswith(ZEEK_STARTS):
            yield ZeekReader(stream, name, head)
        elif head:
            raise NotTraffic(f"{name} is not a capture; {remedy}")
        else:
            raise NothingToRead(f"{name} is empty; {remedy}")


@contextmanager
def _kept_open(reader: Reader, stack: ExitStack) -> Iterator[Reader]:
    with stack:
        yield reader


def _first_time(reader: Reader) -> float:
    try:
        return reader.first_time()
    except NotTraffic:
        raise
    except UserError:  # it is reported when the file is read
        return np.inf


def _head(stream: io.BufferedIOBase) -> bytes:
    """The first bytes, which a pipe may hand over one at a time."""
    head = b""
    with suppress(EOFError):
        while len(head) < _HEAD_SIZE and (more := stream.read1(_HEAD_SIZE - len(head))):
            head += more
    return head
