"""From features to a distribution over actions."""

import math
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium.spaces import Box
from numpy.typing import NDArray
from torch import Tensor, nn

from rlgrad.envs.spaces import bounds_of, choice_counts, discrete_and_continuous
from rlgrad.functional.distributions import Categorical, Gaussian, Joint, masked
from rlgrad.nets.layers import orthogonal

_GAIN = 0.01  # a small head starts the policy near uniform
_HUGE = 1e30  # some environments write "unbounded" as a huge number
_FAR = 1000  # times their width from zero, float32 no longer resolves the bounds well


class Choices(nn.Module):
    """One categorical distribution for each element of an action, from a flat row of logits."""

    def __init__(self, space: gym.Space[Any]) -> None:
        super().__init__()
        self._shape = space.shape or ()
        counts = choice_counts(space)
        # Elements with fewer values than the widest are padded with masked ones.
        exists = np.arange(counts.max()) < counts[:, None]
        self.exists = nn.Buffer(torch.tensor(exists), persistent=False)
        self.columns = nn.Buffer(torch.tensor(exists.cumsum() - 1), persistent=False)

    def forward(self, logits: Tensor, mask: Tensor | None) -> Categorical:
        if mask is not None and mask.shape[1]:
            logits = masked(logits, mask)
        if self._shape:
            logits = masked(logits[:, self.columns], self.exists.flatten())
            logits = logits.view(-1, *self._shape, self.exists.shape[1])
        return Categorical(logits)


class CategoricalHead(nn.Module):
    def __init__(self, features: int, space: gym.Space[Any]) -> None:
        super().__init__()
        self.logits = orthogonal(nn.Linear(features, int(choice_counts(space).sum())), _GAIN)
        self.choices = Choices(space)

    def forward(self, features: Tensor, mask: Tensor | None) -> Categorical:
        policy: Categorical = self.choices(self.logits(features), mask)
        return policy


class GaussianHead(nn.Module):
    """With `scaled`, -1 to 1 inside the network spans each action's bounds.

    Its actions are measured from `origin`, which is zero unless the bounds lie far from zero.
    """

    def __init__(self, features: int, space: Box, std: float, scaled: bool) -> None:
        super().__init__()
        self.mean = orthogonal(nn.Linear(features, math.prod(space.shape)), _GAIN)
        self.log_std = nn.Parameter(torch.full(space.shape, math.log(std)))
        centre, scale = _centre_and_scale(space)
        centre = np.where(scaled, centre, 0)
        scale = np.where(scaled, scale, 1)
        self.origin = np.where(abs(centre) > _FAR * scale, centre, 0)
        self.centre = nn.Buffer(torch.tensor(centre - self.origin).float())
        self.scale = nn.Buffer(torch.tensor(scale).float())

    def forward(self, features: Tensor, mask: Tensor | None) -> Gaussian:
        mean = self.mean(features).view(-1, *self.log_std.shape)
        return Gaussian(self.centre.addcmul(self.scale, mean), self.log_std + self.scale.log())


class JointHead(nn.Module):
    def __init__(self, choices: CategoricalHead, numbers: GaussianHead) -> None:
        super().__init__()
        self.choices, self.numbers = choices, numbers
        self.origin = np.r_[np.zeros(len(choices.choices.exists)), numbers.origin]

    def forward(self, features: Tensor, mask: Tensor | None) -> Joint:
        return Joint(self.choices(features, mask), self.numbers(features, None))


def policy_head(features: int, space: Any, std: float, scaled: bool) -> Any:
    discrete, box = discrete_and_continuous(space)
    choices = None if discrete is None else CategoricalHead(features, discrete)
    numbers = None if box is None else GaussianHead(features, box, std, scaled)
    return JointHead(choices, numbers) if choices and numbers else choices or numbers


@torch.no_grad()
def apply_temperature(head: nn.Module, temperature: float) -> None:
    """Changes the weights so that p(action) becomes proportional to p(action)^(1 / temperature)."""
    for part in head.modules():
        if isinstance(part, CategoricalHead):
            for parameter in part.logits.parameters():
                parameter.div_(temperature)
        elif isinstance(part, GaussianHead):
            part.log_std.add_(math.log(temperature) / 2)


def _centre_and_scale(space: Box) -> tuple[NDArray[Any], NDArray[Any]]:
    """The centre of each action's bounds, and half of their width.

    An action with one bound is centred on it. Its scale is 1, or a hundredth of a large bound.
    """
    low, high = bounds_of(space)
    has_low, has_high = -low <= _HUGE, high <= _HUGE
    low, high = np.where(has_low, low, 0), np.where(has_high, high, 0)
    has_both = has_low & has_high & (low < high)
    bound = np.where(has_low != has_high, low + high, 0)
    centre = np.where(has_both, (low + high) / 2, bound)
    return centre, np.where(has_both, (high - low) / 2, np.fmax(1, abs(bound) / 100))
