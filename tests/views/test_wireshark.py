import shutil
import subprocess

import pytest
from scapy.layers.inet import IP
from scapy.layers.inet6 import IPv6
from scapy.layers.l2 import ARP, Ether
from scapy.utils import wrpcap

from edge_agent.views.wireshark import display_filter

START = 1_798_882_182.5


@pytest.mark.skipif(not shutil.which("tshark"), reason="tshark is not installed")
@pytest.mark.parametrize(
    ("role", "address", "frames"),
    [("source", "192.0.2.1", "1 2 3"), ("victim", "192.0.2.1", "2"), ("source", "2001:db8::1", "5")],
)
def test_tshark_finds_the_incidents_packets(tmp_path, role, address, frames):
    packets = []
    for delay, layer in [
        (0, IP(src="192.0.2.1", dst="192.0.2.2")),
        (1, IP(src="192.0.2.2", dst="192.0.2.1")),
        (2, ARP(psrc="192.0.2.1", pdst="192.0.2.2", hwsrc="02:00:00:00:00:01")),
        (3, IP(src="192.0.2.3", dst="192.0.2.2")),
        (4, IPv6(src="2001:db8::1", dst="2001:db8::2")),
        (60, IP(src="192.0.2.1", dst="192.0.2.2")),
    ]:
        packets.append(Ether(src="02:00:00:00:00:01", dst="02:00:00:00:00:02") / layer)
        packets[-1].time = START + delay
    wrpcap(str(tmp_path / "a.pcap"), packets)
    command = ["tshark", "-n", "-r", tmp_path / "a.pcap", "-T", "fields", "-e", "frame.number"]
    found = subprocess.run([*command, "-Y", display_filter(role, address, START, START + 4)], capture_output=True)
    assert found.stdout.decode().split() == frames.split(), found.stderr


@pytest.mark.parametrize("address", ["192.0.2.1 || injected", "fe80::1%1 || injected"])
def test_text_does_not_reach_the_filter(address):
    assert "injected" not in display_filter("source", address, START, START)
