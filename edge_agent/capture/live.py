"""Frames from a network interface. On Linux a TPACKET_V3 ring spares a call a packet; elsewhere scapy reads them."""

import ctypes
import errno
import logging
import mmap
import os
import select
import socket
import struct
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from edge_agent.capture import layers
from edge_agent.capture.decode import BATCH, FRAME, first_layer
from edge_agent.capture.interfaces import ANY, index_of, is_running, names_in
from edge_agent.capture.octets import be16, le16, le32, u8
from edge_agent.compiled import kernel
from edge_agent.errors import UserError

SNAP_LENGTH = 1664  # a whole Ethernet frame, with room for a tunnel's headers around it
DELAY = 0.25  # the longest that the kernel holds a packet back
_BLOCK_SIZE, _BLOCKS = 1 << 17, 128  # a block holds fewer than BATCH frames
RING_BYTES = _BLOCK_SIZE * _BLOCKS

# From linux/if_packet.h and linux/if_arp.h.
_SOL_PACKET, _RX_RING, _STATISTICS, _VERSION, _TPACKET_V3, _ATTACH_FILTER = 263, 5, 6, 10, 2, 26
_OUTGOING, _ETHER, _LOOPBACK, _WIFI, _RADIOTAP = 4, 1, 772, 801, 803
_ADD_MEMBERSHIP, _PROMISCUOUS, _IGNORE_OUTGOING, _ALL_PROTOCOLS = 1, 1, 23, 3
_LOAD, _JUMP_IF_EQUAL, _RETURN, _INTERFACE_INDEX = 0x20, 0x15, 0x06, 0xFFFFF008  # linux/filter.h
_VLAN_VALID = 0x10
_RAW_IP = 101  # the link type of a tunnel, for which scapy has no class

Frames = Iterator[tuple[np.ndarray, np.ndarray]]


class LinkDownError(UserError):
    """The interface exists, but can't be opened until it is up."""


def _known_index(name: str) -> int:
    if index := index_of(name):
        return index
    choices = ", ".join(name for _, name in socket.if_nameindex())
    raise UserError(f"there is no interface {name!r}; choose one of {choices}")


@contextmanager
def _opening(interface: str, faults: tuple[type[Exception], ...] = (OSError,)) -> Iterator[None]:
    try:
        yield
    except PermissionError as error:
        raise UserError(
            f"no permission to capture on {interface}; run as root, or as a service with CAP_NET_RAW"
        ) from error
    except faults as error:
        kind = LinkDownError if getattr(error, "errno", None) == errno.ENETDOWN else UserError
        raise kind(f"can't capture on {interface}: {error}; check that the interface is up") from error


def _skip_echoes(source: socket.socket, interface: str) -> None:
    if sys.platform == "linux" and interface == "lo":  # which shows each packet twice
        with suppress(OSError):  # before Linux 4.20
            source.setsockopt(_SOL_PACKET, _IGNORE_OUTGOING, 1)


class SocketCapture(ABC):
    def __init__(self, name: str) -> None:
        self._index = _known_index(name)
        self.interface = socket.if_indextoname(self._index)  # its main name

    @abstractmethod
    def read(self, timeout: float) -> Frames:
        """What has arrived, waiting at most `timeout` seconds for it. Each item is valid until the next."""

    @abstractmethod
    def close(self) -> None: ...

    def new_drops(self) -> int:
        """Packets that the kernel dropped since the last call. Only the ring can tell."""
        return 0

    def exists(self) -> bool:
        """False once the interface is gone, even if another has taken its name."""
        return (self._index, self.interface) in socket.if_nameindex()

    def is_up(self) -> bool:
        return self.exists()


