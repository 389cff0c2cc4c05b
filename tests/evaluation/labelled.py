"""Generated polling traffic that ends in a scan."""

import numpy as np

from edge_agent.flows.record import joined
from tests.train.small import polling, write_table
from train.evaluation.traffic import Protocol, Recording, Traffic

NORMAL, ATTACKS = 1600, 320
SMALL = Protocol(window=16, windows=40)


def scanned():
    normal, scan = np.split(polling(count=NORMAL + ATTACKS), [NORMAL])
    scan["src_lo"] += 100
    scan["dest_port"], scan["src_packets"], scan["src_bytes"] = np.arange(1, ATTACKS + 1), 1, 60
    scan["dest_packets"] = scan["dest_bytes"] = scan["dest_flags"] = 0
    return joined([normal, scan])


def traffic():
    return Traffic([Recording(scanned(), np.repeat(["", "scan"], [NORMAL, ATTACKS]))])


def write_scanned(path):
    return write_table(path, scanned(), ATTACKS)
