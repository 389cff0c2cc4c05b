"""Each loss against a value worked out by hand or by another library."""

import math

import pytest
import torch
from torch import tensor
from torch.distributions import Bernoulli, Normal, kl_divergence

from calibration.heads import Outputs
from calibration.score import AMOUNT_NOISE, LOGIT_GAIN, surprises
from train import losses
from train.batches import Batch
from train.config import Config
from train.network import Output


def at_degrees(*angles):
    """Rows of different lengths, which normalising must undo. Unit vectors an angle a apart are 2 sin(a/2) apart."""
    return tensor([[n * math.cos(math.radians(a)), n * math.sin(math.radians(a))] for n, a in enumerate(angles, 1)])


def chord(degrees):
    return 2 * math.sin(math.radians(degrees) / 2)


def bank_of(summaries, odd, size=100):
    bank = losses.MemoryBank(size, 2, torch.device("cpu"))
    bank.remember(summaries, tensor(odd))
    return bank


@pytest.mark.parametrize(
    ("scoring", "expected"), [("published", (4 / 2 + 5 / 2) / 2), ("deviations", (4 / 6 + 5 / 26) / 2)]
)
def test_reconstruction_ignores_padding_and_aims_intrusions_at_zero(scoring, expected):
    features, marks = tensor([[[9.0, 9], [1, 2], [3, 4]]]), tensor([[False, False, True]])
    batch, rebuilt = (
        Batch(features, features, marks, marks, tensor([[0.0, 1, 1]])),
        tensor([[[0.0, 0], [1, 0], [1, 2]]]),
    )
    output = Output(*[rebuilt] * 5, torch.ones(1, 3))
    assert losses.fit_losses(output, batch, None, Config(scoring=scoring))[0].item() == pytest.approx(expected)


def test_the_loss_and_the_devices_surprise_are_one_likelihood():
    features, rebuilt, mean = tensor([[[0.7, 0.69, 0]]]), tensor([[[0.1, 0.4, 0.2]]]), tensor([[[1.0, -2]]])
    is_amount, real = tensor([True, False, False]), tensor([[True]])
    amount = Normal(0.1, AMOUNT_NOISE).log_prob(tensor([0.7, 0.1])).diff()
    flags = -Bernoulli(logits=LOGIT_GAIN * tensor([0.4, 0.2])).log_prob(tensor([1.0, 0])).sum()
    expected = float(amount + flags + kl_divergence(Normal(mean, 1), Normal(0, 1)).sum())
    output = Output(rebuilt, rebuilt, mean, mean, torch.zeros_like(mean), real)
    found = losses.fit_losses(output, Batch(features, features, ~real, real, real.float()), is_amount, Config())
    assert sum(found).item() == pytest.approx(expected)
    outputs = Outputs(rebuilt.numpy(), rebuilt.numpy(), mean.numpy(), features.numpy())
    assert surprises(outputs, is_amount.numpy()).item() == pytest.approx(expected)


def test_kl_is_weighted_by_attention():
    mean, log_variance = tensor([[[1.0, -2], [0.5, 0]]]), tensor([[[0.3, -1], [2, 0]]])
    first, second = kl_divergence(Normal(mean, (log_variance / 2).exp()), Normal(0, 1))[0].sum(dim=-1).tolist()
    found = losses.kl_loss(mean, log_variance, tensor([[0.25, 0.75]]))
    assert found.item() == pytest.approx(0.25 * first + 0.75 * second)


def test_local_contrast_attracts_neighbours_and_repels_distant_steps():
    latents = at_degrees(170, 0, 60, 20)[None]  # the first step is padding
    expected = (chord(60) ** 2 + chord(40) ** 2) / 2 + (0.5 - chord(20)) ** 2
    found = losses.local_contrast(latents, tensor([[0.0, 1, 1, 1]]), margin=0.5, temperature=0.1)
    assert found.item() == pytest.approx(expected, rel=1e-4)


def test_global_contrast_weighs_the_nearest_of_the_other_class_most():
    bank = bank_of(at_degrees(90, 10, 20), [False, True, True])
    near, far = (math.exp(-chord(angle) / 0.2) for angle in (10, 20))
    push = (near * (0.5 - chord(10)) ** 2 + far * (0.5 - chord(20)) ** 2) / (near + far)
    found = losses.global_contrast(at_degrees(0), tensor([False]), bank, margin=0.5, temperature=0.2)
    assert found.item() == pytest.approx(2 + push, rel=1e-4)


def test_pseudo_labels_come_from_the_latest_normal_windows():
    bank = bank_of(at_degrees(180, 0, 10, 20, 90), [False, False, False, False, True], size=4)
    assert bank.pseudo_labels(at_degrees(5, 28, 35, 90, 180)).tolist() == [False, False, True, True, True]


def test_wasserstein_with_the_best_critic_is_the_length_of_a_shift():
    source = tensor([[0.0, 1], [2, 5], [-1, 3]])
    distance = losses.wasserstein(lambda points: points @ tensor([-0.6, -0.8]), source, source + tensor([3.0, 4]))
    assert distance.item() == pytest.approx(5)


def test_gradient_penalty_is_taken_on_the_line_between_the_domains():
    torch.manual_seed(0)
    # The slope of x²/2 is x, and (x - 1)² averages 7/3 between 0 and 4.
    penalty = losses.gradient_penalty(lambda x: x.square() / 2, torch.zeros(100_000, 1), torch.full((100_000, 1), 4.0))
    assert penalty.item() == pytest.approx(7 / 3, rel=0.02)
