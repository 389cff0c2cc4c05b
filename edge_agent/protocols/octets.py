"""How parsers read numbers. Callers check the length first."""

import numpy as np

from edge_agent.capture.octets import be16, be32, be48, be64, le16, le32, u8
from edge_agent.compiled import routine

__all__ = ["INVALID", "MORE", "be16", "be32", "be48", "be64", "four_letters", "le16", "le32", "peek", "routine", "u8"]

# What `measure` returns in place of a message's size.
MORE, INVALID = 0, -1


@routine
def peek(data: np.ndarray, at: int) -> int:
    """The byte at a place that is not negative, or -1 past the end."""
    return u8(data, at) if at < len(data) else -1


def four_letters(text: bytes) -> int:
    """What `be32` reads where this text starts."""
    return int.from_bytes(text[:4], "big")
