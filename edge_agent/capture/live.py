"""Frames from a network interface. scapy opens the socket; on Linux, a TPACKET_V3 ring then spares a call a packet."""

import ctypes
import errno
import logging
import mmap
import select
import socket
import struct
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from edge_agent.capture import headers
from edge_agent.capture.decode import BATCH, FRAME, first_layer
from edge_agent.capture.octets import le16, le32, u8
from edge_agent.compiled import kernel
from edge_agent.errors import UserError

SNAP_LENGTH = 256  # room for a tunnel's headers and those inside it
DELAY = 0.25  # the longest that the kernel holds a packet back
_BLOCK_SIZE, _BLOCKS = 1 << 17, 128  # a block holds fewer than BATCH frames
RING_BYTES = _BLOCK_SIZE * _BLOCKS

# From linux/if_packet.h, linux/if_arp.h and linux/sockios.h.
_SOL_PACKET, _RX_RING, _STATISTICS, _VERSION, _TPACKET_V3, _ATTACH_FILTER = 263, 5, 6, 10, 2, 26
_OUTGOING, _ETHER, _LOOPBACK, _RADIOTAP = 4, 1, 772, 803
_GET_FLAGS, _RUNNING, _IGNORE_OUTGOING = 0x8913, 0x40, 23
_VLAN_VALID = 0x10
_RAW_IP = 101  # the link type of a tunnel, for which scapy has no class

Frames = Iterator[tuple[np.ndarray, np.ndarray]]


class LinkDownError(UserError):
    """The interface exists, but can't be opened until it is up."""


def load_scapy() -> Any:
    """scapy's configuration, with this system's sockets in it."""
    logging.getLogger("scapy").setLevel(logging.ERROR)
    import scapy.arch
    import scapy.layers.l2

    return scapy.config.conf


class SocketCapture:
    """Any system that scapy supports: one call a packet."""

    def __init__(self, interface: str) -> None:
        self.interface = interface
        names = [name for _, name in socket.if_nameindex()]
        if interface not in names:
            raise UserError(f"there is no interface {interface!r}; choose one of {', '.join(names)}")
        self._index = socket.if_nametoindex(interface)
        conf = load_scapy()
        from scapy.error import Scapy_Exception
        from scapy.layers.l2 import Ether

        conf.ifaces.reload()
        try:
            self._scapy: Any = conf.L2listen(iface=interface, promisc=True)
        except PermissionError as error:
            raise UserError(
                f"no permission to capture on {interface}; run as root, or as a service with CAP_NET_RAW"
            ) from error
        except (OSError, ValueError, Scapy_Exception) as error:
            kind = LinkDownError if getattr(error, "errno", None) == errno.ENETDOWN else UserError
            raise kind(f"can't capture on {interface}: {error}; check that the interface is up") from error
        self._link_layer = first_layer(conf.l2types.layer2num.get(getattr(self._scapy, "LL", Ether), _RAW_IP))
        if sys.platform == "linux" and interface == "lo":  # which shows each packet twice
            with suppress(OSError):  # before Linux 4.20
                self._scapy.ins.setsockopt(_SOL_PACKET, _IGNORE_OUTGOING, 1)
        self._frames = np.zeros(BATCH, FRAME)

    def read(self, timeout: float) -> Frames:
        """What has arrived, waiting at most `timeout` seconds for it. Each item is valid until the next."""
        data, count = bytearray(), 0
        while count < BATCH and self._scapy.select([self._scapy], 0 if count else timeout):
            _, frame, arrival = self._scapy.recv_raw()
            if frame:
                kept = frame[:SNAP_LENGTH]
                self._frames[count] = arrival or time.time(), len(data), len(kept), len(frame), self._link_layer, 0
                data += kept
                count += 1
        if count:
            yield np.frombuffer(data, np.uint8), self._frames[:count]

    def new_drops(self) -> int:
        """Packets that the kernel dropped since the last call. Only the ring can tell."""
        return 0

    def exists(self) -> bool:
        """False once the interface is gone, even if another has taken its name."""
        return (self._index, self.interface) in socket.if_nameindex()

    def is_up(self) -> bool:
        return self.exists()

    def close(self) -> None:
        self._scapy.close()


class RingCapture(SocketCapture):
    def __init__(self, interface: str) -> None:
        super().__init__(interface)
        self._socket: socket.socket = self._scapy.ins
        keep_headers = ctypes.create_string_buffer(struct.pack("HBBI", 6, 0, 0, SNAP_LENGTH))  # BPF: ret #k
        self._socket.setsockopt(socket.SOL_SOCKET, _ATTACH_FILTER, struct.pack("HP", 1, ctypes.addressof(keep_headers)))
        self._socket.setsockopt(_SOL_PACKET, _VERSION, _TPACKET_V3)
        request = (_BLOCK_SIZE, _BLOCKS, 2048, _BLOCK_SIZE // 2048 * _BLOCKS, int(DELAY * 400), 0, 0)
        self._socket.setsockopt(_SOL_PACKET, _RX_RING, struct.pack("7I", *request))
        ring = mmap.mmap(self._socket.fileno(), RING_BYTES)
        self._blocks = np.frombuffer(ring, np.uint8).reshape(_BLOCKS, _BLOCK_SIZE)
        self._status = self._blocks.view(np.uint32)[:, 2]
        self._next = 0
        self.new_drops()  # forget those from before the ring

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
        import fcntl

        try:
            answer = fcntl.ioctl(self._socket, _GET_FLAGS, struct.pack("16s24x", self.interface.encode()))
        except OSError:
            return False
        return bool(struct.unpack_from("H", answer, 16)[0] & _RUNNING)

    def close(self) -> None:
        del self._blocks, self._status  # the last reference unmaps the ring
        super().close()


def open_interface(name: str) -> SocketCapture:
    return RingCapture(name) if sys.platform == "linux" and sys.byteorder == "little" else SocketCapture(name)


@kernel
def index_block(block: np.ndarray, frames: np.ndarray) -> int:
    """Walks the tpacket3_hdr records of a block; a sockaddr_ll follows each at byte 48."""
    at, count = le32(block, 16), 0
    for _ in range(min(le32(block, 12), len(frames))):
        hardware, direction = le16(block, at + 56), u8(block, at + 58)
        if hardware != _LOOPBACK or direction != _OUTGOING:  # loopback shows each packet twice
            frame, link_at = frames[count], le16(block, at + 24)
            frame["layer"], skip = headers.ETHERNET, 0
            if hardware == _RADIOTAP:
                frame["layer"] = headers.RADIOTAP
            elif hardware != _ETHER and hardware != _LOOPBACK:
                frame["layer"], skip = headers.RAW_IP, min(max(le16(block, at + 26) - link_at, 0), le32(block, at + 12))
            frame["time"] = le32(block, at + 4) + le32(block, at + 8) * 1e-9
            frame["vlan"] = le32(block, at + 32) & 0xFFF if le32(block, at + 20) & _VLAN_VALID else 0
            frame["offset"] = at + link_at + skip
            frame["size"], frame["wire_size"] = le32(block, at + 12) - skip, le32(block, at + 16) - skip
            count += 1
        at += le32(block, at)
    return count
