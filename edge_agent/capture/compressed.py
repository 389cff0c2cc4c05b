"""Compressed streams. The libraries' own file objects wait for a full buffer, and isal's loses it at a cut."""

import bz2
import io
import lzma
from collections.abc import Callable
from compression import zstd
from typing import Any

import lz4.frame
from isal import igzip_lib

from edge_agent.errors import UserError

MEMORY_BITS = 27  # 128 MiB: twice what xz -9 needs, and what zstd --long does
MAX_RATIO = 5000
FREE_BYTES = 1 << 26  # these may come of any input, however small
_READ_SIZE = 1 << 16
_FAILURES: Any = (igzip_lib.IsalError, lzma.LZMAError, zstd.ZstdError, OSError, RuntimeError)  # the last: bz2, lz4


def _zstd() -> Any:
    return zstd.ZstdDecompressor(options={zstd.DecompressionParameter.window_log_max: MEMORY_BITS})


DECOMPRESSORS: dict[bytes, Callable[[], Any]] = {
    b"\x1f\x8b": lambda: igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_GZIP),
    b"\xfd7zXZ": lambda: lzma.LZMADecompressor(memlimit=1 << MEMORY_BITS),
    b"BZh": bz2.BZ2Decompressor,
    b"\x04\x22\x4d\x18": lz4.frame.LZ4FrameDecompressor,
    b"\x28\xb5\x2f\xfd": _zstd,
    b"\x50\x2a\x4d\x18": _zstd,  # pzstd begins with a frame to skip
}


def check_ratio(name: str, packed: int, unpacked: int) -> None:
    if unpacked > FREE_BYTES + MAX_RATIO * packed:
        raise UserError(f"{name} unpacks to over {MAX_RATIO} times its size; if it is genuine, unpack it first")


class Decompressed(io.BufferedIOBase):
    """Hands over every byte that it can, then raises EOFError if the stream was cut off."""

    def __init__(self, stream: io.BufferedIOBase, name: str, head: bytes, packed_size: int | None = None) -> None:
        """`packed_size` is the stream's own size in an archive, if it comes from one."""
        self._stream, self._name, self._input = stream, name, head
        self._new_member = next(new for magic, new in DECOMPRESSORS.items() if head.startswith(magic))
        self._member: Any = None
        self._packed_size, self._taken, self._given = packed_size, len(head), 0

    @property
    def packed(self) -> int:
        """The bytes of the outermost layer that have been used: layers must not multiply the ratio."""
        return self._stream.packed if isinstance(self._stream, Decompressed) else self._packed_size or self._taken

    def read1(self, size: int = -1) -> bytes:
        while True:
            if self._member is None:
                self._input = self._input.lstrip(b"\0")  # gzip and xz allow padding after a member
                self._member = self._new_member() if self._input else None
            if self._member is not None and (data := self._decompress(size)):
                return data
            if not self._input:
                self._input = self._stream.read1(_READ_SIZE)
                self._taken += len(self._input)
            if not self._input:
                if self._member is None:
                    return b""
                raise EOFError

    def readinto1(self, buffer: Any) -> int:
        data = self.read1(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def _decompress(self, size: int) -> bytes:
        try:
            data, self._input = self._member.decompress(self._input, size), b""
        except _FAILURES as error:
            raise UserError(f"{self._name} can't be decompressed ({error}); copy it again, or unpack it") from error
        if self._member.eof:
            self._member, self._input = None, self._member.unused_data or b""
        self._given += len(data)
        check_ratio(self._name, self.packed, self._given)
        return data
