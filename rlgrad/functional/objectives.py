"""What a policy gradient is made of: returns and advantages, [T, N], and losses, [B]."""

from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional


def discounted_returns(rewards: Tensor, ends: Tensor, discount: float) -> Tensor:
    """Reward-to-go. `ends` is true where step t is the last of its return. All are [T, N].

    G[t] = r[t] + discount * G[t+1], with nothing carried across an end
    """
    returns = rewards.detach().clone()
    carried = discount * (~ends).to(rewards.dtype)
    # On the CPU the loop runs on numpy's views, where a step costs a tenth of torch's.
    rows, factors = (returns.numpy(), carried.numpy()) if returns.is_cpu else (returns, carried)
    for t in reversed(range(len(rows) - 1)):
        rows[t] += factors[t] * rows[t + 1]
    return returns


def running_returns(rewards: Tensor, ends: Tensor, discount: float, before: Tensor) -> Tensor:
    """The same sum, looking back: R[t] = r[t] + discount * R[t-1], from R[-1] = `before`.

    It is as large as a return, but known at once. [T, N], [T, N], [N] -> [T, N].
    """
    begins = torch.cat([torch.zeros_like(ends[:1]), ends[:-1]])
    rewards = torch.cat([rewards[:1] + discount * before, rewards[1:]])
    return discounted_returns(rewards.flip(0), begins.flip(0), discount).flip(0)


def trajectory_returns(rewards: Tensor, ends: Tensor, discount: float) -> Tensor:
    """For each step, the reward-to-go of its trajectory's first step. All tensors are [T, N]."""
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
    """GAE (Schulman et al. 2016, equation 16). All tensors are [T, N].

        delta[t] = r[t] + gamma * V(s[t+1]) - V(s[t])
        A[t]     = delta[t] + gamma * lambda * A[t+1]

    Where a return ends, the future is worth nothing. After a time limit it is still worth
    V(s[t+1]), of the episode's true last observation. The sum stops at both.
    """
    assert rewards.shape == values.shape == next_values.shape
    deltas = rewards + gamma * next_values.masked_fill(return_ends, 0) - values
    return discounted_returns(deltas, return_ends | truncated, gamma * gae_lambda)


Reduction = Literal["mean", "sum"]


def reinforce_loss(log_probs: Tensor, weights: Tensor) -> Tensor:
    """L = -sum(weight * log p(action)) (Williams 1992). [B], [B] -> scalar."""
    assert log_probs.shape == weights.shape
    return -(weights * log_probs).sum()


def squared_errors(probabilities: Tensor, labels: Tensor) -> Tensor:
    """|p - one_hot(label)|^2 / 2 for each sample. [B, ..., choices], [B, ...] -> [B]."""
    one_hot = functional.one_hot(labels, probabilities.shape[-1])
    return (probabilities - one_hot).square().flatten(1).sum(-1) / 2


def clipped_surrogate_loss(ratios: Tensor, advantages: Tensor, clip: Tensor | float) -> Tensor:
    """PPO's policy loss (Schulman et al. 2017, equation 7). [B], [B] -> scalar.

        L = -mean(min(ratio * A, clamp(ratio, 1 - clip, 1 + clip) * A))

    The minimum takes away the gain from moving a ratio past the clip, but never the penalty.
    """
    assert ratios.shape == advantages.shape
    clipped = ratios.clamp(1 - clip, 1 + clip)  # type: ignore[arg-type]
    return -torch.minimum(ratios * advantages, clipped * advantages).mean()


def kl_penalty(log_ratios: Tensor) -> Tensor:
    """KL(new || old) from the old policy's samples. [B] -> scalar.

        L = mean(ratio * log ratio - ratio + 1)

    Beside -ratio * A, and with a weight of beta, it is least at log ratio = A / beta. So a sample
    moves as far as its advantage warrants, where a clip stops large and small ones at one place.
    """
    return (log_ratios.exp() * log_ratios - log_ratios.expm1()).mean()


def value_loss(values: Tensor, targets: Tensor, kind: Literal["mse", "smooth_l1"]) -> Tensor:
    """The mean of e^2, or of e^2 / 2 below |e| = 1 and |e| - 1/2 above. [B], [B] -> scalar."""
    loss = functional.mse_loss if kind == "mse" else functional.smooth_l1_loss
    return loss(values, targets)
