"""Keeps the resident memory of a long-running agent close to what it uses. Outside Linux and glibc, it does less."""

import ctypes
import gc
import os
from contextlib import suppress

from edge_agent.startup import USUAL_GC_THRESHOLD

_M_MMAP_THRESHOLD, _M_ARENA_MAX = -3, -8  # from malloc.h
_libc = ctypes.CDLL(None)


def economise() -> None:
    """Call before NumPy and Numba are imported."""
    os.environ.setdefault("NUMPY_MADVISE_HUGEPAGE", "0")  # or sparsely used tables become resident whole
    with suppress(AttributeError):
        _libc.mallopt(_M_ARENA_MAX, 1)


def return_large_arrays() -> None:
    """Each goes back to the system when it is freed, as after a refit. That would slow the reading of a file."""
    with suppress(AttributeError):
        _libc.mallopt(_M_MMAP_THRESHOLD, 1 << 20)


def release() -> None:
    """Hands freed memory back to the system, and ends start-up's pause in collecting garbage."""
    gc.set_threshold(*USUAL_GC_THRESHOLD)
    with suppress(AttributeError):
        _libc.malloc_trim(0)
