import math

import pytest
import torch

from rlgrad.functional.statistics import (
    approximate_kl,
    clip_fraction,
    explained_variance,
    moments_of,
    signal_and_variance,
    standardize,
)


@pytest.mark.parametrize(
    ("samples", "expected"), [([1.0, 5.0], [-1, 1]), ([7.0], [0]), ([0.1] * 7, [0] * 7)]
)
def test_standardize(samples, expected):
    samples = torch.tensor(samples)
    assert standardize(samples, moments_of(samples, samples.isfinite())).tolist() == pytest.approx(
        expected
    )


def test_signal_and_variance_against_worked_values():
    # The mean is (3, 1). The squared distances from it are 5, 1 and 8.
    signal, variance = signal_and_variance(torch.tensor([[1.0, 0], [3, 0], [5, 3]]))
    assert (signal.item(), variance.item()) == pytest.approx((10 - 7 / 3, 7))


def test_kl_is_exact_when_the_samples_follow_the_old_policy_exactly():
    old, new = torch.tensor([0.5, 0.5]), torch.tensor([0.9, 0.1])
    exact = 0.5 * math.log(0.5 / 0.9) + 0.5 * math.log(0.5 / 0.1)
    assert approximate_kl((new / old).log()).item() == pytest.approx(exact)


def test_clip_fraction_counts_both_sides():
    assert clip_fraction(torch.tensor([0.7, 0.9, 1.1, 1.3]), 0.2).item() == 0.5


@pytest.mark.parametrize(("values", "expected"), [([0, 4], 1), ([2, 2], 0), ([1, 3], 0.75)])
def test_explained_variance(values, expected):
    assert explained_variance(torch.tensor(values), torch.tensor([0.0, 4.0])).item() == expected
