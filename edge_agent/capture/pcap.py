"""Finds the frames in a stream of pcap or pcapng."""

import io
import logging
import struct
from collections.abc import Iterator
from typing import Any

import numpy as np

from edge_agent.capture.decode import BATCH, FRAME, first_layer
from edge_agent.capture.octets import be16, be32, le16, word
from edge_agent.compiled import inlined, kernel
from edge_agent.errors import UserError
from edge_agent.flows.record import LAST_TIME

log = logging.getLogger(__name__)

MAX_BLOCK = 1 << 21
MAX_INTERFACES = 4096
_READ_SIZE = 1 << 19

_PCAP_MAGIC = {  # big-endian, ticks a second, bytes before each frame
    magic.to_bytes(4, order): (order == "big", ticks, header)
    for magic, ticks, header in ((0xA1B2C3D4, 10**6, 16), (0xA1B23C4D, 10**9, 16), (0xA1B2CD34, 10**6, 24))
    for order in ("little", "big")
}  # the last is Kuznetzov's "modified" pcap, which FRITZ!Box routers write
_PCAPNG_MAGIC = b"\n\r\r\n"
MAGIC_NUMBERS = (*_PCAP_MAGIC, _PCAPNG_MAGIC)

_SECTION, _INTERFACE, _OLD_PACKET, _SIMPLE_PACKET, _PACKET = 0x0A0D0D0A, 1, 2, 3, 6
_FULL, _NEEDS_DATA, _NO_PACKET, _DESCRIPTION = range(4)
_FILE_HEADER = 24
_LINK = np.dtype([("layer", "i8"), ("ticks", "u8"), ("offset", "f8"), ("header", "i8")])


