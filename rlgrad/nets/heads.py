"""Policy heads, which turn features into a distribution over actions."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium.spaces import Box
from torch import Tensor, nn

from rlgrad.config.schema import AutoChoice
from rlgrad.envs.spaces import Space, bounds_of, choice_counts, discrete_and_continuous
from rlgrad.functional.distributions import Categorical, Gaussian, Joint, masked
from rlgrad.nets.encoders import orthogonal
from rlgrad.nets.items import Items
from rlgrad.nets.logits import (
    HEAD_GAIN,
    MIN_SMOOTH_CHOICES,
    JoystickLogits,
    SmoothChoices,
    SmoothTerms,
)
from rlgrad.nets.sets import ItemScores

_HUGE = 1e30  # some environments write "unbounded" as a huge number
_FAR = 1000  # times their width from zero, float32 no longer resolves the bounds well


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
        """Return the distributions, from logits and a mask that are both [B, choices]."""
        if mask is not None and mask.shape[1]:
            logits = masked(logits, mask)
        if self._shape:
            logits = masked(logits[:, self.columns], self.exists.flatten())
            logits = logits.view(-1, *self._shape, self.exists.shape[1])
        return Categorical(logits)


class Picks(NamedTuple):
    """What a head needs in order to pick items, whose rows follow its other features."""

    items: Items
    rows: Box
    hidden: tuple[int, ...]


class CategoricalHead(nn.Module):
    """The distribution of all discrete elements of an action."""

    def __init__(
        self,
        features: int,
        space: Space,
        names: list[str] | None,
        smooth: bool,
        picks: Picks | None,
    ) -> None:
        super().__init__()
        counts = choice_counts(space).tolist()
        self._features = features
        self._picking = [
            i for i, is_pick in enumerate(picks.items.picks if picks else ()) if is_pick
        ]
        # The elements that pick no item have weights for each of their values.
        self._counts = [count for i, count in enumerate(counts) if i not in self._picking]
        self.logits: nn.Module | None = None
        if names:
            self.logits = JoystickLogits(features, names)
        elif self._counts:
            self.logits = orthogonal(nn.Linear(features, sum(self._counts)), HEAD_GAIN)
        is_wide = max(self._counts, default=0) >= MIN_SMOOTH_CHOICES
        self.smooth = SmoothChoices(features, self._counts) if smooth and is_wide else None
        self.item_scores: ItemScores | None = None
        if picks:
            is_masked = picks.items.mask is not None
            elements = len(self._picking)
            self.item_scores = ItemScores(features, picks.rows, picks.hidden, elements, is_masked)
        self.choices = Choices(space)

    def forward(self, features: Tensor, mask: Tensor | None) -> Categorical:
        """Return the distribution, in which the choices that `mask` forbids have no probability."""
        logits = self._with_picks(features) if self._picking else self._own_logits(features)
        policy: Categorical = self.choices(logits, mask)
        return policy

    def _own_logits(self, features: Tensor) -> Tensor:
        assert self.logits is not None
        logits: Tensor = self.logits(features)
        if self.smooth is not None:
            logits = self.smooth(features, logits)
        return logits

    def _with_picks(self, features_and_rows: Tensor) -> Tensor:
        assert self.item_scores is not None
        features = features_and_rows[:, : self._features]
        scores = self.item_scores(features, features_and_rows[:, self._features :])
        parts = list(self._own_logits(features).split(self._counts, 1)) if self._counts else []
        for number, element in enumerate(self._picking):
            parts.insert(element, scores[:, number])
        return torch.cat(parts, 1)


class GaussianHead(nn.Module):
    """Independent normal distributions, whose deviations are the same in every state.

    With `scaled`, -1 to 1 inside the network spans each action's bounds.
    Its actions are measured from `origin`, which is zero unless the bounds lie far from zero.
    """

    def __init__(self, features: int, space: Box, std: float | AutoChoice, scaled: bool) -> None:
        super().__init__()
        self.mean = orthogonal(nn.Linear(features, math.prod(space.shape)), HEAD_GAIN)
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
        """Return the distribution. A mask has no meaning for it."""
        mean = self.mean(features).view(-1, *self.log_std.shape)
        return Gaussian(self.centre.addcmul(self.scale, mean), self.log_std + self.scale.log())


class JointHead(nn.Module):
    """The head for an action with both discrete and continuous parts."""

    def __init__(self, choices: CategoricalHead, numbers: GaussianHead) -> None:
        super().__init__()
        self.choices = choices
        self.numbers = numbers
        self.origin = np.r_[np.zeros(len(choices.choices.exists)), numbers.origin]

    def forward(self, features: Tensor, mask: Tensor | None) -> Joint:
        """Return the distribution of the choices and the numbers together."""
        without_rows = features[:, : self.numbers.mean.in_features]
        return Joint(self.choices(features, mask), self.numbers(without_rows, None))


def policy_head(
    features: int,
    space: Any,
    std: float | AutoChoice,
    scaled: bool,
    names: list[str] | None = None,
    *,
    smooth: bool = False,
    picks: Picks | None = None,
) -> Any:
    """Return the head for these actions.

    With the `names` of Atari's actions, those that are alike share weights. With `smooth`,
    neighbouring values of a wide choice do.
    """
    discrete, box = discrete_and_continuous(space)
    choices = (
        None if discrete is None else CategoricalHead(features, discrete, names, smooth, picks)
    )
    numbers = None if box is None else GaussianHead(features, box, std, scaled)
    return JointHead(choices, numbers) if choices and numbers else choices or numbers


@torch.no_grad()
def apply_temperature(head: nn.Module, temperature: float) -> None:
    """Change the weights so that p(action) becomes proportional to p(action)^(1 / temperature)."""
    for part in head.modules():
        if isinstance(part, CategoricalHead):
            last = None if part.item_scores is None else part.item_scores.last
            for layer in filter(None, (part.logits, last)):
                for parameter in layer.parameters():
                    parameter.div_(temperature)
        elif isinstance(part, SmoothTerms):
            part.inverse_temperature.div_(temperature)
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
