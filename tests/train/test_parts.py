"""What each part of the model learns from."""

from dataclasses import replace

import numpy as np

from edge_agent.features.catalog import DEVIATIONS
from tests.train.small import TINY, polling, trained, weights_of
from train import fit as stage_one
from train.checkpoint import Checkpoint
from train.corpus.build import build_windows


def test_the_network_never_sees_an_intrusion(monkeypatch):
    def with_other_intrusions(recordings, config):
        corpora = build_windows(recordings, config)
        return [replace(each, values=each.values * np.float16(1) + each.injected[..., None]) for each in corpora]

    usual = trained()
    monkeypatch.setattr(stage_one, "build_windows", with_other_intrusions)
    other = stage_one.fit([polling()], TINY)
    assert np.array_equal(weights_of(other), weights_of(usual))
    assert np.array_equal(other.scoring.levels, usual.scoring.levels)
    assert np.array_equal(other.scoring.ranges.high, usual.scoring.ranges.high)
    assert not np.array_equal(other.scoring.classifier.layers[0], usual.scoring.classifier.layers[0])


def test_the_stored_classifier_tells_its_intrusions_from_normal_flows(tmp_path):
    trained().save(tmp_path / "model.pt")
    classifier, corpus = Checkpoint.load(tmp_path / "model.pt").scoring.classifier, build_windows([polling()], TINY)[0]
    place = np.nonzero(corpus.values[..., : len(DEVIATIONS)].any(axis=2))
    likeness, is_intrusion = classifier(corpus.values.astype(np.float32), place), corpus.injected[place]
    assert likeness[is_intrusion].mean() > 0.8 and likeness[~is_intrusion].mean() < 0.2


def test_without_imagined_sites_there_is_no_classifier():
    assert trained(TINY.changed({"imagined_sites": 0})).scoring.classifier is None
