"""Whole numbers out of byte arrays. Callers check the length first."""

import numpy as np

from edge_agent.compiled import inlined, signed


@inlined
def u8(data: np.ndarray, at: int) -> int:
    # An unsigned index spares Numba's test for negative ones, so that neighbouring loads merge.
    return signed(data[np.uint64(at)])


@inlined
def be16(data: np.ndarray, at: int) -> int:
    return u8(data, at) << 8 | u8(data, at + 1)


@inlined
def be32(data: np.ndarray, at: int) -> int:
    return be16(data, at) << 16 | be16(data, at + 2)


@inlined
def be48(data: np.ndarray, at: int) -> int:
    return be32(data, at) << 16 | be16(data, at + 4)


@inlined
def be64(data: np.ndarray, at: int) -> int:
    return be32(data, at) << 32 | be32(data, at + 4)


@inlined
def le16(data: np.ndarray, at: int) -> int:
    return u8(data, at) | u8(data, at + 1) << 8


@inlined
def le32(data: np.ndarray, at: int) -> int:
    return le16(data, at) | le16(data, at + 2) << 16


@inlined
def le64(data: np.ndarray, at: int) -> int:
    return le32(data, at) | le32(data, at + 4) << 32


@inlined
def word(data: np.ndarray, at: int, big_endian: bool) -> int:
    return be32(data, at) if big_endian else le32(data, at)
