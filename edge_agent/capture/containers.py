"""From paths to plain bytes, through folders, zip archives, compression and UTF-16. Knows nothing of traffic."""

import codecs
import io
import os
import re
import stat
import sys
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from edge_agent.capture.compressed import DECOMPRESSORS, Decompressed, check_ratio
from edge_agent.errors import UserError

Paths = Path | str | Iterable[Path | str]

STANDARD_INPUT = Path("-")
MAX_LAYERS = 3
ZIP_MAGIC = b"PK\3\4"
_HEAD_SIZE = 16
_HIDDEN = re.compile(r"(^|/)(\.[^./]|__MACOSX)")


@dataclass(frozen=True)
class File:
    """A file on disk, a pipe, or a member of an archive."""

    name: str
    path: Path
    open_packed: Callable[[], AbstractContextManager[Any]]
    size_in_archive: int | None = None

    @property
    def is_pipe(self) -> bool:
        return self.path == STANDARD_INPUT or not self.path.is_file()

    @contextmanager
    def open(self) -> Iterator[tuple[io.BufferedIOBase, bytes]]:
        """The unpacked stream, and the first bytes, which have been taken from it."""
        with _reading(self.name), self.open_packed() as stream:
            head, layers = read_head(stream, b"", _HEAD_SIZE), 0
            while head.startswith(tuple(DECOMPRESSORS)):
                if (layers := layers + 1) > MAX_LAYERS:
                    raise UserError(f"{self.name} is compressed over {MAX_LAYERS} times; unpack it first")
                stream = Decompressed(stream, self.name, head, self.size_in_archive)
                head = read_head(stream, b"", _HEAD_SIZE)
            if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):  # as PowerShell and Excel save text
                stream = _FromUtf16(stream, head)
                head = read_head(stream, b"", _HEAD_SIZE)
            yield stream, head


class _FromUtf16(io.BufferedIOBase):
    def __init__(self, stream: io.BufferedIOBase, head: bytes) -> None:
        self._stream, self._decoder = stream, codecs.getincrementaldecoder("utf-16")("replace")
        self._ready = self._decoder.decode(head).encode()

    def read1(self, size: int = -1) -> bytes:
        while not self._ready and (more := self._stream.read1(size)):
            self._ready = self._decoder.decode(more).encode()
        data, self._ready = self._ready[:size], self._ready[size:]
        return data


def read_head(stream: io.BufferedIOBase, head: bytes, size: int, until: re.Pattern[bytes] | None = None) -> bytes:
    """Lengthens the first bytes, which a pipe may hand over one at a time."""
    with suppress(EOFError):
        while len(head) < size and not (until and until.search(head)) and (more := stream.read1(size - len(head))):
            head += more
    return head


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
        with _reading(name_of(given)):
            is_folder = given != STANDARD_INPUT and stat.S_ISDIR(given.stat().st_mode)
            for path in _walk(given, set()) if is_folder else [given]:
                files.setdefault(path if path == STANDARD_INPUT else os.path.realpath(path), path)
    return sorted(files.values())


def unzipped(paths: Iterable[Path]) -> list[File]:
    """The files, with each zip archive's members in its place."""
    archive_at = lru_cache(1)(zipfile.ZipFile)  # its list of members isn't read again for each of them
    files = []
    for path in paths:
        opener: Any = partial(nullcontext, sys.stdin.buffer) if path == STANDARD_INPUT else partial(path.open, "rb")
        file = File(name_of(path), path, opener)
        with _reading(file.name):
            files += _members(path, archive_at) if not file.is_pipe and _is_zip(path) else [file]
    return files


def _is_zip(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == ZIP_MAGIC


def _members(path: Path, archive_at: Callable[[Path], zipfile.ZipFile]) -> list[File]:
    def open_member(member: zipfile.ZipInfo) -> Any:
        if member.flag_bits & 1:
            raise UserError(f"{path} is encrypted; unpack it first")
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):  # zipfile bounds no other
            raise UserError(f"{path} is packed by another method than deflate; unpack it first")
        return archive_at(path).open(member)

    members = [m for m in archive_at(path).infolist() if m.filename[-1:] != "/" and not _HIDDEN.search(m.filename)]
    check_ratio(str(path), path.stat().st_size, sum(member.file_size for member in members))
    if sum(member.compress_size for member in members) > path.stat().st_size:
        raise zipfile.BadZipFile("its members overlap")
    return [File(f"{path}/{m.filename}", path, partial(open_member, m), m.compress_size) for m in members]


def _walk(folder: Path, seen: set[Path]) -> Iterator[Path]:
    seen.add(folder.resolve())
    for path in sorted(folder.iterdir()):
        if not _HIDDEN.match(path.name):
            if path.is_file():
                yield path
            elif path.is_dir() and path.resolve() not in seen and path.resolve() not in folder.resolve().parents:
                yield from _walk(path, seen)


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = f"{error.filename or name}: {error.strerror}"
        raise UserError(f"can't read {cause}; check the path and its permissions") from error
    except (zipfile.BadZipFile, zlib.error, NotImplementedError, UnicodeDecodeError) as error:
        raise UserError(f"can't read {name} as a zip archive ({error}); copy it again, or unpack it") from error
