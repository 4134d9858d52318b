"""Policy heads, which turn features into a distribution over actions."""

import math
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box
from torch import Tensor, nn

from rlgrad.config.schema import AutoChoice
from rlgrad.envs.spaces import Space, bounds_of, choice_counts, discrete_and_continuous
from rlgrad.functional.distributions import Categorical, Gaussian, Joint, masked
from rlgrad.nets.encoders import orthogonal

_GAIN = 0.01  # a small head starts the policy near uniform
_HUGE = 1e30  # some environments write "unbounded" as a huge number
_FAR = 1000  # times their width from zero, float32 no longer resolves the bounds well
_JOYSTICK_AXES = (("UP", "DOWN"), ("LEFT", "RIGHT"), ("FIRE",))
_OWN_SHARE = 0.3


class Choices(nn.Module):
    """One categorical distribution for each element of an action, from a flat row of logits."""

    def __init__(self, space: Space) -> None:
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


class JoystickLogits(nn.Module):
    """An action's logit is the sum of one for each of its parts, and a fainter one of its own.

    UPFIRE has three parts: up, neither left nor right, and fire. What is learned from it then holds
    for all actions that fire, and for all that move up. [B, features] -> [B, actions]
    """

    def __init__(self, features: int, names: list[str]) -> None:
        super().__init__()
        parts = []
        for axis in _JOYSTICK_AXES:
            is_pushed = torch.tensor([[word in name for name in names] for word in axis])
            parts += [is_pushed, ~is_pushed.any(0, keepdim=True)]
        shares = torch.cat([*parts, _OWN_SHARE * torch.eye(len(names))])  # [terms, actions]
        self.shares = nn.Buffer(shares, persistent=False)
        self.terms = orthogonal(nn.Linear(features, len(shares)), _GAIN)

    def forward(self, features: Tensor) -> Tensor:
        terms: Tensor = self.terms(features)
        return terms @ self.shares


class CategoricalHead(nn.Module):
    def __init__(self, features: int, space: Space, names: list[str] | None) -> None:
        super().__init__()
        self.logits: nn.Module
        if names:
            self.logits = JoystickLogits(features, names)
        else:
            self.logits = orthogonal(nn.Linear(features, int(choice_counts(space).sum())), _GAIN)
        self.choices = Choices(space)

    def forward(self, features: Tensor, mask: Tensor | None) -> Categorical:
        policy: Categorical = self.choices(self.logits(features), mask)
        return policy


class GaussianHead(nn.Module):
    """With `scaled`, -1 to 1 inside the network spans each action's bounds.

    Its actions are measured from `origin`, which is zero unless the bounds lie far from zero.
    """

    def __init__(self, features: int, space: Box, std: float | AutoChoice, scaled: bool) -> None:
        super().__init__()
        self.mean = orthogonal(nn.Linear(features, math.prod(space.shape)), _GAIN)
        if std == "auto":  # the noise of all dimensions together then has a length of 1
            std = math.prod(space.shape) ** -0.5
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
        self.choices = choices
        self.numbers = numbers
        self.origin = np.r_[np.zeros(len(choices.choices.exists)), numbers.origin]

    def forward(self, features: Tensor, mask: Tensor | None) -> Joint:
        return Joint(self.choices(features, mask), self.numbers(features, None))


def policy_head(
    features: int, space: Any, std: float | AutoChoice, scaled: bool, names: list[str] | None = None
) -> Any:
    """With the `names` of Atari's actions, those that are alike share weights."""
    discrete, box = discrete_and_continuous(space)
    choices = None if discrete is None else CategoricalHead(features, discrete, names)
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


def _centre_and_scale(space: Box) -> tuple[np.ndarray, np.ndarray]:
    """The centre of each action's bounds, and half of their width.

    An action with one bound is centred on it. Its scale is 1, or a hundredth of a large bound.
    """
    low, high = bounds_of(space)
    has_low = -low <= _HUGE
    has_high = high <= _HUGE
    low = np.where(has_low, low, 0)
    high = np.where(has_high, high, 0)
    has_both = has_low & has_high & (low < high)
    bound = np.where(has_low != has_high, low + high, 0)
    centre = np.where(has_both, (low + high) / 2, bound)
    return centre, np.where(has_both, (high - low) / 2, np.fmax(1, abs(bound) / 100))
