"""The one way that functions are compiled, and where the machine code is cached."""

import hashlib
import logging
import os
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba as _numba
import numpy as np
from numba.core import event
from numba.extending import register_jitable

from edge_agent.compiler import Helper, Kernel

log = logging.getLogger(__name__)

numba: Any = _numba  # its stubs lack the settings and options used here
signed: Callable[[Any], int] = np.int64  # type: ignore[assignment]  # Numba makes a float of signed + unsigned

_PACKAGE = Path(__file__).parent
_COMPILES = re.compile(rb"@(?:compiled\.)?(?:kernel|inlined|routine)\b")
_IMPORT = re.compile(rb"\n(?:from|import) edge_agent([\w.]*)(?: import (\([^)]*|.*))?")


def kernel_sources(package: Path = _PACKAGE) -> dict[Path, bytes]:
    """The files that compile something, and all that they import from the package: constants are compiled in too."""
    files = {}  # by module, without the package's name. Every start pays for this, so paths stay strings.
    for folder, _, names in os.walk(package):
        module = os.fsencode(folder.removeprefix(str(package)).replace(os.sep, "."))
        for name in (name for name in names if name.endswith(".py") and not name.startswith(".")):
            with open(path := os.path.join(folder, name), "rb", buffering=0) as file:  # noqa: PTH118, PTH123
                files[module if name == "__init__.py" else module + b"." + os.fsencode(name[:-3])] = path, file.read()
    found, waiting = {}, [module for module, (_, text) in files.items() if _COMPILES.search(text)]
    while waiting:
        if (module := waiting.pop()) in files and module not in found:
            found[module] = files[module]
            for imported, listed in _IMPORT.findall(b"\n" + files[module][1]):
                waiting += [imported, *(imported + b"." + name for name in re.findall(rb"\w+", listed))]
    return {Path(path): text for path, text in sorted(found.values())}


def _cache_folder() -> Path:
    # Numba notices a change only in a kernel's own file, not in those that it calls, so key on all of them.
    sources = hashlib.sha256(os.fsencode(f"{numba.__version__} {numba.config.BOUNDSCHECK} {_PACKAGE}"))
    for text in kernel_sources().values():
        sources.update(text)
    chosen = (os.environ.get(name) for name in ("NUMBA_CACHE_DIR", "CACHE_DIRECTORY", "XDG_CACHE_HOME"))
    return Path(next(filter(None, chosen), "~/.cache"), "cda-adn", sources.hexdigest()[:16]).expanduser()


CACHE = _cache_folder()
numba.config.CACHE_DIR = str(CACHE)


@cache
def say_compiling() -> None:
    log.info("First run: compiling for this processor. Later runs start at once.")


class _Announcer(event.Listener):
    def on_start(self, _: event.Event) -> None:
        say_compiling()

    def on_end(self, _: event.Event) -> None:
        pass


event.register("numba:compile", _Announcer())


def kernel(function: Callable[..., Any]) -> Any:
    """Compiles an entry point. Kernels allocate nothing, so reference counting is off: it would dominate."""
    return Kernel(function)


def inlined(function: Callable[..., Any]) -> Any:
    """Compiles a helper that only kernels call."""
    return Helper(function, is_inlined=True)


def routine(function: Callable[..., Any]) -> Any:
    """Like `inlined`, but the compiler decides where to inline it. For what is large, and seldom run or often named."""
    return Helper(function, is_inlined=False)


def for_kernels_too(function: Callable[..., Any]) -> Any:
    """Lets kernels call a function on single values that Python calls on arrays."""
    return register_jitable(forceinline=True, _nrt=False)(function)


@inlined
def mix(a: int, b: int) -> np.uint64:
    """A 64-bit hash of two whole numbers."""
    h = (np.uint64(a) ^ np.uint64(0x9E3779B97F4A7C15)) * np.uint64(0xBF58476D1CE4E5B9)
    h = (h ^ (h >> np.uint64(32)) ^ np.uint64(b)) * np.uint64(0x94D049BB133111EB)
    return h ^ (h >> np.uint64(29))
