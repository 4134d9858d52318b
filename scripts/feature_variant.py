"""A user's variant of PPO, for `feature_trials.py`."""

from dataclasses import dataclass

import torch
from torch import Tensor

from rlgrad.algos import PPO


@dataclass(frozen=True, kw_only=True)
class Wide(PPO):
    """PPO with a wider upper bound for its clip."""

    def surrogate(self, ratios: Tensor, advantages: Tensor, clip: Tensor) -> Tensor:
        """Return the policy's loss."""
        clipped = ratios.clamp(1 - clip, 1 + 1.5 * clip)
        return -torch.minimum(ratios * advantages, clipped * advantages).mean()
