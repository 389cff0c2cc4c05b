"""Network interfaces by any of their names."""

import os
import socket
import struct
import sys

from edge_agent.errors import UserError

ANY = "any"
MAX_INTERFACES = 64

# From linux/if.h, linux/sockios.h and linux/rtnetlink.h.
_LONGEST_NAME, _LONGEST_OTHER_NAME, _GET_FLAGS, _RUNNING = 15, 127, 0x8913, 0x40
_NEW_LINK, _GET_LINK, _REQUEST, _OTHER_NAME = 16, 18, 1, 53


def names_in(given: str) -> list[str]:
    names = list(dict.fromkeys(name.strip() for name in given.split(",")))
    if len(names) > MAX_INTERFACES:
        raise UserError(f"{len(names)} interfaces are more than the {MAX_INTERFACES} that one agent takes; try {ANY!r}")
    return names


def index_of(name: str) -> int:
    """0 if there is no such interface. Linux's alternative names and address labels ("eth0:1") count."""
    try:
        if sys.platform == "linux" and _LONGEST_NAME < len(os.fsencode(name)) <= _LONGEST_OTHER_NAME:
            return _index_of_long_name(os.fsencode(name) + b"\0")
        return socket.if_nametoindex(name)
    except OSError, ValueError:
        return 0


def _index_of_long_name(name: bytes) -> int:
    """The usual call has no room for these."""
    body = bytes(16) + struct.pack("HH", 4 + len(name), _OTHER_NAME) + name + bytes(-len(name) % 4)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE) as kernel:
        kernel.send(struct.pack("IHH8x", 16 + len(body), _GET_LINK, _REQUEST) + body)
        kind, index = struct.unpack_from("4xH14xi", kernel.recv(64))
    return index if kind == _NEW_LINK else 0


def is_running(index: int, any_socket: socket.socket) -> bool:
    """Whether the interface is up and has a carrier. Linux only."""
    import fcntl

    try:
        answer = fcntl.ioctl(any_socket, _GET_FLAGS, struct.pack("16s24x", os.fsencode(socket.if_indextoname(index))))
    except OSError:
        return False
    return bool(struct.unpack_from("H", answer, 16)[0] & _RUNNING)
