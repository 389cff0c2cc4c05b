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

from edge_agent.compiler import entry_point, helper

log = logging.getLogger(__name__)

numba: Any = _numba  # its stubs lack the settings and options used here
signed: Callable[[Any], int] = np.int64  # type: ignore[assignment]  # Numba makes a float of signed + unsigned

_PACKAGE = Path(__file__).parent
_COMPILES = re.compile(rb"@(?:compiled\.)?(?:kernel|inlined|routine)\b|\b(?:kernel|inlined|routine)\(")
_IMPORT = re.compile(rb"^(?:from|import) edge_agent([\w.]*)(?: import (\([^)]*|.*))?", re.MULTILINE)


def kernel_sources(package: Path = _PACKAGE) -> dict[Path, bytes]:
    """The files that compile something, and all that they import from the package: constants are compiled in too."""
    texts = {path: path.read_bytes() for path in package.rglob("[!.]*.py")}
    found = {}
    waiting = [path for path, text in texts.items() if b"compiled" in text and _COMPILES.search(text)]
    while waiting:
        path = waiting.pop()
        if path in texts and path not in found:
            found[path] = texts[path]
            for module, names in _IMPORT.findall(texts[path]):
                stem = package.joinpath(*module.decode().split("."))
                for imported in (stem, *(stem / name.decode() for name in re.findall(rb"\w+", names))):
                    waiting += [imported.with_suffix(".py"), imported / "__init__.py"]
    return dict(sorted(found.items()))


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
    return entry_point(function)


def inlined(function: Callable[..., Any]) -> Any:
    """Compiles a helper that only kernels call."""
    return helper(function, is_inlined=True)


def routine(function: Callable[..., Any]) -> Any:
    """Like `inlined`, but the compiler decides where to inline it. For what is large, and seldom run or often named."""
    return helper(function, is_inlined=False)


def for_kernels_too(function: Callable[..., Any]) -> Any:
    """Lets kernels call a function on single values that Python calls on arrays."""
    return register_jitable(forceinline=True, _nrt=False)(function)


@inlined
def mix(a: int, b: int) -> np.uint64:
    """A 64-bit hash of two whole numbers."""
    h = (np.uint64(a) ^ np.uint64(0x9E3779B97F4A7C15)) * np.uint64(0xBF58476D1CE4E5B9)
    h = (h ^ (h >> np.uint64(32)) ^ np.uint64(b)) * np.uint64(0x94D049BB133111EB)
    return h ^ (h >> np.uint64(29))
