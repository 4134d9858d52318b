"""Experience, as an algorithm reads it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from rlgrad.functional.losses import Reduction
from rlgrad.functional.returns import generalized_advantages
from rlgrad.functional.statistics import moments_of, standardize
from rlgrad.rollout.moments import joint_moments
from rlgrad.system.ranks import ALONE, Ranks


@dataclass(frozen=True)
class _Observed:
    packed_obs: Tensor  # as the agent takes them

    @property
    def obs(self) -> Tensor:
        """As bytes or float32, for a network of the user's own."""
        return self.packed_obs.float() if self.packed_obs.is_floating_point() else self.packed_obs


@dataclass(frozen=True)
class Batch(_Observed):
    """B samples of a rollout."""

    actions: Tensor
    log_probs: Tensor
    masks: Tensor
    states: Tensor
    starts: Tensor | None  # for a recurrent agent: the samples that begin a sequence. On the CPU.


@dataclass(frozen=True)
class Rollout(_Observed):
    """Tensors of shape [T, N, ...]: row t holds an observation, the action and what followed.

    The collector reuses the memory, so an algorithm must copy what it keeps past `update`.
    """

    actions: Tensor
    log_probs: Tensor  # of the action, under the policy that took it
    values: Tensor
    next_values: Tensor  # of the observation that really followed, never of a reset's
    rewards: Tensor  # for learning: clipped and scaled if the config says so
    return_ends: Tensor  # no later reward counts: the episode terminated, or a life or a point did
    truncated: Tensor  # a time limit ended the episode
    episode_ends: Tensor  # for whatever reason
    valid: Tensor  # false for a step that is not part of this update
    masks: Tensor  # [T, N, choices]: the allowed ones. Of width 0 if masks are off.
    states: Tensor  # [T, N, state size]: the agent's memory before the step. Of width 0 without.
    costs: Tensor | None = None  # [T, N, constraints]: each limited key of `info`. NaN: not given.
    ranks: Ranks = ALONE  # that hold the other parts of this update's experience

    @property
    def ends(self) -> Tensor:
        """Where a sum of rewards stops."""
        return self.return_ends | self.truncated

    @property
    def terminal(self) -> Tensor:
        """Another name for `return_ends`."""
        return self.return_ends

    def advantages(self, gamma: float, gae_lambda: float) -> Tensor:
        """Return the generalized advantage estimate of each step, [T, N]."""
        return generalized_advantages(
            self.rewards,
            self.values,
            self.next_values,
            self.return_ends,
            self.truncated,
            gamma,
            gae_lambda,
        )

    def standardized(self, samples: Tensor) -> Tensor:
        """Return [T, N] samples at mean 0 and deviation 1 over all ranks' valid steps, else 0."""
        moments = joint_moments(samples, self.valid, self.ranks)
        return standardize(samples, moments).where(self.valid, 0)

    def standardizing_factor(self, samples: Tensor) -> float:
        """Return the factor by which `standardized` would scale this rank's samples alone."""
        deviation = float(moments_of(samples.flatten(), self.valid.flatten()).variance.sqrt())
        return 1 / deviation if deviation else 1.0

    def step_share(self, reduction: Reduction) -> Tensor:
        """Return the factor for a sum over the valid steps.

        `mean` is 1 / steps. `sum` is 1 / trajectories: a sum within each, and a mean over them.
        That is the mean times the usual length of a trajectory, which all ranks measure together.
        """
        steps = self.valid.sum()
        if reduction == "mean":
            return 1 / steps
        trajectories = self.ranks.all_reduce((self.valid & self.ends).sum())
        return self.ranks.all_reduce(steps) / trajectories / steps

    def reduction_factor(self, reduction: Reduction) -> float:
        """Return about the factor by which `reduction` scales a mean over this rank's steps."""
        trajectories = int((self.valid & self.ends).sum())
        return 1.0 if reduction == "mean" else int(self.valid.sum()) / max(1, trajectories)

    def tensors(self) -> dict[str, Tensor]:
        """Return every tensor by its name."""
        return {name: value for name, value in vars(self).items() if isinstance(value, Tensor)}

    def map(self, change: Callable[..., Tensor], *others: "Rollout") -> "Rollout":
        """Return a rollout of `change(tensor, *its counterparts in the others)` for each tensor."""
        changed: dict[str, Any] = {
            name: change(tensor, *(getattr(other, name) for other in others))
            for name, tensor in self.tensors().items()
        }
        return replace(self, **changed)

    def with_values(self, values: Tensor) -> "Rollout":
        """Return it with newer values. A next value stays if its observation is not in here."""
        following = torch.cat([values[1:], self.next_values[-1:]])
        next_values = torch.where(self.truncated, self.next_values, following)
        return replace(self, values=values, next_values=next_values)

    def without_gaps(self) -> "Rollout":
        """Put each column's valid steps after its other ones, so that no return spans a gap."""
        rows = self.valid.byte().argsort(dim=0, stable=True)
        columns = torch.arange(rows.shape[1], device=rows.device)
        return self.map(lambda tensor: tensor[rows, columns])

    def batch(self, indices: Tensor, starts: Tensor | None = None) -> Batch:
        """Return the samples at `indices` into the flattened [T * N] rollout."""
        tensors = (self.packed_obs, self.actions, self.log_probs, self.masks, self.states)
        obs, actions, log_probs, masks, states = (
            tensor.flatten(0, 1).index_select(0, indices) for tensor in tensors
        )
        return Batch(obs, actions, log_probs, masks, states, starts)
