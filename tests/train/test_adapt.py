import numpy as np
import pytest
import torch

from edge_agent.errors import UserError
from tests.train.small import PUBLISHED, TINY, polling, trained, weights_of
from train.adapt import adapt, pretrain_heads
from train.batches import WindowStore
from train.corpus.build import build_windows
from train.fit import validation_loss
from train.network import Affine, Head, affines

SOURCE, TARGET = [polling()], [polling(seed=1, size=200)]


def windows_of(recordings, checkpoint):
    return WindowStore(build_windows(recordings, checkpoint.config)[0], checkpoint.layout, torch.device("cpu"))


@pytest.mark.parametrize("config", [TINY, PUBLISHED], ids=["default", "published"])
def test_only_the_heads_change(config):
    parent = trained(config)
    before = weights_of(parent)
    adapted = adapt(parent, SOURCE, TARGET)
    assert np.array_equal(weights_of(adapted), before) and adapted.layout == parent.layout
    assert all(part.any() for part in adapted.target.heads) and not any(part.any() for part in parent.heads)


def test_the_critic_draws_the_domains_together():
    parent = trained(PUBLISHED)

    def gap(checkpoint):
        """The distance between mean latents, which is a lower bound of the Wasserstein distance."""
        sides = ((SOURCE, checkpoint.heads), (TARGET, checkpoint.detector().heads))
        source, target = (
            checkpoint.network(*windows_of(flows, parent).batch(slice(None))[:2], affines(heads)).latents.mean(
                dim=(0, 1)
            )
            for flows, heads in sides
        )
        return (source - target).norm().item()

    with_critic, without = (
        adapt(parent, SOURCE, TARGET, PUBLISHED.changed({"adapt": {"updates": 20, "wasserstein_weight": weight}}))
        for weight in (10, 0)
    )
    assert gap(with_critic) < 0.5 * min(gap(parent), gap(without))


def test_the_target_is_rebuilt_better():
    parent = trained(PUBLISHED)
    heads = adapt(parent, SOURCE, TARGET, PUBLISHED.changed({"adapt.updates": 40})).target.heads
    unseen = windows_of([polling(seed=2, size=200)], parent)
    before, after = (validation_loss(parent.network, unseen, PUBLISHED, pair) for pair in (None, affines(heads)))
    assert after < 0.5 * before


@pytest.mark.parametrize(("heads", "tuned"), [("none", [0, 0]), ("input", [1, 0]), ("output", [0, 1])])
def test_heads_can_be_switched_off(heads, tuned):
    result = adapt(trained(PUBLISHED), SOURCE, TARGET, PUBLISHED.changed({"adapt.heads": heads})).target.heads
    assert [result.input_bias.any(), result.output_bias.any()] == tuned


def test_networks_as_domains_give_the_model_its_own_heads():
    result = pretrain_heads(trained(), [SOURCE, TARGET])
    assert result.target is None and all(part.any() for part in result.heads)
    with pytest.raises(UserError, match="two or more folders"):
        pretrain_heads(trained(), [SOURCE])


def test_the_networks_shape_is_not_adapts_to_change():
    with pytest.raises(UserError, match="latent differs"):
        adapt(trained(), SOURCE, TARGET, TINY.changed({"latent": 3}))


def test_folding_keeps_a_heads_function():
    torch.manual_seed(0)
    head, values, summary = Head(Affine(torch.randn(4, 6), torch.randn(6))), torch.randn(9, 5, 3), torch.randn(9, 4)
    for part in head.parameters():
        torch.nn.init.normal_(part)
    head(values, 3 * summary + 1)  # moves the running statistics
    torch.testing.assert_close(head.eval().folded()(values, summary), head(values, summary))
