"""Turning raw rewards into those that are learned from, and keeping the normalisers current."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rlgrad.functional.returns import running_returns
from rlgrad.functional.statistics import moments_of
from rlgrad.nets.inputs import Normalizer
from rlgrad.rollout.buffer import Rollout
from rlgrad.system import distributed

_DEVIATIONS = 3  # a smaller offset does not drown the part of a reward that varies


def update_normalizer(normalizer: Normalizer, samples: Tensor) -> None:
    """From the samples of all ranks, so that their agents stay identical."""
    samples = samples.cpu().to(normalizer.variance.dtype)
    for moments in distributed.all_gather(moments_of(samples) if len(samples) else None):
        if moments:
            normalizer.update(moments)


@dataclass
class RewardOffset:
    """The first rollout's mean reward, if that is far larger than its spread.

    A constant in each reward pays for staying alive, or charges for it. So it is taken off only
    for as long as every episode has had the same length.
    """

    value: float | None  # None: not measured yet. Once zero, it stays so.
    length: int | None = None

    def update(
        self, outcomes: Callable[[], Mapping[str, NDArray[Any]]], ended: Sequence[NDArray[Any]]
    ) -> float:
        """`ended` holds the lengths of the episodes that have."""
        if self.value == 0:
            return 0.0
        own = outcomes()
        ends_early = bool((own["return_ends"] & ~own["terminated"]).any())
        own_lengths = {length for some in ended for length in some.tolist()}
        played = own["reward"][own["active"]], own_lengths, ends_early
        rewards, lengths, early = zip(*distributed.all_gather(played), strict=True)
        if self.value is None:
            mean, spread = np.concatenate(rewards).mean(), np.concatenate(rewards).std()
            varies = np.ptp(np.concatenate(rewards)) > 0
            self.value = float(mean) if varies and abs(mean) > _DEVIATIONS * spread else 0.0
        seen = {length for some in (*lengths, [self.length]) for length in some if length}
        self.length = min(seen, default=None)
        if len(seen) > 1 or any(early):
            self.value = 0.0
        return self.value


@dataclass
class RewardScaling:
    clip: bool
    factor: float
    gamma: float
    normalizer: Normalizer | None  # of returns
    returns_so_far: Tensor  # [N]
    offset: RewardOffset

    def apply(self, rollout: Rollout) -> Tensor | float:
        """Clips and scales in place. Returns the size of a return, by which to divide later."""
        if self.clip:
            rollout.rewards.clamp_(-1, 1)
        rollout.rewards.mul_(self.factor)
        if self.normalizer is None:
            return 1.0
        returns = running_returns(rollout.rewards, rollout.ends, self.gamma, self.returns_so_far)
        self.returns_so_far = torch.where(rollout.ends[-1], 0, returns[-1])
        update_normalizer(self.normalizer, returns[rollout.valid])
        return self.normalizer.root_mean_square()
