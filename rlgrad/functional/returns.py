"""Returns and advantages, from tensors of shape [T, N]."""

import torch
from torch import Tensor


def discounted_returns(rewards: Tensor, ends: Tensor, discount: float) -> Tensor:
    """Return the reward-to-go. `ends` marks the last step of each return. All are [T, N].

    G[t] = r[t] + discount * G[t+1], with nothing carried across an end

    Each pass doubles the number of steps that a sum covers, so T steps take log2(T) passes.
    """
    returns = rewards.detach().clone()
    carried = discount * (~ends[:-1]).to(rewards.dtype)  # the factor from step t to t + reach
    reach = 1
    while reach < len(returns):
        longer = returns[:-reach].addcmul(carried, returns[reach:])
        returns = torch.cat([longer, returns[-reach:]])
        carried = carried[:-reach] * carried[reach:]
        reach *= 2
    return returns


def running_returns(rewards: Tensor, ends: Tensor, discount: float, before: Tensor) -> Tensor:
    """Return the sum that looks back: R[t] = r[t] + discount * R[t-1], from R[-1] = `before`.

    It is as large as a return, but known at once. [T, N], [T, N], [N] -> [T, N].
    """
    begins = torch.cat([torch.zeros_like(ends[:1]), ends[:-1]])
    rewards = torch.cat([rewards[:1] + discount * before, rewards[1:]])
    return discounted_returns(rewards.flip(0), begins.flip(0), discount).flip(0)


def trajectory_returns(rewards: Tensor, ends: Tensor, discount: float) -> Tensor:
    """Return for each step the reward-to-go of its trajectory's first step. All are [T, N]."""
    is_first = torch.cat([torch.ones_like(ends[:1]), ends[:-1]])
    rows = torch.arange(len(rewards), device=rewards.device).unsqueeze(1)
    first_rows = (rows * is_first).cummax(0).values
    return discounted_returns(rewards, ends, discount).gather(0, first_rows)


def generalized_advantages(
    rewards: Tensor,
    values: Tensor,
    next_values: Tensor,
    return_ends: Tensor,
    truncated: Tensor,
    gamma: float,
    gae_lambda: float,
) -> Tensor:
    """Return GAE (Schulman et al. 2016, equation 16). All tensors are [T, N].

        delta[t] = r[t] + gamma * V(s[t+1]) - V(s[t])
        A[t]     = delta[t] + gamma * lambda * A[t+1]

    Where a return ends, the future is worth nothing. After a time limit it is still worth
    V(s[t+1]), of the episode's true last observation. The sum stops at both.
    """
    assert rewards.shape == values.shape == next_values.shape
    deltas = rewards + gamma * next_values.masked_fill(return_ends, 0) - values
    return discounted_returns(deltas, return_ends | truncated, gamma * gae_lambda)
