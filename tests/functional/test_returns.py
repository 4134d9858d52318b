import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rlgrad.functional.returns import discounted_returns, generalized_advantages, trajectory_returns


def column(*values):
    return torch.tensor(values).unsqueeze(1)


def test_each_return_lands_on_its_own_step():
    returns = discounted_returns(column(1.0, 0.0, 2.0), column(False, False, True), 0.5)
    assert returns.flatten().tolist() == [1.5, 1, 2]


def test_nothing_crosses_an_end_or_a_slot():
    rewards = torch.tensor([[1.0, 1.0], [10.0, 10.0]])
    ends = torch.tensor([[True, False], [False, False]])
    assert discounted_returns(rewards, ends, 1).tolist() == [[1, 11], [10, 10]]


def test_every_step_of_a_trajectory_gets_its_whole_return():
    rewards = torch.tensor([[1.0, 1], [2, 2], [4, 4], [8, 8]])
    ends = torch.tensor([[False, True], [True, False], [False, False], [True, True]])
    assert trajectory_returns(rewards, ends, 0.5).T.tolist() == [[2, 2, 8, 8], [1, 6, 6, 6]]


@pytest.mark.parametrize(
    ("terminal", "truncated", "target"), [(False, True, 19), (True, False, 1), (True, True, 1)]
)
def test_gae_bootstraps_through_time_limits_only(terminal, truncated, target):
    advantage = generalized_advantages(
        column(1.0), column(3.0), column(20.0), column(terminal), column(truncated), 0.9, 0.95
    )
    assert advantage.item() + 3 == pytest.approx(target)


def test_gae_against_a_worked_example():
    # gamma = lambda = 1/2. The deltas are 1 + 2 - 2 = 1, 0 + 3 - 4 = -1 and 2 + 4 - 1 = 5.
    # The second step hits a time limit, so A = 1 + (-1) / 4, -1 and 5.
    advantages = generalized_advantages(
        rewards=column(1.0, 0.0, 2.0),
        values=column(2.0, 4.0, 1.0),
        next_values=column(4.0, 6.0, 8.0),
        return_ends=column(False, False, False),
        truncated=column(False, True, False),
        gamma=0.5,
        gae_lambda=0.5,
    )
    assert advantages.flatten().tolist() == [0.75, -1, 5]


numbers = st.floats(-10, 10)


@given(
    st.lists(st.tuples(numbers, numbers, numbers, st.booleans(), st.booleans()), min_size=1),
    st.floats(0, 1),
    st.floats(0, 1),
)
def test_gae_equals_the_papers_forward_sum(steps, gamma, gae_lambda):
    expected = []
    for start in range(len(steps)):
        total = 0
        for delay, (reward, value, next_value, terminal, truncated) in enumerate(steps[start:]):
            delta = reward + (0 if terminal else gamma * next_value) - value
            total += (gamma * gae_lambda) ** delay * delta
            if terminal or truncated:
                break
        expected.append(total)
    columns = [column(*field) for field in zip(*steps, strict=True)]
    advantages = generalized_advantages(*columns, gamma, gae_lambda)
    assert advantages.flatten().tolist() == pytest.approx(expected, abs=1e-3)
