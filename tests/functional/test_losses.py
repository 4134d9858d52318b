import math

import pytest
import torch

from rlgrad.functional.losses import (
    clipped_surrogate_loss,
    kl_penalty,
    reinforce_loss,
    squared_errors,
    value_loss,
)


@pytest.mark.parametrize(
    ("ratio", "advantage", "loss", "gradient"),
    [
        (1.1, 2.0, -2.2, -2.0),  # inside the clip
        (1.5, 2.0, -2.4, 0.0),  # a good action, already made much more likely
        (0.5, 2.0, -1.0, -2.0),  # a good action made less likely: pulled back
        (0.5, -2.0, 1.6, 0.0),  # a bad action, already made much less likely
        (1.5, -2.0, 3.0, 2.0),  # a bad action made more likely: pulled back
    ],
)
def test_surrogate_in_each_region(ratio, advantage, loss, gradient):
    ratios = torch.tensor([ratio], requires_grad=True)
    result = clipped_surrogate_loss(ratios, torch.tensor([advantage]), clip=0.2)
    result.backward()
    assert result.item() == pytest.approx(loss)
    assert ratios.grad.item() == pytest.approx(gradient)


def test_the_kl_penalty_is_the_divergence_of_the_new_policy_from_the_old():
    old, new = torch.tensor([0.25, 0.75]), torch.tensor([0.5, 0.5])
    samples = torch.tensor([0, 1, 1, 1])  # as often as the old policy draws them
    expected = 0.5 * math.log(0.5 / 0.25) + 0.5 * math.log(0.5 / 0.75)
    assert kl_penalty((new / old).log()[samples]).item() == pytest.approx(expected)


def test_under_the_kl_penalty_each_sample_moves_in_proportion_to_its_advantage():
    advantages, log_ratios = torch.tensor([-2.0, 0.1, 3.0]), torch.zeros(3, requires_grad=True)
    optimizer = torch.optim.SGD([log_ratios], lr=0.2)
    for _ in range(400):
        optimizer.zero_grad()
        surrogate = clipped_surrogate_loss(log_ratios.exp(), advantages, clip=10)
        (surrogate + 2 * kl_penalty(log_ratios)).backward()
        optimizer.step()
    assert log_ratios.tolist() == pytest.approx([-1, 0.05, 1.5], abs=1e-4)


def test_the_kl_penalty_stays_finite_where_an_action_has_become_all_but_impossible():
    log_ratios = torch.tensor([-200.0], requires_grad=True)
    (penalty := kl_penalty(log_ratios)).backward()
    assert (penalty.item(), log_ratios.grad.item()) == (1, 0)


@pytest.mark.parametrize(("kind", "expected"), [("mse", 9.25 / 2), ("smooth_l1", 2.625 / 2)])
def test_value_loss(kind, expected):
    loss = value_loss(torch.tensor([1.5, -2.0]), torch.tensor([1.0, 1.0]), kind)
    assert loss.item() == pytest.approx(expected)


def test_reinforce_loss():
    assert reinforce_loss(torch.tensor([-1.0, -3.0]), torch.tensor([2.0, -0.5])).item() == 0.5


def test_squared_errors():
    errors = squared_errors(torch.tensor([[0.5, 0.3, 0.2]] * 2), torch.tensor([0, 2]))
    assert errors.tolist() == pytest.approx([0.38 / 2, 0.98 / 2])
