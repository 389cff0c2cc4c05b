"""Captures on veth pairs and prints what was seen. Run as a module, in a network namespace of its own."""

import json
import socket
import subprocess
import time

from scapy.layers.inet import UDP

from edge_agent.capture.decode import Decoder
from edge_agent.capture.live import open_interface
from edge_agent.live.tap import Tap
from tests.capture import samples as s


def ip(line):
    subprocess.run(["ip", *line.split()], check=True)


def make_pair(number):
    ip(f"link add near{number} type veth peer name far{number}")
    for end in ("near", "far"):
        ip(f"link set {end}{number} up")
    while "state UP" not in subprocess.check_output(["ip", "link", "show", f"near{number}"], text=True):
        time.sleep(0.05)


def send(ports):
    """A full frame into each numbered pair, to the given port."""
    for number, port in ports.items():
        with socket.socket(socket.AF_PACKET, socket.SOCK_RAW) as sender:
            sender.sendto(bytes(s.ether() / s.V4 / UDP(sport=9000, dport=port) / bytes(1472)), (f"far{number}", 0))


def captured(given):
    capture, decoder, packets = open_interface(given), Decoder(), []
    send({0: 1, 1: 2, 2: 3})
    for _ in range(3):
        for data, frames in capture.read(0.15):
            packets += [packet for packet in decoder.decode(data, frames).copy() if packet["src_port"] == 9000]
    capture.close()
    return packets


def tapped(tap, ports, notices):
    """A port for each packet that the tap counts."""
    seen, start = [], time.monotonic()
    while time.monotonic() - start < 1.3:  # it looks at its links once a second
        tap.turn()
    send(ports)
    for _ in range(3):
        tap.turn()
    tap.stop()
    while tap.has_more:
        batch = tap.take(0)
        notices += [batch.notice.message] if batch.notice else []
        flows = batch.flows[batch.flows["src_port"] == 9000]
        seen += flows["dest_port"].repeat(flows["src_packets"]).tolist()
    return sorted(seen)


if __name__ == "__main__":
    assert [name for _, name in socket.if_nameindex() if name.startswith(("eth", "en", "wl"))] == []
    for number in range(3):
        make_pair(number)
    names = ["other0", "a-name-of-more-than-15-bytes"]
    for name in names:
        ip(f"link property add dev near0 altname {name}")
    result = {
        given: [int(packet["dest_port"]) for packet in captured(given)]
        for given in (*names, "near0:1", "near0, near1", "any")
    }
    result["payload"] = int(captured("near0")[0]["payload_size"])
    tap, notices = Tap("near0,near1"), []
    result["seen on two"] = tapped(tap, {0: 4, 1: 4}, notices)
    ip("link delete near0")
    result["one gone"] = tapped(tap, {1: 2, 2: 3}, notices)
    make_pair(0)
    result["back"] = tapped(tap, {0: 1, 1: 2, 2: 3}, notices)
    print(json.dumps(result | {"notices": notices}))
