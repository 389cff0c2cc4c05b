import shutil
from dataclasses import replace

import pytest

from edge_agent.capture.files import stream_traffic
from edge_agent.control.decide import install
from edge_agent.files import PACKAGED_MODEL
from edge_agent.inference.backends import load_detector
from edge_agent.inference.bundle import Bundle
from edge_agent.offline import calibrated
from edge_agent.site.folder import StateFolder
from tests.live.simulation import NORMAL, Simulation


@pytest.fixture(scope="session")
def learned(tmp_path_factory):
    """A state folder with a profile of the demo's four normal minutes, and its backup."""
    folder = StateFolder(tmp_path_factory.mktemp("learned"))
    install(folder, calibrated(load_detector(PACKAGED_MODEL), stream_traffic(NORMAL)), "tester")
    sim = Simulation(folder.path)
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
