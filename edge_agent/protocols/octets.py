"""How parsers are compiled, and how they read numbers. Callers check the length first."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba.extending import register_jitable

from edge_agent.capture import octets

# What `measure` returns in place of a message's size.
MORE, INVALID = 0, -1


def routine(function: Callable[..., Any]) -> Any:
    """Like `inlined`, but compiled once and not again for each constant argument, of which parsers pass hundreds."""
    return register_jitable(_nrt=False, error_model="numpy", no_cfunc_wrapper=True, forceinline=False)(function)


u8, be16, be32, be48, be64, le16, le32 = (
    routine(reader.py_func)
    for reader in (octets.u8, octets.be16, octets.be32, octets.be48, octets.be64, octets.le16, octets.le32)
)


@routine
def peek(data: np.ndarray, at: int) -> int:
    """The byte at a place that is not negative, or -1 past the end."""
    return u8(data, at) if at < len(data) else -1


def four_letters(text: bytes) -> int:
    """What `be32` reads where this text starts."""
    return int.from_bytes(text[:4], "big")
