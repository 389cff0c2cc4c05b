"""A device's routine: client.py SPEED RESOLVER NAME [PERIOD COMMAND...]. READING in the command becomes a number."""

import contextlib
import os
import random
import socket
import struct
import subprocess
import sys
import threading
import time


def repeat(period, action):
    """Keep a steady, slightly uneven pace until the testbed's process is gone."""
    parent, due = os.getppid(), time.monotonic() + random.uniform(0, period)
    while os.getppid() == parent:
        time.sleep(max(0, due - time.monotonic()))
        due = max(due + period * random.uniform(0.9, 1.1), time.monotonic())  # no burst after a stall
        action()


def look_up(resolver, name):
    # Starting dig for each query would cost more than all the other traffic together.
    labels = b"".join(bytes([len(label)]) + label.encode() for label in name.split("."))
    with socket.socket(type=socket.SOCK_DGRAM) as link, contextlib.suppress(TimeoutError):
        link.settimeout(2)
        link.sendto(
            struct.pack("!6H", random.getrandbits(16), 0x100, 1, 0, 0, 0) + labels + b"\0\0\1\0\1", (resolver, 53)
        )
        link.recv(512)


def main(speed, resolver, name, period=None, *command):
    def run():
        subprocess.run([word.replace("READING", str(random.randint(800, 1200))) for word in command], check=False)

    if command:
        threading.Thread(target=repeat, args=(float(period) / float(speed), run), daemon=True).start()
    repeat(1 / float(speed), lambda: look_up(resolver, name))


if __name__ == "__main__":
    main(*sys.argv[1:])
