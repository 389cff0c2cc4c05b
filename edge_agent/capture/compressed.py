"""gzip and xz as a stream. The libraries' own file objects wait for a full buffer, and isal's loses it at a cut."""

import io
import lzma
from collections.abc import Callable
from typing import Any

from isal import igzip_lib

from edge_agent.errors import UserError

_READ_SIZE = 1 << 16
DECOMPRESSORS: dict[bytes, Callable[[], Any]] = {
    b"\x1f\x8b": lambda: igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_GZIP),
    b"\xfd7": lambda: lzma.LZMADecompressor(memlimit=1 << 27),  # twice what xz -9 needs
}


class Decompressed(io.BufferedIOBase):
    """Hands over every byte that it can, then raises EOFError if the stream was cut off."""

    def __init__(self, stream: io.BufferedIOBase, name: str, head: bytes) -> None:
        self._stream, self._name, self._input = stream, name, head
        self._new_member = DECOMPRESSORS[head[:2]]
        self._member: Any = None

    def read1(self, size: int = -1) -> bytes:
        while True:
            if self._member is None:
                self._input = self._input.lstrip(b"\0")  # both formats allow padding after a member
                self._member = self._new_member() if self._input else None
            if self._member is not None and (data := self._decompress(size)):
                return data
            self._input = self._input or self._stream.read1(_READ_SIZE)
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
        except (igzip_lib.IsalError, lzma.LZMAError) as error:  # type: ignore[misc]  # isal's stub is wrong
            raise UserError(f"{self._name} can't be decompressed ({error}); copy it again") from error
        if self._member.eof:
            self._member, self._input = None, self._member.unused_data
        return data
