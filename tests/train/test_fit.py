from pathlib import Path

import numpy as np
import pytest
import torch

from edge_agent.errors import UserError
from tests.train.small import PUBLISHED, TINY, polling, trained, weights_of
from train import fit as stage_one
from train.batches import WindowStore
from train.checkpoint import Checkpoint
from train.config import load_config
from train.corpus.build import build_windows
from train.fit import fit, published_scores
from train.progress import Progress

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch sees no NVIDIA GPU")


def test_training_lowers_the_validation_loss():
    losses = [epoch["validation"] for epoch in trained(TINY.changed({"fit": {"epochs": 6, "batch": 16}})).history]
    assert losses[-1] < 0.8 * losses[0]


def test_the_seed_decides_the_weights():
    again, other = fit([polling()], TINY), fit([polling()], TINY.changed({"seed": 1}))
    assert np.array_equal(weights_of(again), weights_of(trained()))
    assert not np.array_equal(weights_of(other), weights_of(trained()))


def test_a_resumed_run_ends_as_an_unbroken_one(tmp_path, monkeypatch, caplog):
    state, write, expected = tmp_path / "state", stage_one.write_tensors, weights_of(trained(PUBLISHED))

    def write_and_stop(*arguments):
        write(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(stage_one, "write_tensors", write_and_stop)
        fit([polling()], PUBLISHED, state)
    with pytest.raises(UserError, match="other inputs or settings"):
        fit([polling(seed=1)], PUBLISHED, state, resume=True)
    caplog.clear()
    with caplog.at_level("INFO", "train"):
        assert np.array_equal(weights_of(fit([polling()], PUBLISHED, state, resume=True)), expected)
    assert "epoch 2/2" in caplog.text and "epoch 1/2" not in caplog.text


def test_early_stopping_keeps_the_best_epoch():
    model, progress, losses = torch.nn.Linear(1, 1), Progress(epochs=10, patience=2), iter([3, 1, 2, 1.5, 0])
    while not progress.is_done:
        torch.nn.init.constant_(model.bias, loss := next(losses))
        progress.record(model, {"validation": loss})
    assert (len(progress.history), progress.best_weights["bias"].item()) == (4, 1)


def test_the_published_threshold_flags_one_held_out_window_in_twenty():
    config = PUBLISHED.changed({"validation_share": 0.5, "stride": 1})
    checkpoint = trained(config)
    held_out = WindowStore(build_windows([polling()], config)[1], checkpoint.layout, torch.device("cpu"))
    flagged = published_scores(checkpoint.network, held_out) > checkpoint.scoring.threshold
    assert flagged.mean() == pytest.approx(0.05, abs=0.005)


@pytest.mark.parametrize("name", ["train.toml", "paper.toml"])
def test_fifty_flows_train_and_fewer_are_refused(name):
    config = load_config(Path(__file__).parents[2] / "configs" / name).changed({"fit.epochs": 1})
    config = config.changed({"imagined_sites": min(config.imagined_sites, 1)})
    assert np.isfinite(weights_of(fit([polling(count=50)], config))).all()
    with pytest.raises(UserError, match="at least 50"):
        fit([polling(count=49)], config)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=[pytest.mark.gpu, needs_gpu])])
def test_mixed_precision_reaches_the_loss_of_full_precision(device):
    full, mixed = (trained(PUBLISHED.changed({"device": device, "precision": name})) for name in ("full", "mixed"))
    assert not np.array_equal(weights_of(mixed), weights_of(full))
    assert mixed.history[-1]["validation"] == pytest.approx(full.history[-1]["validation"], rel=0.05)


def test_mixed_precision_is_dropped_where_the_loss_does_not_hold(monkeypatch, caplog):
    monkeypatch.setattr(stage_one, "_PRECISION_TOLERANCE", 0)
    fit([polling()], PUBLISHED.changed({"precision": "mixed"}))
    assert caplog.text.count("going on in full precision") == 1


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_cuda_that_was_asked_for_is_never_replaced():
    with pytest.raises(UserError, match="sees 0 GPUs"):
        fit([polling()], TINY.changed({"device": "cuda"}))


def test_a_checkpoint_survives_the_disk_and_damage_is_named(tmp_path):
    path = tmp_path / "model.pt"
    trained().save(path)
    loaded = Checkpoint.load(path)
    assert np.array_equal(weights_of(loaded), weights_of(trained()))
    assert (loaded.layout, loaded.config.model_dump()) == (trained().layout, TINY.model_dump())
    path.write_bytes(path.read_bytes()[:2000])
    with pytest.raises(UserError, match="damaged"):
        Checkpoint.load(path)


def test_a_checkpoint_holds_no_objects(tmp_path):
    torch.save({"format_version": 1, "weights": Path("anything")}, tmp_path / "model.pt")
    with pytest.raises(UserError, match="not a checkpoint"):
        Checkpoint.load(tmp_path / "model.pt")
