"""A stream of incidents, for at most a minute: each is one more made-up host that scans another.

Arguments: the interface, and a number that sets this run's addresses apart. No test host has these addresses.
"""

import socket
import struct
import sys
import time

interface, run = sys.argv[1], int(sys.argv[2])
with socket.socket(socket.AF_PACKET, socket.SOCK_RAW) as link:
    link.bind((interface, 0))
    for number in range(200):
        source, victim = bytes([198, 18, run, number + 1]), bytes([198, 19, run, number + 1])
        ethernet = bytes.fromhex("0200000000fd 0200000000fe 0800")
        ip = struct.pack("!BBHIBBH", 0x45, 0, 40, 0, 64, 6, 0) + source + victim
        ip = ip[:10] + struct.pack("!H", -int.from_bytes(ip, "big") % 65535) + ip[12:]  # a bridge may check it
        for port in range(1, 31):
            link.send(ethernet + ip + struct.pack("!HHIIBBHI", 40000, port, 0, 0, 0x50, 2, 1024, 0))
        time.sleep(0.3)
