"""Loads every kernel that the live agent needs before it starts, so that no packet or alert waits for the compiler."""

import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np

from edge_agent.capture.decode import FRAME, Decoder
from edge_agent.capture.live import index_block
from edge_agent.compiled import CACHE, say_compiling
from edge_agent.evidence.recent import RecentPackets
from edge_agent.features.activity import Activity
from edge_agent.features.windows import Windower
from edge_agent.flows.community_id import community_id
from edge_agent.flows.record import FLOW, TCP, joined
from edge_agent.flows.table import FlowTable
from edge_agent.habits.baseline import Baseline
from edge_agent.habits.operations import OperationHabits
from edge_agent.habits.table import Habits, habit_keys
from edge_agent.inventory.devices import Inventory
from edge_agent.inventory.names import learn_names, topics_of
from edge_agent.protocols.dissector import Dissector
from edge_agent.site.site import Site
from edge_agent.startup import hurry

_DONE = CACHE / "live-kernels"


def warm_up() -> None:
    """A first start compiles in a child process, because the compiler never gives its memory back."""
    if not _DONE.exists():
        say_compiling()
        command = [sys.executable, "-m", __name__]
        subprocess.run(command, cwd=Path(__file__).parents[2], stdin=subprocess.DEVNULL, capture_output=True)
    _call_each()


def _call_each() -> None:
    data, frames, flows = np.zeros(64, np.uint8), np.zeros(0, FRAME), np.zeros(1, FLOW)
    flows["proto"] = TCP
    index_block(data, frames)
    packets = Decoder().decode(data, frames)
    RecentPackets(8).hold(data, frames, packets)
    list(FlowTable(8).add(packets))
    operations, site = Dissector().parse(data, packets), Site(Inventory(8), Habits(limit=8), OperationHabits(8))
    seen = Activity(8, site.inventory).observe(flows)
    community_id(seen[0]["flow"])
    for rows in (site.habits, site.operations, *site.inventory.tables.values()):
        rows.fill([])
        rows.find(habit_keys(seen))
        rows.place(habit_keys(seen))
    features = Baseline.of(joined([seen, seen])).features(joined([seen, seen]))
    Windower(2, features.values.shape[1]).cut(features.values, features.streams, np.zeros(2))
    learn_names(site.inventory.names, operations, topics_of(operations))
    site.operations.tally(operations, topics_of(operations), site.inventory.arrays, site.inventory.home, 0.0, 0.0)


if __name__ == "__main__":
    hurry()
    _call_each()
    with suppress(OSError):
        _DONE.touch()
