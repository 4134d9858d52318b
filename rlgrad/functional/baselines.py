"""Baselines that need no critic: from a group of episodes, or from an episode's age."""

import torch
from torch import Tensor

_EPSILON = 1e-8


def leave_one_out(
    returns: Tensor, episode_ends: Tensor, valid: Tensor, size: int, by_step: bool, scaled: bool
) -> Tensor:
    """Subtract from each return the mean of its group's other episodes. All tensors are [T, N].

        A[i, t] = G[i, t] - mean(G[j, t] for j != i)      RLOO (Kool et al. 2019)
        A[i]    = (G[i] - mean(G)) / std(G)               `scaled`: GRPO (Shao et al. 2024)

    A group is the k-th episode of `size` neighbouring columns. With `by_step`, t counts from each
    episode's start, and one that is over has nothing left to gain. Otherwise only G[j, 0] counts.
    The first is unbiased, since no baseline depends on its own episode's actions.
    """
    is_first = torch.cat([torch.ones_like(episode_ends[:1]), episode_ends[:-1]])
    rows = torch.arange(len(returns), device=returns.device)[:, None]
    ages = rows - (rows * is_first).cummax(0).values
    rounds = is_first.cumsum(0) - 1
    columns = torch.arange(returns.shape[1], device=returns.device).expand_as(valid)
    index = rounds[valid], ages[valid], columns[valid]

    shape = int(rounds.max()) + 1, int(ages.max()) + 1, returns.shape[1]
    table = returns.new_zeros(shape)
    played = returns.new_zeros(shape)
    table[index] = returns[valid]
    played[index] = 1
    table = table.unflatten(2, (-1, size))
    played = played[:, :1].unflatten(2, (-1, size))
    count = played.sum(-1, keepdim=True)  # the end of the budget may have cut some short
    others = (count - 1).clamp(min=1)
    compared = table if by_step else table[:, :1]
    advantages = (table - (compared.sum(-1, keepdim=True) - compared) / others) * (count > 1)
    if scaled:
        mean = table[:, :1].sum(-1, keepdim=True) / count.clamp(min=1)
        variance = (played * (table[:, :1] - mean) ** 2).sum(-1, keepdim=True) / others
        is_telling = variance.sqrt() > 1e-6 * mean.abs()  # equal returns differ only by rounding
        advantages *= is_telling * others / count.clamp(min=1) / (variance.sqrt() + _EPSILON)
    return torch.zeros_like(returns).masked_scatter(valid, advantages.flatten(2)[index])


def without_constant(
    rewards: Tensor, ends: Tensor, steps_left: Tensor, constant: float, gamma: float
) -> Tensor:
    """Return rewards whose returns are lower by a baseline of the episode's age alone.

        b[t]  = constant * (1 + gamma + ... + gamma^steps_left[t])
        r'[t] = r[t] - b[t] + gamma * b[t+1],  with b = 0 after an end

    So G'[t] = G[t] - b[t], which leaves the policy gradient as it is (Ng et al. 1999). Each step
    loses the constant, and an episode that ends early also loses it for its `steps_left`.
    All tensors are [T, N].
    """
    discounted_steps = steps_left if gamma == 1 else gamma * (1 - gamma**steps_left) / (1 - gamma)
    return rewards - constant * (1 + ends * discounted_steps)
