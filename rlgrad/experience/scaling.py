"""Turning raw rewards into those that are learned from, and keeping the normalisers current."""

from dataclasses import dataclass

import torch
from torch import Tensor

from rlgrad.experience.offset import RewardOffset
from rlgrad.experience.rollout import Rollout
from rlgrad.functional.moments import moments_of
from rlgrad.functional.returns import running_returns
from rlgrad.nets.normalizer import Normalizer
from rlgrad.system import ranks


def update_normalizer(normalizer: Normalizer, samples: Tensor) -> None:
    """From the samples of all ranks, so that their agents stay identical."""
    samples = samples.cpu().to(normalizer.variance.dtype)
    for moments in ranks.gathered(moments_of(samples) if len(samples) else None):
        if moments:
            normalizer.update(moments)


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
