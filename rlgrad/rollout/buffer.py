"""Experience, as the collector stores it and an algorithm reads it."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rlgrad.envs.steps import Steps
from rlgrad.errors import TrainingError
from rlgrad.system.device import usable_memory
from rlgrad.system.text import gigabytes

_OUTCOME = ("reward", "return_ends", "terminated", "truncated", "active")
_STORED_AS = {"return_ends": "terminal", "episode_ends": "last"}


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


class Storage:
    """Observations go into memory that is reused. The small rest is stacked at the end.

    So each step costs few torch calls, and a GPU gets the outcomes in one transfer for each field.
    """

    def __init__(self) -> None:
        self._obs: Tensor | None = None
        self.begin(0)

    def begin(self, expected_rows: int) -> None:
        self._expected_rows = expected_rows
        self._decisions: dict[str, list[Tensor]] = defaultdict(list)
        self._outcomes: dict[str, list[NDArray[Any]]] = defaultdict(list)
        self._final_values: list[Tensor] = []

    def add_decision(self, obs: Tensor, **columns: Tensor) -> None:
        row = len(self._decisions["actions"])
        if self._obs is None or len(self._obs) < self._expected_rows:
            self._obs = obs.new_empty(self._expected_rows, *obs.shape)
        if row == len(self._obs):
            _check_growth(self._obs)
            self._obs = torch.cat([self._obs, self._obs])
        self._obs[row] = obs
        for name, column in columns.items():
            self._decisions[name].append(column)

    def add_outcome(self, steps: Steps, final_values: Tensor | None) -> None:
        """`final_values` are those of the truncated environments."""
        for field in _OUTCOME:
            self._outcomes[field].append(steps[field].copy())
        if final_values is not None:
            self._final_values.append(final_values)

    def outcomes(self) -> dict[str, NDArray[Any]]:
        return {field: np.array(rows) for field, rows in self._outcomes.items()}

    def rollout(self, last_values: Tensor, reward_offset: float) -> Rollout:
        """`last_values` are of the observations that follow the last row."""
        assert self._obs is not None
        outcomes = self.outcomes()
        shifted = outcomes["reward"] - reward_offset * outcomes["active"]
        outcomes["reward"] = shifted.astype(np.float32)
        decided = {name: torch.stack(rows) for name, rows in self._decisions.items()}
        rewards, return_ends, terminated, truncated, active = (
            torch.from_numpy(outcomes[field]).to(self._obs.device) for field in _OUTCOME
        )
        next_values = torch.cat([decided["values"][1:], last_values[None]])
        if self._final_values:
            next_values[truncated] = torch.cat(self._final_values)
        return Rollout(
            obs=self._obs[: len(rewards)],
            next_values=next_values,
            rewards=rewards,
            return_ends=return_ends,
            truncated=truncated,
            episode_ends=terminated | truncated,
            valid=active,
            **decided,
        )


def _check_growth(obs: Tensor) -> None:
    """Before the storage for whole episodes doubles, which briefly takes three times as much."""
    if obs.is_cpu and 3 * obs.nbytes > usable_memory():
        raise TrainingError(
            f"One update's episodes are over {len(obs):,} steps long, and would need "
            f"{gigabytes(3 * obs.nbytes)} of memory. Lower train.max_episode_steps, env.num_envs "
            "or algo.episodes_per_update."
        )


class CarryOver:
    def __init__(self) -> None:
        self._waiting: Rollout | None = None

    def finished(self, rollout: Rollout) -> Rollout:
        """The waiting rows and then `rollout`, valid where a return has ended since the last call.

        Every step is valid in exactly one result: the first in which its return is whole.
        """
        if self._waiting is not None:
            rollout = self._waiting.map(lambda *both: torch.cat(both), rollout)
        will_end = rollout.ends.flip(0).cumsum(0).flip(0) > 0
        waiting = replace(rollout, valid=rollout.valid & ~will_end)
        settled_rows = int((waiting.valid.any(1).cumsum(0) == 0).sum())
        self._waiting = waiting.map(lambda tensor: tensor[settled_rows:].clone())
        return replace(rollout, valid=rollout.valid & will_end)

    def state_dict(self) -> dict[str, Tensor]:
        tensors = vars(self._waiting) if self._waiting else {}
        return {_STORED_AS.get(name, name): tensor for name, tensor in tensors.items()}

    def load_state_dict(
        self, state: dict[str, Tensor], device: torch.device, restarted: list[int]
    ) -> None:
        """The `restarted` environments have left their episode, so its return will never end."""
        self._waiting = None
        if state:
            nothing = torch.zeros(*state["valid"].shape, 0)  # the earliest runs have neither
            state = {"masks": nothing.bool(), "states": nothing} | state
            keys = (_STORED_AS.get(field.name, field.name) for field in fields(Rollout))
            self._waiting = Rollout(*(state[key].to(device) for key in keys))
            self._waiting.valid[:, restarted] = False