class ScapyCapture(SocketCapture):
    """Any system that scapy supports: one call a packet, and 30 MB for scapy itself."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        logging.getLogger("scapy").setLevel(logging.ERROR)
        import scapy.arch
        from scapy.error import Scapy_Exception
        from scapy.layers.l2 import Ether

        conf: Any = scapy.config.conf
        conf.ifaces.reload()
        with _opening(self.interface, (OSError, ValueError, Scapy_Exception)):
            self._scapy = conf.L2listen(iface=self.interface, promisc=True)
        self._link_layer = first_layer(conf.l2types.layer2num.get(getattr(self._scapy, "LL", Ether), _RAW_IP))
        _skip_echoes(self._scapy.ins, self.interface)
        self._frames = np.zeros(BATCH, FRAME)

    def read(self, timeout: float) -> Frames:
        data, count = bytearray(), 0
        while count < BATCH and self._scapy.select([self._scapy], 0 if count else timeout):
            _, frame, arrival = self._scapy.recv_raw()
            if frame:
                kept = frame[:SNAP_LENGTH]
                self._frames[count] = arrival or time.time(), len(data), len(kept), len(frame), self._link_layer, 0, 0
                data += kept
                count += 1
        if count:
            yield np.frombuffer(data, np.uint8), self._frames[:count]

    def close(self) -> None:
        self._scapy.close()


class RingCapture(SocketCapture):
    def __init__(self, name: str) -> None:
        super().__init__(name)
        with _opening(self.interface), socket.socket(socket.AF_PACKET, socket.SOCK_RAW) as source:
            source.bind((self.interface, _ALL_PROTOCOLS))
            if code := source.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):  # how `bind` says that it is down
                raise OSError(code, os.strerror(code))
            _skip_echoes(source, self.interface)
            self._start_ring(source.dup(), None)
            self._hear_all(self._index)

    def _hear_all(self, index: int) -> None:
        self._socket.setsockopt(_SOL_PACKET, _ADD_MEMBERSHIP, struct.pack("iHH8x", index, _PROMISCUOUS, 0))

    def _start_ring(self, source: socket.socket, indexes: Collection[int] | None) -> None:
        self._socket, self._frames = source, np.zeros(BATCH, FRAME)
        self._keep_only(indexes)
        self._socket.setsockopt(_SOL_PACKET, _VERSION, _TPACKET_V3)
        request = (_BLOCK_SIZE, _BLOCKS, 2048, _BLOCK_SIZE // 2048 * _BLOCKS, int(DELAY * 400), 0, 0)
        self._socket.setsockopt(_SOL_PACKET, _RX_RING, struct.pack("7I", *request))
        ring = mmap.mmap(self._socket.fileno(), RING_BYTES)
        self._blocks = np.frombuffer(ring, np.uint8).reshape(_BLOCKS, _BLOCK_SIZE)
        self._status = self._blocks.view(np.uint32)[:, 2]
        self._next = 0
        self.new_drops()  # forget those from before the ring

    def _keep_only(self, indexes: Collection[int] | None) -> None:
        """Has the kernel keep SNAP_LENGTH bytes of each frame of these interfaces, or of any."""
        program = [(_RETURN, 0, 0, SNAP_LENGTH)]
        if indexes is not None:
            tests = [(_JUMP_IF_EQUAL, len(indexes) - at, 0, index) for at, index in enumerate(indexes)]
            program = [(_LOAD, 0, 0, _INTERFACE_INDEX), *tests, (_RETURN, 0, 0, 0), *program]
        code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *line) for line in program))
        self._socket.setsockopt(
            socket.SOL_SOCKET, _ATTACH_FILTER, struct.pack("HP", len(program), ctypes.addressof(code))
        )

    def read(self, timeout: float) -> Frames:
        if not self._status[self._next] & 1:
            select.select([self._socket], [], [], timeout)
            self._socket.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)  # or a link-down error wakes us for ever
        for _ in range(_BLOCKS):
            if not self._status[self._next] & 1:
                return
            block = self._blocks[self._next]
            yield block, self._frames[: index_block(block, self._frames)]
            self._status[self._next] = 0
            self._next = (self._next + 1) % _BLOCKS

    def new_drops(self) -> int:
        return struct.unpack("3I", self._socket.getsockopt(_SOL_PACKET, _STATISTICS, 12))[1]

    def is_up(self) -> bool:
        return is_running(self._index, self._socket)

    def close(self) -> None:
        del self._blocks, self._status  # the last reference unmaps the ring
        self._socket.close()


class SharedRingCapture(RingCapture):
    """Several interfaces in one ring, so that their packets stay in order. Each may come and go on its own."""

    def __init__(self, names: list[str]) -> None:
        self._is_any = ANY in names
        self.members = {name: _known_index(name) for name in names if name != ANY}  # 0 while one is gone
        with _opening(", ".join(names)):
            self._start_ring(socket.socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(_ALL_PROTOCOLS)), [])
        self._admit(self.members.values())

    def _indexes(self) -> list[int]:
        return [index for index, _ in socket.if_nameindex()] if self._is_any else [*filter(None, self.members.values())]

    def _admit(self, new: Iterable[int]) -> None:
        for index in new:
            with suppress(OSError):  # it has gone again
                self._hear_all(index)
        self._keep_only(None if self._is_any else self._indexes())

    def check_members(self) -> dict[str, str]:
        """Takes in the interfaces that have been made anew. Returns what is wrong with each, or ""."""
        known, self.members = self.members, {name: index_of(name) for name in self.members}
        if known != self.members:
            self._admit(set(self.members.values()) - {0, *known.values()})
        return {
            name: "" if is_running(index, self._socket) else "is down" if index else "has disappeared"
            for name, index in self.members.items()
        }

    def exists(self) -> bool:
        return True

    def is_up(self) -> bool:
        return any(is_running(index, self._socket) for index in self._indexes())


def open_interface(given: str) -> SocketCapture:
    """`given` is a name, "any", or several of these with commas between."""
    names, has_ring = names_in(given), sys.platform == "linux" and sys.byteorder == "little"
    if len(names) == 1 and names != [ANY]:
        return RingCapture(names[0]) if has_ring else ScapyCapture(names[0])
    if not has_ring:
        raise UserError(f"capturing on {given!r} needs Linux on a little-endian processor; name one interface")
    return SharedRingCapture(names)


@kernel
def index_block(block: np.ndarray, frames: np.ndarray) -> int:
    """Walks the tpacket3_hdr records of a block; a sockaddr_ll follows each at byte 48."""
    at, count = le32(block, 16), 0
    for _ in range(min(le32(block, 12), len(frames))):
        hardware, direction = le16(block, at + 56), u8(block, at + 58)
        if hardware != _LOOPBACK or direction != _OUTGOING:  # loopback shows each packet twice
            frame, link_at = frames[count], le16(block, at + 24)
            frame["layer"], skip = layers.ETHERNET, 0
            if _WIFI <= hardware <= _RADIOTAP:
                frame["layer"] = (layers.WIFI, layers.PRISM, layers.RADIOTAP)[hardware - _WIFI]
            elif hardware != _ETHER and hardware != _LOOPBACK:  # the kernel says what follows the link header
                protocol = be16(block, at + 50)
                frame["layer"] = protocol if protocol > _ALL_PROTOCOLS else layers.RAW_IP
                skip = min(max(le16(block, at + 26) - link_at, 0), le32(block, at + 12))
            frame["interface"] = le16(block, at + 52)
            frame["time"] = le32(block, at + 4) + le32(block, at + 8) * 1e-9
            frame["vlan"] = le32(block, at + 32) & 0xFFF if le32(block, at + 20) & _VLAN_VALID else 0
            frame["offset"] = at + link_at + skip
            frame["size"], frame["wire_size"] = le32(block, at + 12) - skip, le32(block, at + 16) - skip
            count += 1
        at += le32(block, at)
    return count