class CaptureReader:
    def __init__(self, stream: io.BufferedIOBase, name: str, head: bytes = b"") -> None:
        """`head` is what has been read from the stream already."""
        self._stream, self._name = stream, name
        self._data = np.empty(MAX_BLOCK + _READ_SIZE, np.uint8)
        self._data[: len(head)] = np.frombuffer(head, np.uint8)
        self._end = len(head)
        self._at = self._passed = self._link_count = 0
        self._links = np.zeros(MAX_INTERFACES, _LINK)
        self._big_endian = self._cut = False

    def __iter__(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """(bytes, frames within them), each valid until the next."""
        yield from self._batches()
        if self._cut or self._at < self._end:
            log.warning("%s is cut off mid-packet; read it up to the cut", self._name)

    def first_time(self) -> float:
        """Uses the reader up."""
        return next((float(frames["time"][0]) for _, frames in self._batches()), np.inf)

    def _batches(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        if not self._has(_FILE_HEADER):
            raise UserError(f"{self._name} ends inside its file header; copy or capture it again")
        index = self._begin_file()
        frames = np.zeros(BATCH, FRAME)
        last_time = 0.0
        while True:
            data, links = self._data[: self._end], self._links[: self._link_count]
            self._at, count, stop = index(data, self._at, self._big_endian, links, last_time, frames)
            if count:
                last_time = float(frames["time"][count - 1])
                yield data, frames[:count]
            if stop == _NO_PACKET:
                if not self._magic().startswith(MAGIC_NUMBERS):
                    raise self._damaged()
                if not self._has(_FILE_HEADER):
                    break
                index = self._begin_file()  # captures that were joined with cat
            elif (stop == _NEEDS_DATA or (stop == _DESCRIPTION and not self._describe())) and not self._fill():
                break

    def _magic(self) -> bytes:
        return self._data[self._at : self._at + 4].tobytes()

    def _has(self, size: int) -> bool:
        while self._end - self._at < size:
            if not self._fill():
                return False
        return True

    def _fill(self) -> bool:
        left = self._end - self._at
        if self._at:
            self._data[:left] = self._data[self._at : self._end]
        self._passed, self._at, self._end = self._passed + self._at, 0, left
        try:
            self._end += self._stream.readinto1(self._data[left : left + _READ_SIZE].data)
        except EOFError:  # a compressed stream without its end
            self._cut = True
        return self._end > left

    def _begin_file(self) -> Any:
        if self._magic() == _PCAPNG_MAGIC:
            return _index_pcapng
        self._big_endian, ticks, header = _PCAP_MAGIC[self._magic()]
        self._links[0] = first_layer(self._unpack("I", self._at + 20)[0] & 0xFFFF), ticks, 0, header
        self._link_count, self._at = 1, self._at + _FILE_HEADER
        return _index_pcap

    def _describe(self) -> bool:
        """Takes in a section or interface block, if all of it has been read."""
        is_section = self._unpack("I", self._at)[0] == _SECTION
        if is_section:
            self._big_endian, self._link_count = bool(self._data[self._at + 8] == 0x1A), 0
        size = self._unpack("I", self._at + 4)[0]
        if size % 4 or not 20 <= size <= MAX_BLOCK or self._link_count == MAX_INTERFACES:
            raise self._damaged()
        if self._at + size > self._end:
            return False
        if not is_section:
            self._links[self._link_count] = self._interface(self._at, self._at + size - 4)
            self._link_count += 1
        self._at += size
        return True

    def _interface(self, start: int, end: int) -> tuple[int, int, int, int]:
        ticks, offset, at = 10**6, 0, start + 16
        while at + 8 <= end:
            option, size = self._unpack("HH", at)
            if option == 9:
                resolution = int(self._data[at + 4])
                ticks = min(2 ** (resolution & 127) if resolution & 128 else 10**resolution, 2**63)
            elif option == 14 and at + 12 <= end:
                offset = self._unpack("q", at + 4)[0]
            at += 4 + (size + 3) // 4 * 4
        return first_layer(self._unpack("H", start + 8)[0]), ticks, offset, 0

    def _unpack(self, layout: str, at: int) -> tuple[int, ...]:
        return struct.unpack_from((">" if self._big_endian else "<") + layout, self._data.data, at)

    def _damaged(self) -> UserError:
        return UserError(
            f"{self._name} is damaged at byte {self._passed + self._at}: a packet or block there is impossible "
            f"or over {MAX_BLOCK >> 20} MiB; repair the file with pcapfix, or capture it again"
        )


@inlined
def _place(frame: np.void, time: float, offset: int, size: int, wire_size: int, link: np.void) -> None:
    frame["time"], frame["layer"] = min(max(time, 0.0), LAST_TIME), link["layer"]
    frame["offset"], frame["size"], frame["wire_size"] = offset, size, wire_size


@inlined
def _is_file_header(data: np.ndarray, at: int) -> bool:
    """A magic number and version 2.4, in either byte order."""
    is_big = be16(data, at) == 0xA1B2 and be32(data, at + 4) == 0x00020004
    return is_big or (be16(data, at + 2) == 0xB2A1 and be32(data, at + 4) == 0x02000400)


@kernel
def _index_pcap(
    data: np.ndarray, at: int, big_endian: bool, links: np.ndarray, time: float, frames: np.ndarray
) -> tuple[int, int, int]:
    tick, header = 1 / links[0]["ticks"], links[0]["header"]
    for count in range(len(frames)):
        if at + header > len(data):
            return at, count, _NEEDS_DATA
        size, wire_size = word(data, at + 8, big_endian), word(data, at + 12, big_endian)
        if header + size > MAX_BLOCK or (wire_size == 0 and _is_file_header(data, at)):
            return at, count, _NO_PACKET
        if at + header + size > len(data):
            return at, count, _NEEDS_DATA
        time = word(data, at, big_endian) + word(data, at + 4, big_endian) * tick
        _place(frames[count], time, at + header, size, wire_size, links[0])
        at += header + size
    return at, len(frames), _FULL


@kernel
def _index_pcapng(
    data: np.ndarray, at: int, big_endian: bool, links: np.ndarray, time: float, frames: np.ndarray
) -> tuple[int, int, int]:
    count = 0
    while count < len(frames):
        if at + 12 > len(data):
            return at, count, _NEEDS_DATA
        kind, block_size = word(data, at, big_endian), word(data, at + 4, big_endian)
        if kind == _SECTION or kind == _INTERFACE:
            return at, count, _DESCRIPTION
        if block_size % 4 or block_size < 12 or block_size > MAX_BLOCK:
            return at, count, _NO_PACKET
        if at + block_size > len(data):
            return at, count, _NEEDS_DATA
        if kind == _PACKET or kind == _OLD_PACKET:
            if block_size < 32:
                return at, count, _NO_PACKET
            number, size = word(data, at + 8, big_endian), word(data, at + 20, big_endian)
            if kind == _OLD_PACKET:
                number = be16(data, at + 8) if big_endian else le16(data, at + 8)
            if number >= len(links) or size > block_size - 32:
                return at, count, _NO_PACKET
            link = links[number]
            ticks = np.uint64(word(data, at + 12, big_endian) << 32 | word(data, at + 16, big_endian))
            time = link["offset"] + ticks // link["ticks"] + ticks % link["ticks"] * (1 / link["ticks"])
            _place(frames[count], time, at + 28, size, word(data, at + 24, big_endian), link)
            count += 1
        elif kind == _SIMPLE_PACKET:  # has no time, so it takes the previous packet's
            if block_size < 16 or len(links) == 0:
                return at, count, _NO_PACKET
            wire_size = word(data, at + 8, big_endian)
            _place(frames[count], time, at + 12, min(wire_size, block_size - 16), wire_size, links[0])
            count += 1
        at += block_size
    return at, count, _FULL
