"""Writing files so that a crash or a full disk leaves the old content in place."""

import os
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
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once the block ends without an error."""
    with swapping_in(path) as partial, partial.open("xb") as file:
        inherit_owner(partial)
        yield file
        file.flush()
        os.fsync(file.fileno())


def inherit_owner(path: Path) -> None:
    """Gives what root has made to its folder's owner, so that `sudo edge-agent ...` can't lock the service out."""
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        folder = path.parent.stat()
        with suppress(OSError):
            os.lchown(path, folder.st_uid, folder.st_gid)
