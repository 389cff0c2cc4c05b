"""What a release stored opens in every later one. Never rewrite format-N, which holds the demo's traffic."""

import json
import shutil
from pathlib import Path

import pytest

from edge_agent.delivery.outbox import Outbox
from edge_agent.inference.backends import load_detector
from edge_agent.live.memory import read_progress
from edge_agent.offline import observations
from edge_agent.site.calibrate import calibrate, for_graph
from edge_agent.site.folder import StateFolder
from edge_agent.site.journal import Journal
from edge_agent.site.learner import Schedule
from tests.live.simulation import NORMAL
from tests.traffic import detector
from train.checkpoint import Checkpoint


@pytest.fixture(params=sorted(Path(__file__).parent.glob("format-*")), ids=lambda path: path.name)
def stored(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "stored")


def test_the_state_folder(stored):
    state = StateFolder(stored / "state")
    profile = for_graph(detector(), state.load_profile(), 100)
    assert len(profile.normal) == 500 and profile.baseline.device_count > 5
    assert len(read_progress(state.progress, Schedule(), 8)[0].fresh) > 60
    (incident,) = Journal(state.incidents).entries("open")
    outbox = Outbox(state.outbox)
    assert json.loads(outbox.oldest().payload) == incident.alerts[0]
    outbox.close()
    assert incident.alerts[0]["src_ip"] == "192.168.77.50" and len(incident.flows) == incident.case.flows


def test_the_checkpoint_and_its_bundle(stored):
    checkpoint, seen = Checkpoint.load(stored / "model.pt"), next(observations(NORMAL))
    assert len(checkpoint.target.seen) == 100
    models = (checkpoint.detector(), load_detector(stored / "bundle"))
    in_torch, exported = (calibrate(model, seen, heads=checkpoint.heads).threshold(1) for model in models)
    assert in_torch == pytest.approx(exported, rel=0.02)
