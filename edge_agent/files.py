"""Writing files so that a crash leaves the old content in place, and keeping a site's files private.

Private means that only the owner has access, and that root's files belong to the owner of their folder, so that
`sudo edge-agent ...` can't lock the service out.
"""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

PACKAGED_MODEL = Path(__file__).with_name("model")
DEMO = Path(__file__).with_name("demo")
PARTIAL_FILES = ".*.partial"  # what a killed writer leaves behind


@contextmanager
def swapping_in(path: Path) -> Iterator[Path]:
    """A free name. What the block makes there takes the place of `path`, unless the block fails."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    partial.unlink(missing_ok=True)
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def replacing(path: Path, *, private: bool = False) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once the block ends without an error."""
    with swapping_in(path) as partial, open(partial, "xb", opener=_open_private if private else None) as file:
        _inherit_owner(file.fileno(), path.parent.stat())
        yield file
        file.flush()
        os.fsync(file.fileno())


def private_file(path: Path) -> None:
    """Makes an empty private file, or makes the existing one private.

    Call it before opening an SQLite database, whose -wal, -shm and -journal take the database's mode and owner.
    """
    with suppress(FileExistsError):
        os.close(_open_private(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL))
    make_private(path)


def private_folder(path: Path) -> None:
    """Makes a private folder, unless there is one."""
    if not path.is_dir():
        path.mkdir(0o700, exist_ok=True)
        make_private(path)


def make_private(path: Path) -> None:
    """For a file, or a folder and all in it, as far as the disk and this user's rights allow. Follows no link."""
    with suppress(OSError):
        _make_private(path, path.parent.stat())


def _make_private(name: Path | str, parent: os.stat_result, parent_descriptor: int | None = None) -> None:
    facts = os.stat(name, dir_fd=parent_descriptor, follow_symlinks=False)
    is_folder = stat.S_ISDIR(facts.st_mode)
    mode = 0o700 if is_folder else 0o600
    is_wrong = stat.S_IMODE(facts.st_mode) != mode or facts.st_uid == 0 != parent.st_uid
    # A file that is in order stays unopened: closing it would drop this process's SQLite locks on it.
    if not (is_folder or (stat.S_ISREG(facts.st_mode) and is_wrong)):
        return
    descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent_descriptor)
    try:
        if is_wrong:
            _inherit_owner(descriptor, parent)
            os.fchmod(descriptor, mode)
        for child in os.listdir(descriptor) if is_folder else ():  # noqa: PTH208 - a descriptor
            with suppress(OSError):
                _make_private(child, os.fstat(descriptor), descriptor)
    finally:
        os.close(descriptor)


def _open_private(path: Path | str, flags: int) -> int:
    descriptor = os.open(path, flags, 0o600)
    with suppress(OSError):  # some file systems have no modes
        os.fchmod(descriptor, 0o600)  # whatever the umask took away
    return descriptor


def _inherit_owner(descriptor: int, folder: os.stat_result) -> None:
    if hasattr(os, "geteuid") and os.geteuid() == os.fstat(descriptor).st_uid == 0:
        with suppress(OSError):
            os.fchown(descriptor, folder.st_uid, folder.st_gid)
