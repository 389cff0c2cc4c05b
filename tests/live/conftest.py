import shutil
from dataclasses import replace

import pytest

from edge_agent.inference.bundle import Bundle
from tests.live.simulation import NORMAL, Simulation, recorded


@pytest.fixture(scope="session")
def learned(tmp_path_factory):
    """A state folder whose agent has watched the demo's plant for four minutes."""
    sim = Simulation(tmp_path_factory.mktemp("learned"))
    sim.run(245, recorded(NORMAL))
    sim.agent.close()
    return sim.state.path


@pytest.fixture
def state(learned, tmp_path):
    return shutil.copytree(learned, tmp_path / "state")


@pytest.fixture(scope="session")
def other_bundle(tmp_path_factory):
    """The packaged network under another hash: the graph gains a doc_string."""
    bundle, folder = Bundle.load(), tmp_path_factory.mktemp("bundle")
    replace(bundle, graph=bundle.graph + b"\x32\x05other").save(folder)
    return folder
