"""What each part of the model learns from."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from edge_agent.features.catalog import DEVIATIONS, FLOW_TRAITS, NOVELTIES
from tests.train.small import TINY, polling, trained, weights_of
from train import fit as stage_one
from train.batches import WindowStore
from train.checkpoint import Checkpoint
from train.corpus.build import build_windows

CPU = torch.device("cpu")


def test_the_network_never_sees_an_intrusion(monkeypatch):
    def with_other_intrusions(recordings, config):
        corpora = build_windows(recordings, config)
        return [replace(each, values=each.values * np.float16(1) + each.injected[..., None]) for each in corpora]

    usual = trained()
    monkeypatch.setattr(stage_one, "build_windows", with_other_intrusions)
    other = stage_one.fit([polling()], TINY)
    assert np.array_equal(weights_of(other), weights_of(usual))
    assert not np.array_equal(other.scoring.classifier.layers[0], usual.scoring.classifier.layers[0])


def test_noise_changes_amounts_and_traits_in_the_marked_steps_alone():
    corpus, layout = build_windows([polling()], TINY)[0], trained().layout
    clean, noisy = (next(WindowStore(corpus, layout, CPU, noise).in_order()) for noise in (0.0, 0.5))
    is_changed = torch.cat([clean.features != noisy.features, clean.context != noisy.context], dim=-1)
    assert torch.equal(is_changed.any(dim=-1), noisy.is_noise) and not (noisy.is_noise & (clean.weights == 0)).any()
    changed = set(np.array(layout.features + layout.context)[is_changed.any(dim=0).any(dim=0)])
    assert set(DEVIATIONS) - set(NOVELTIES) <= changed <= {*DEVIATIONS, *FLOW_TRAITS} - set(NOVELTIES)
    assert noisy.is_noise.any(dim=1).float().mean() == pytest.approx(0.4, abs=0.15)


def test_the_stored_classifier_tells_its_intrusions_from_normal_flows(tmp_path):
    trained().save(tmp_path / "model.pt")
    classifier, corpus = Checkpoint.load(tmp_path / "model.pt").scoring.classifier, build_windows([polling()], TINY)[0]
    place = np.nonzero(corpus.values[..., : len(DEVIATIONS)].any(axis=2))
    likeness, is_intrusion = classifier(corpus.values.astype(np.float32), place), corpus.injected[place]
    assert likeness[is_intrusion].mean() > 0.8 and likeness[~is_intrusion].mean() < 0.2


def test_without_imagined_sites_there_is_no_classifier():
    assert trained(TINY.changed({"imagined_sites": 0})).scoring.classifier is None
