import math

import pytest
import torch

from rlgrad.functional.distributions import Categorical, Gaussian, Joint, masked


@pytest.fixture
def generator():
    return torch.Generator().manual_seed(0)


def test_categorical_agrees_with_torch(generator):
    logits = torch.randn(5, 3, generator=generator)
    ours, theirs = Categorical(logits), torch.distributions.Categorical(logits=logits)
    actions = ours.sample(generator)
    torch.testing.assert_close(ours.log_prob(actions), theirs.log_prob(actions))
    torch.testing.assert_close(ours.entropy(), theirs.entropy())
    assert torch.equal(ours.mode(), theirs.mode)


def test_categorical_samples_follow_the_probabilities(generator):
    probabilities = [0.05, 0.25, 0.7]
    samples = Categorical(torch.tensor(probabilities).log().expand(50_000, 3)).sample(generator)
    assert (samples.bincount() / 50_000).tolist() == pytest.approx(probabilities, abs=0.007)


def test_gaussian_agrees_with_torch(generator):
    mean, log_std = (torch.randn(shape, generator=generator) for shape in [(5, 2, 3), (2, 3)])
    ours = Gaussian(mean, log_std)
    theirs = torch.distributions.Independent(torch.distributions.Normal(mean, log_std.exp()), 2)
    actions = ours.sample(generator)
    torch.testing.assert_close(ours.log_prob(actions), theirs.log_prob(actions))
    torch.testing.assert_close(ours.entropy(), theirs.entropy())


def test_gaussian_samples_have_the_mean_and_the_spread(generator):
    samples = Gaussian(torch.full((50_000, 1), 2.0), torch.tensor([3.0]).log()).sample(generator)
    assert (samples.mean().item(), samples.std().item()) == pytest.approx((2, 3), abs=0.05)


@pytest.mark.parametrize("number", [1e30, math.inf, math.nan])
def test_an_overflow_is_seen_but_a_mask_is_none(number):
    row = torch.tensor([[number, 0.0, 0.0]])
    choices = Categorical(masked(row, torch.tensor([[True, True, False]])))
    numbers = Gaussian(row, torch.zeros(3))
    for policy in (choices, numbers, Joint(choices, numbers)):
        assert policy.is_finite() == math.isfinite(number)
