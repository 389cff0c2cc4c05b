"""What a release stored opens in every later one. Never rewrite format-N, which holds the demo's traffic."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from edge_agent.capture.files import read_flows, stream_flows
from edge_agent.control.decide import accept
from edge_agent.control.decide import stored as contents_of
from edge_agent.delivery.outbox import Outbox
from edge_agent.engine import Engine
from edge_agent.inference.backends import load_detector
from edge_agent.offline import analysed, calibrated
from edge_agent.site.folder import StateFolder
from edge_agent.site.learning import site_from
from tests.commands.cli import edge, events_in, subjects
from tests.live.simulation import ATTACKS, NORMAL, Link, Simulation, recorded, syns
from tests.traffic import POLICY
from train.adapt import adapt
from train.checkpoint import Checkpoint

SCANNER, SCANNED, FLOODED = "192.168.77.50", "192.168.77.21", "192.168.77.10"


@pytest.fixture(params=sorted(Path(__file__).parent.glob("format-*")), ids=lambda path: path.name)
def stored(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "stored")


def test_the_state_folder_opens_whole(stored):
    state = StateFolder(stored / "state")
    contents = contents_of(state)
    site, (incident,) = contents.profile.site, contents.incidents.values()
    assert site.habits.all["count"].sum() >= 500 and site.habits.all["recent_count"].sum() > 40
    assert len(site.inventory) > 5 and len(contents.profile.timeline.points)
    outbox = Outbox(state.outbox)
    assert json.loads(outbox.oldest().payload)["incident"]["id"] == incident.name
    outbox.close()
    assert (incident.state, incident.alert["src_ip"]) == ("open", SCANNER)


def test_an_agent_carries_on_from_it_with_no_learning_period(stored):
    (incident,) = contents_of(StateFolder(stored / "state")).incidents.values()
    for life in range(2):  # the second reads what the first has written
        sim = Simulation(stored / "state", Link(incident.last + 5 + 100 * life))
        sim.run(90, recorded(NORMAL, last=90), syns(3000 * (1 - life), 1000, SCANNED, SCANNER))
        assert (sim.agent.status["state"], sim.agent.status["open_incidents"], sim.health) == ("watching", 1, [])
        told = [(alert["incident"]["id"], alert["incident"]["sequence"]) for alert in sim.alerts]
        assert life or told[0] == (incident.name, incident.sequence + 1)
        sim.agent.close()


def test_its_incident_can_be_accepted(stored):
    state = StateFolder(stored / "state")
    (incident,) = contents_of(state).incidents.values()
    assert f"{SCANNER} probing the ports of {SCANNED}" in accept(state, incident.name, "tester")
    assert subjects(events_in(edge("--read", ATTACKS, "--state", state.path).stdout)) == [FLOODED]


def test_the_checkpoint_and_its_bundle(stored):
    checkpoint = Checkpoint.load(stored / "model.pt")
    assert site_from(checkpoint.target.seen).habits.all["count"].sum() == 100

    def scores(detector):
        engine = Engine(detector, POLICY, calibrated(detector, stream_flows(NORMAL), windows=0))
        return next(analysed(engine, stream_flows(ATTACKS))).scores

    in_torch = replace(checkpoint, target=None).detector()
    assert (exported := scores(load_detector(stored / "bundle"))).max() > 0.5
    assert scores(in_torch) == pytest.approx(exported, abs=0.01)


def test_the_checkpoint_can_be_adapted_again(stored):
    parent = Checkpoint.load(stored / "model.pt")
    config = parent.config.changed({"adapt": {"epochs": 1, "updates": 2, "imagined_sites": 2}})
    adapted = adapt(parent, [], [read_flows(NORMAL)], config)
    assert adapted.scoring == parent.scoring and adapted.layout == parent.layout
    assert (adapted.target.heads.output_bias != parent.heads.output_bias).any()
