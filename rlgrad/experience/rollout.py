"""Experience, as the collector stores it and an algorithm reads it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor


@dataclass(frozen=True)
class Batch:
    """B samples of a rollout."""

    obs: Tensor
    actions: Tensor
    log_probs: Tensor
    masks: Tensor
    states: Tensor
    starts: Tensor | None  # for a recurrent agent: the samples that begin a sequence. On the CPU.

    def __iter__(self) -> Iterator[Tensor]:
        """`obs, actions, log_probs = batch`. The rest is for the learner."""
        return iter((self.obs, self.actions, self.log_probs))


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
    rewards: Tensor  # for learning: clipped and scaled if the config says so
    return_ends: Tensor  # no later reward counts: the episode terminated, or a life or a point did
    truncated: Tensor  # a time limit ended the episode
    episode_ends: Tensor  # for whatever reason
    valid: Tensor  # false for a step that is not part of this update
    masks: Tensor  # [T, N, choices]: the allowed ones. Of width 0 if masks are off.
    states: Tensor  # [T, N, state size]: the agent's memory before the step. Of width 0 without.

    @property
    def ends(self) -> Tensor:
        """Where a sum of rewards stops."""
        return self.return_ends | self.truncated

    @property
    def terminal(self) -> Tensor:
        """The name under which users' algorithms first knew `return_ends`."""
        return self.return_ends

    def map(self, change: Callable[..., Tensor], *others: "Rollout") -> "Rollout":
        """`change` gets each tensor in turn, with its counterparts in the other rollouts."""
        return Rollout(*map(change, *(vars(rollout).values() for rollout in (self, *others))))

    def with_values(self, values: Tensor) -> "Rollout":
        """With newer `values`. The next value stays where its observation is not in the rollout."""
        following = torch.cat([values[1:], self.next_values[-1:]])
        next_values = torch.where(self.truncated, self.next_values, following)
        return replace(self, values=values, next_values=next_values)

    def batch(self, indices: Tensor, starts: Tensor | None = None) -> Batch:
        """The samples at `indices` into the flattened [T * N] rollout."""
        tensors = (self.obs, self.actions, self.log_probs, self.masks, self.states)
        obs, actions, log_probs, masks, states = (
            tensor.flatten(0, 1).index_select(0, indices) for tensor in tensors
        )
        return Batch(obs, actions, log_probs, masks, states, starts)


@dataclass(frozen=True)
class Horizon:
    """An algorithm's wish for this many steps from each environment."""

    steps: int


@dataclass(frozen=True)
class WholeEpisodes:
    """A wish for this many finished episodes, from all environments together."""

    count: int
    group_size: int = 1  # that many neighbouring environments begin each episode alike


@dataclass(frozen=True)
class FinishedReturns:
    """As `Horizon`, but a step is valid only in the rollout in which its return has ended."""

    steps: int


Wish = Horizon | WholeEpisodes | FinishedReturns


def finished_experience(episodes: int | None, horizon: int) -> Wish:
    """For an algorithm that cannot estimate the rest of a return, and so must see all of it."""
    return FinishedReturns(horizon) if episodes is None else WholeEpisodes(episodes)
