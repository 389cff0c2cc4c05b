"""Which of the files that a user names hold traffic, as streams of frames or flows that are opened in their turn."""

import logging
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

import numpy as np

from edge_agent.capture.containers import ZIP_MAGIC, File, Paths, files_in, listed, name_of, read_head, unzipped
from edge_agent.capture.merge import NO_DATA, Batch, Stream
from edge_agent.capture.pcap import MAGIC_NUMBERS, CaptureReader
from edge_agent.capture.refusals import NothingToRead, NotTraffic
from edge_agent.capture.zeek import ZEEK_SIGNS, ZeekReader
from edge_agent.errors import UserError

log = logging.getLogger(__name__)

Reader = CaptureReader | ZeekReader

_TEXT_HEAD_SIZE = 4096
_OTHER_CAPTURES = {
    b"snoop\0": "Sun snoop",
    b"GMBU": "Microsoft Network Monitor",
    b"RTSS": "Microsoft Network Monitor",
    b"XCP\0": "NetXray or Sniffer",
    b"TRSNIFF": "Sniffer",
    b"\x7fver": "OmniPeek",
    b"ObserverPktBuffer": "Observer",
    b"iptrace ": "AIX iptrace",
}
_ARCHIVES = {
    ZIP_MAGIC: "a zip archive in a pipe or in another container",
    b"7z\xbc\xaf": "a 7z archive",
    b"Rar!": "a RAR archive",
    b"\x02\x21\x4c\x18": "in lz4's legacy format",
    rb"(?s).{257}ustar": "a tar archive",
}


class Inputs:
    """Looks into every file first, so that a wrong name fails at once. Damage further on waits in `errors`."""

    def __init__(self, paths: Paths) -> None:
        named = listed(paths)
        self.name = name_of(named)
        self.captures: list[Stream] = []
        self.logs: list[Stream] = []
        self.errors: list[UserError] = []
        files, passed_over, given = unzipped(files_in(named)), [], set(named)
        self.is_piped = any(file.is_pipe for file in files)
        for file in files:
            try:
                self._add(file)
            except NotTraffic as error:
                is_named = file.path in given and file.size_in_archive is None
                if len(files) == 1 or (is_named and not isinstance(error, NothingToRead)):
                    raise
                passed_over.append(file.name)
            except UserError as error:
                self.errors.append(error)
        if not self.captures and not self.logs:
            self.raise_errors()
            raise NotTraffic(f"found no capture and no Zeek conn.log in {self.name}; check the path")
        if passed_over:
            log.info("Passed over %s: neither a capture nor a conn.log.", name_of(passed_over))

    def raise_errors(self) -> None:
        for error in self.errors[1:]:
            log.warning("%s", error)
        if self.errors:
            raise self.errors[0]

    def _add(self, file: File) -> None:
        with ExitStack() as stack:
            reader = stack.enter_context(opened(file))
            if file.is_pipe:  # it can be read only once
                stream = Stream(-np.inf, partial(self._batches, _kept_open(reader, stack.pop_all())))
            else:
                stream = Stream(reader.first_time(), partial(self._batches, opened(file)))
        (self.captures if isinstance(reader, CaptureReader) else self.logs).append(stream)

    def _batches(self, opening: AbstractContextManager[Reader]) -> Iterator[Batch]:
        try:
            with opening as reader:
                yield from reader if isinstance(reader, CaptureReader) else ((NO_DATA, flows) for flows in reader)
        except UserError as error:  # what lies before the damage is still good, and so are the other files
            self.errors.append(error)


def is_among(file: Path, paths: Paths) -> bool:
    """Whether writing to the file would destroy one of these inputs."""
    if not file.is_file():
        return False
    named = [path for path in listed(paths) if path.exists()]
    if any(map(file.samefile, named)):
        return True
    if any(map(file.samefile, files_in(named))):
        with suppress(NotTraffic):
            return bool(Inputs(file))
    return False


@contextmanager
def opened(file: File) -> Iterator[Reader]:
    """The reader that the content calls for."""
    with file.open() as (stream, head):
        if head.startswith(MAGIC_NUMBERS):
            yield CaptureReader(stream, file.name, head)
            return
        head = read_head(stream, head, _TEXT_HEAD_SIZE, until=ZEEK_SIGNS)
        if refusal := _refusal(file.name, head):
            raise refusal
        yield ZeekReader(stream, file.name, head)


def is_capture(head: bytes) -> bool:
    """In any format, whether we can read it or not."""
    return head.startswith((*MAGIC_NUMBERS, *_OTHER_CAPTURES))


def _refusal(name: str, head: bytes) -> UserError | None:
    for magic, kind in _OTHER_CAPTURES.items():
        if head.startswith(magic):
            return UserError(f"{name} is in the capture format of {kind}; convert it with editcap -F pcapng")
    for pattern, kind in _ARCHIVES.items():
        if re.match(pattern, head):
            return NotTraffic(f"{name} is {kind}; unpack it first")
    if ZEEK_SIGNS.search(head):
        return None
    remedy = "give a pcap or pcapng file or a Zeek conn.log, plain or compressed"
    return NotTraffic(f"{name} is not a capture; {remedy}") if head else NothingToRead(f"{name} is empty; {remedy}")


@contextmanager
def _kept_open(reader: Reader, stack: ExitStack) -> Iterator[Reader]:
    with stack:
        yield reader
