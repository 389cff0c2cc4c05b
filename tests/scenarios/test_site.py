import csv
import shutil
import struct
import subprocess
from ipaddress import ip_address, ip_network
from itertools import cycle
from random import Random

import pytest
from click.testing import CliRunner

from tests.scenarios import ATTACKS, KINDS, Site
from tests.scenarios.__main__ import main
from tests.scenarios.scene import Scene


def packets(path):
    """(time, protocol, (address, port), (address, port)) of each ARP, and IPv4 TCP or UDP, packet."""
    data, at = path.read_bytes(), 24
    while at < len(data):
        seconds, micros, kept, _ = struct.unpack_from("<IIII", data, at)
        frame, at, t = data[at + 16 : at + 16 + kept], at + 16 + kept, seconds + micros / 1e6
        if frame[12:14] == b"\x08\x06":
            yield t, "ARP", (frame[28:32], ""), (frame[38:42], "")
        elif frame[12:14] == b"\x08\0" and (proto := {6: "TCP", 17: "UDP"}.get(frame[23])):
            yield t, proto, *zip((frame[26:30], frame[30:34]), struct.unpack_from("!HH", frame, 34), strict=True)


def matching(rule, path):
    a, b = (ip_network(rule.addr_a), rule.port_a), (ip_network(rule.addr_b), rule.port_b)

    def fits(end, network, port):
        return port in ("", end[1]) and ip_address(end[0]) in network

    return [
        t
        for t, proto, x, y in packets(path)
        if rule.start - 1e-5 <= t <= rule.end
        and proto == rule.proto
        and ((fits(x, *a) and fits(y, *b)) or (fits(y, *a) and fits(x, *b)))
    ]


@pytest.mark.parametrize(("name", "kind"), list(zip(ATTACKS, cycle(KINDS))))
def test_the_first_rule_marks_the_attack_and_not_the_background(name, kind, tmp_path, monkeypatch):
    site, path = Site(kind, 3), tmp_path / "case.pcap"
    rule = site.write_case(name, path)[0]
    marked = matching(rule, path)
    assert rule.attack == name
    assert marked
    monkeypatch.setattr(Scene, "_live", lambda *_, **__: None)
    site.write_case(name, path)
    alone = matching(rule, path)
    assert len(alone) == sum(proto == rule.proto for _, proto, *_ in packets(path))
    # DNS and ARP rules can't tell the attacker's ordinary look-ups from the attack.
    allowance = 0.3 * len(marked) if name.startswith(("dns", "arp")) else 0
    assert len(marked) - len(alone) <= allowance


@pytest.mark.parametrize("kind", KINDS)
def test_every_layout_has_victims_and_strangers_to_them(kind):
    for seed in range(30):
        scene = Scene(Site(kind, seed).layout, Random(seed), 0, 1800)
        victim = scene.victim(80, 502, 1883)
        assert scene.intruder(victim) not in [victim.host, *victim.peers()]


def test_the_seed_settles_everything(tmp_path):
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        Site("home", seed).write_case("reboot", tmp_path / name)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes() != (tmp_path / "c").read_bytes()


def test_a_gap_is_silent(tmp_path):
    assert Site("building", 1).write_case("capture-gap", tmp_path / "gap") == []
    times = [packet[0] for packet in packets(tmp_path / "gap")]
    assert times == sorted(times)
    assert max(map(float.__sub__, times[1:], times, strict=False)) >= 300


def test_a_new_lease_brings_one_new_address(tmp_path):
    site = Site("home", 1)
    site.write_case("new-lease", tmp_path / "lease")
    senders = {source[0] for _, proto, source, _ in packets(tmp_path / "lease") if proto == "ARP"}
    (new,) = senders - {device.host.ip for device in site.layout.devices} - {bytes(4)}
    assert ip_address(new) in site.layout.network


@pytest.mark.skipif(not shutil.which("tshark"), reason="needs tshark")
def test_tshark_sees_the_protocols_and_no_bad_checksum(tmp_path):
    Site("home", 1).write_case("reboot", tmp_path / "case")
    checks = [f"-o{layer}.check_checksum:true" for layer in ("ip", "tcp", "udp")]
    command = ["tshark", "-nr", tmp_path / "case", *checks, "-Tfields", "-eframe.protocols", "-e_ws.expert.message"]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "bad checksum" not in output.lower()
    for protocol in ("arp", "dhcp", "dns", "ntp", "tls", "mqtt", "modbus", "mdns", "ssdp", "icmpv6"):
        assert f":{protocol}" in output


def test_the_command_writes_a_site_folder(tmp_path):
    options = ["--hours", "0.2", "--kind", "home", "--case", "new-peer", "--case", "reboot"]
    assert CliRunner().invoke(main, [str(tmp_path), *options]).exit_code == 0
    names = {path.name for path in (tmp_path / "home").iterdir()}
    assert names == {"normal.pcap", "test-new-peer.pcap", "test-new-peer.truth.csv", "test-reboot.pcap"}
    with (tmp_path / "home/test-new-peer.truth.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert list(rows[0]) == ["attack", "start", "end", "proto", "addr_a", "port_a", "addr_b", "port_b"]
    assert [row["attack"] for row in rows] == ["new-peer", "ignore"]
