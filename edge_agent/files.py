"""Writing files so that a crash or a full disk leaves the old content in place."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once the block ends without an error."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            if hasattr(os, "geteuid") and os.geteuid() == 0:  # so that `sudo edge-agent ...` can't lock the service out
                folder = path.parent.stat()
                with suppress(OSError):
                    os.fchown(file.fileno(), folder.st_uid, folder.st_gid)
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
