"""The Tap on several interfaces, and on links that it can't read."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scapy.layers.l2 import GRE, LLC, Dot3

from edge_agent.capture.live import open_interface
from edge_agent.errors import UserError
from edge_agent.live.tap import Tap
from tests.capture import samples as s
from tests.live.simulation import Link

READABLE, ETHERCAT = s.ether() / s.V4 / s.DATAGRAM, s.ether(type=0x88A4) / bytes(46)
SPANNING_TREE = Dot3(src=s.MAC_A, dst="01:80:c2:00:00:00") / LLC(dsap=0x42, ssap=0x42, ctrl=3) / bytes(35)


def notices(cycle, seconds):
    """The frames take turns, five a second."""
    link = Link(stride=5)
    tap, told = Tap("eth1", lambda _: link, link), []
    data, frames = s.batch([(1, bytes(frame)) for frame in cycle])
    frames = np.resize(frames, 5 * seconds)
    frames["time"] = np.arange(len(frames)) / 5
    link.play(iter([(data, frames)]))
    while link.elapsed < seconds:
        tap.turn()
        while tap.has_more:
            told.append(tap.take(0).notice)
    return [(notice.kind, notice.message) for notice in told if notice]


@pytest.mark.parametrize(
    ("frame", "words"),
    [
        (ETHERCAT, "EtherType 0x88a4"),
        (Dot3(src=s.MAC_A, dst=s.MAC_B) / LLC(dsap=0xFE, ssap=0xFE, ctrl=3) / bytes(43), "802.2 LLC"),
        (s.ether(type=0x88E5) / b"\x2c" / bytes(60), "encrypted MACsec"),
        (s.ether() / s.OUTER / GRE(proto=0x1234) / bytes(60), "(EtherType 0x1234) inside GRE"),
    ],
)
def test_a_mostly_unreadable_link_is_reported_once_by_its_type(frame, words):
    ((kind, message),) = notices([frame, frame, READABLE], 60)
    assert kind == "undecoded" and "eth1" in message and words in message


@pytest.mark.parametrize("cycle", [[ETHERCAT, READABLE, READABLE], [*[SPANNING_TREE] * 9, READABLE]])
def test_a_minority_and_the_switches_own_talk_are_not_reported(cycle):
    assert notices(cycle, 60) == []


def test_a_link_with_nothing_readable_is_blind():
    ((kind, message),) = notices([SPANNING_TREE], 920)
    assert kind == "blind" and "no readable packet for 15 minutes" in message


@pytest.mark.parametrize(
    ("given", "words"),
    [("lo,nowhere0", "no interface 'nowhere0'"), ("lo,", "no interface ''"), (str([*range(99)]), "more than the 64")],
)
def test_a_bad_list_is_refused(given, words):
    with pytest.raises(UserError, match=words):
        open_interface(given)


@pytest.mark.skipif(os.geteuid() != 0 or not shutil.which("ip"), reason="needs root and iproute2")
def test_real_interfaces():
    command = ["unshare", "--net", sys.executable, "-m", "tests.capture.namespace"]
    run = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, timeout=300)
    assert run.returncode == 0, run.stderr
    assert json.loads(run.stdout) == {
        "other0": [1],
        "a-name-of-more-than-15-bytes": [1],
        "near0:1": [1],
        "near0, near1": [1, 2],
        "any": [1, 2, 3],
        "payload": 1472,
        "seen on two": [4],
        "one gone": [2],
        "back": [1, 2],
        "notices": ["Interface near0 has disappeared, so it isn't watched.", "Interface near0 is back."],
    }
