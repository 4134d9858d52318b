"""Experience, as the collector stores it and an algorithm reads it."""

from dataclasses import dataclass, fields, replace
from typing import NamedTuple

import torch
from torch import Tensor


class Batch(NamedTuple):
    """B samples of a rollout."""

    obs: Tensor
    actions: Tensor
    log_probs: Tensor


@dataclass(frozen=True)
class Rollout:
    """Tensors of shape [T, N, ...]: row t holds an observation, the action and what followed.

    The collector reuses the memory, so an algorithm must copy what it keeps past `update`.
    """

    obs: Tensor
    actions: Tensor
    log_probs: Tensor  # of the action, under the policy that took it
    values: Tensor
    next_values: Tensor  # of the observation that really followed, never of a reset's
    rewards: Tensor  # for learning: clipped if the config says so
    terminal: Tensor  # the return ends here: a termination, a life or a point
    truncated: Tensor  # a time limit ended the episode
    valid: Tensor  # false where a slot waited for the others' episodes to finish

    def first(self, rows: int) -> "Rollout":
        return Rollout(*(getattr(self, field.name)[:rows] for field in fields(self)))

    def doubled(self) -> "Rollout":
        """A copy with room for as many rows again."""
        tensors = (getattr(self, field.name) for field in fields(self))
        return Rollout(*(torch.cat([tensor, torch.zeros_like(tensor)]) for tensor in tensors))

    def with_values(self, values: Tensor) -> "Rollout":
        """With newer `values`. The next value stays where its observation is not in the rollout."""
        following = torch.cat([values[1:], self.next_values[-1:]])
        next_values = torch.where(self.truncated, self.next_values, following)
        return replace(self, values=values, next_values=next_values)

    def batch(self, indices: Tensor) -> Batch:
        """The samples at `indices` into the flattened [T * N] rollout."""
        tensors = (self.obs, self.actions, self.log_probs)
        return Batch(*(tensor.flatten(0, 1).index_select(0, indices) for tensor in tensors))


@dataclass(frozen=True)
class Horizon:
    """An algorithm's wish for this many steps from each slot."""

    steps: int


@dataclass(frozen=True)
class WholeEpisodes:
    """An algorithm's wish for this many finished episodes, from all slots together."""

    count: int
