"""Lets the agent start on a read-only or full disk. Numba refuses a cache that it can't write to, even for reading."""

import atexit
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from edge_agent.compiled import CACHE, numba

_MEMORY_DISK = Path("/dev/shm")
_ROOM_NEEDED = 4 << 20  # for all kernels


def ensure_writable_cache() -> None:
    """Moves to a passing copy of the cache if it must. Call it before any kernel's module is imported."""
    with suppress(OSError):
        CACHE.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=CACHE).close()
        if shutil.disk_usage(CACHE).free >= _ROOM_NEEDED:
            return
    copy = tempfile.mkdtemp(prefix="cda-adn-", dir=_MEMORY_DISK if _MEMORY_DISK.is_dir() else None)
    atexit.register(shutil.rmtree, copy, ignore_errors=True)
    with suppress(OSError):  # what is missing gets compiled
        shutil.copytree(CACHE, copy, dirs_exist_ok=True)
    numba.config.CACHE_DIR = copy
