import subprocess
from ipaddress import ip_address, ip_network
from pathlib import Path

import pytest

from tests.testbed import HOSTS, Testbed, unavailable, wait_until

pytestmark = [pytest.mark.live, pytest.mark.skipif(bool(unavailable()), reason=unavailable())]


def seen(path, wanted, field):
    """A field of each packet that passes the filter. The file may still be growing."""
    command = ["tshark", "-nr", path, "-Y", wanted, "-Tfields", "-e", field]
    return subprocess.run(command, capture_output=True, text=True, check=False).stdout.split()


def test_the_sensor_sees_normal_traffic_and_both_attacks(tmp_path):
    path = tmp_path / "seen.pcap"
    syns = "tcp.flags == 2 && ip.dst == {} && ip.src == {}"
    with Testbed(speed=4) as bed, bed.capture(path):
        assert "502/tcp open" in bed.scan(ports=600, rate=2000)
        bed.flood(packets=300, rate=3000)
        bed.flood("meter1", "plc2", 502, packets=50, forged=False)
        from_meter = syns.format(bed.address("plc2"), bed.address("meter1"))
        wait_until(lambda: len(seen(path, from_meter, "ip.src")) == 50, "the last flood")
        answers = "dns.a || modbus.byte_cnt || mqtt.msgtype == 3"
        wait_until(lambda: len(set(seen(path, answers, "frame.protocols"))) >= 3, "DNS, Modbus and MQTT")
    scanned = set(seen(path, syns.format(bed.address("plc1"), bed.address("camera")), "tcp.dstport"))
    assert len(scanned) == 600
    forged = seen(path, "ip && !(ip.src == 192.168.77.0/24)", "ip.src")
    assert len(forged) == 300
    assert all(ip_address(source) in ip_network("198.18.0.0/15") for source in forged)


def test_it_is_closed_off_and_leaves_nothing_behind():
    with pytest.raises(ZeroDivisionError), Testbed(speed=0) as bed:
        for host in ("sensor", *HOSTS):
            assert [line.split()[0] for line in bed.run(host, "ip", "route").stdout.splitlines()] == ["192.168.77.0/24"]
        bed.run("sensor", "mosquitto_pub", "-L", f"{bed.mqtt_url}/hello", "-n")
        process = bed.popen("hmi", "sleep", 600)
        _ = 1 / 0
    assert process.returncode == -9
    assert not list(Path("/run/netns").glob(bed.namespace("hmi").replace("hmi", "*")))
    assert not bed.folder.exists()


def test_attacks_are_bounded_and_aimed_only_at_test_hosts():
    bed = Testbed()  # never entered, so nothing could be sent
    with pytest.raises(ValueError, match="limits"):
        bed.flood(packets=10**6)
    with pytest.raises(ValueError, match="limits"):
        bed.scan(ports=1000, rate=1)
    with pytest.raises(KeyError):
        bed.scan(victim="no-such-host")
