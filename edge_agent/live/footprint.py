"""Keeps the resident memory of a long-running agent close to what it uses. Outside Linux and glibc, it does less."""

import ctypes
import gc
import mmap
import os
import re
from contextlib import suppress
from pathlib import Path

from edge_agent.startup import USUAL_GC_THRESHOLD

_M_MMAP_THRESHOLD, _M_ARENA_MAX = -3, -8  # from malloc.h
_COMPILER_CODE = (
    r"^(\w+)-(\w+) r-.p .*(?:libllvmlite|onnxruntime_pybind).*\n(?:(?!Anonymous)[A-Z].*\n)*Anonymous: +0 kB"
)
_libc = ctypes.CDLL(None)


def economise() -> None:
    """Call before NumPy and Numba are imported."""
    os.environ.setdefault("NUMPY_MADVISE_HUGEPAGE", "0")  # or sparsely used tables become resident whole
    with suppress(AttributeError):
        _libc.mallopt(_M_ARENA_MAX, 1)
        _libc.mallopt(_M_MMAP_THRESHOLD, 1 << 20)  # so that a refit's big arrays go back to the system


def release() -> None:
    """Hands back freed memory, and the pages of two big libraries' start-up code, which the kernel can map again."""
    gc.set_threshold(*USUAL_GC_THRESHOLD)
    with suppress(AttributeError, OSError):
        for ends in re.findall(_COMPILER_CODE, Path("/proc/self/smaps").read_text(errors="replace"), re.MULTILINE):
            start, end = (int(text, 16) for text in ends)
            _libc.madvise(ctypes.c_void_p(start), ctypes.c_size_t(end - start), mmap.MADV_DONTNEED)
        _libc.malloc_trim(0)
