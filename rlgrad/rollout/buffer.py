"""Experience, as the collector stores it and an algorithm reads it."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from rlgrad.config.types import State
from rlgrad.envs.converter import SpaceConverter
from rlgrad.errors import TrainingError
from rlgrad.system.device import usable_memory
from rlgrad.system.text import gigabytes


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

    @property
    def ends(self) -> Tensor:
        """Where a sum of rewards stops."""
        return self.return_ends | self.truncated

    @property
    def terminal(self) -> Tensor:
        """Another name for `return_ends`."""
        return self.return_ends

    def map(self, change: Callable[..., Tensor], *others: "Rollout") -> "Rollout":
        """`change` gets each tensor in turn, with its counterparts in the other rollouts."""
        tensors = (vars(rollout).values() for rollout in (self, *others))
        return Rollout(*map(change, *tensors))

    def with_values(self, values: Tensor) -> "Rollout":
        """With newer `values`. The next value stays where its observation is not in the rollout."""
        following = torch.cat([values[1:], self.next_values[-1:]])
        next_values = torch.where(self.truncated, self.next_values, following)
        return replace(self, values=values, next_values=next_values)

    def without_gaps(self) -> "Rollout":
        """Each column's valid steps in a row, after its other ones, so no return spans a gap."""
        rows = self.valid.byte().argsort(dim=0, stable=True)
        columns = torch.arange(rows.shape[1], device=rows.device)
        return self.map(lambda tensor: tensor[rows, columns])

    def batch(self, indices: Tensor, starts: Tensor | None = None) -> Batch:
        """The samples at `indices` into the flattened [T * N] rollout."""
        tensors = (self.packed_obs, self.actions, self.log_probs, self.masks, self.states)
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


BatchSpec = Horizon | WholeEpisodes | FinishedReturns


def finished_experience(episodes: int | None, horizon: int) -> BatchSpec:
    """For an algorithm that cannot estimate the rest of a return, and so must see all of it."""
    return FinishedReturns(horizon) if episodes is None else WholeEpisodes(episodes)


class Buffer:
    """Preallocated [T, N, ...] tensors by name, each on the device of the rows that it gets."""

    def __init__(self) -> None:
        self._columns: dict[str, Tensor] = {}
        self._rows: dict[str, tuple[Tensor, ...]] = {}  # views, which spare an index in each step
        self._capacity = 0
        self._length = 0

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, name: str) -> Tensor:
        return self._columns[name][: self._length]

    def begin(self, capacity: int) -> None:
        self._length = 0
        if capacity > self._capacity:
            self._capacity = capacity
            self._columns = {}

    def add(self, row: dict[str, Tensor]) -> None:
        if not self._columns:
            self._use({name: x.new_empty(self._capacity, *x.shape) for name, x in row.items()})
        elif self._length == self._capacity:  # whole episodes have no known length
            _check_growth(self._columns["obs"])
            self._capacity *= 2
            self._use({name: torch.cat([x, x]) for name, x in self._columns.items()})
        for name, rows in self._rows.items():
            rows[self._length].copy_(row[name])
        self._length += 1

    def _use(self, columns: dict[str, Tensor]) -> None:
        self._columns = columns
        # Masks and states may have no width, and then need no copy in each step.
        self._rows = {name: x.unbind() for name, x in columns.items() if x.numel()}


def _check_growth(obs: Tensor) -> None:
    """Copying these observations into a larger tensor briefly takes three times their size."""
    if obs.is_cpu and 3 * obs.nbytes > usable_memory():
        raise TrainingError(
            f"One update's episodes are over {len(obs):,} steps long, and would need "
            f"{gigabytes(3 * obs.nbytes)} of memory. Lower train.max_episode_steps, env.num_envs "
            "or algo.episodes_per_update."
        )


class CarryOver:
    """Keeps the steps whose return is not known yet for a later update."""

    def __init__(self) -> None:
        self._waiting: Rollout | None = None

    def finished(self, rollout: Rollout) -> Rollout:
        """The waiting rows and then `rollout`, valid where a return has ended since the last call.

        Every step is valid in exactly one result: the first in which its return is whole.
        """
        if self._waiting is not None:
            _check_growth(self._waiting.packed_obs)
            rollout = self._waiting.map(lambda *both: torch.cat(both), rollout)
        will_end = rollout.ends.flip(0).cumsum(0).flip(0) > 0
        waiting = replace(rollout, valid=rollout.valid & ~will_end)
        settled_rows = int((waiting.valid.any(1).cumsum(0) == 0).sum())
        self._waiting = waiting.map(lambda tensor: tensor[settled_rows:].clone())
        return replace(rollout, valid=rollout.valid & will_end)

    def state_dict(self, converter: SpaceConverter) -> State:
        """Observations are stored by part, since their packing depends on the device."""
        if self._waiting is None or not len(self._waiting.valid):
            return {}
        state = dict(vars(self._waiting))
        return {"parts": converter.unpack(state.pop("packed_obs").flatten(0, 1))} | state

    def load_state_dict(
        self, state: State, converter: SpaceConverter, device: torch.device, restarted: list[int]
    ) -> None:
        """The `restarted` columns have left their episode, so its return will never end."""
        self._waiting = None
        if state:
            tensors = dict(state)
            obs = converter.pack(tensors.pop("parts")).unflatten(0, state["valid"].shape)
            self._waiting = Rollout(obs, **tensors).map(lambda tensor: tensor.to(device))
            self._waiting.valid[:, restarted] = False
