"""What an algorithm can ask for as one update's experience, and how each kind is collected.

To add a kind, subclass `BatchSpec`, and return an instance from an algorithm's `wish`.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import torch

from rlgrad.envs.spec import episode_quotas
from rlgrad.rollout.buffer import Rollout
from rlgrad.rollout.collector import Collector

_FIRST_ROWS_FOR_EPISODES = 256


class BatchSpec(ABC):
    """A kind of rollout. It holds settings only, since checkpoints do not save it."""

    # Whether every rollout has the same rows, so that an update on them can be recorded.
    has_fixed_shape: ClassVar[bool] = False
    # Whether every valid step's return ends within its rollout, as Monte Carlo targets need.
    has_finished_returns: ClassVar[bool] = False

    @abstractmethod
    def collect(self, collector: Collector, max_steps: int) -> Rollout:
        """Play one rollout: `collector.begin`, `step` while `has_budget`, and then `finish`."""

    @property
    def min_rows(self) -> int:
        """The fewest steps that each environment plays, for the check of the memory."""
        return 1


@dataclass(frozen=True)
class Horizon(BatchSpec):
    """This many steps from each environment."""

    steps: int
    has_fixed_shape: ClassVar[bool] = True

    def collect(self, collector: Collector, max_steps: int) -> Rollout:
        """Play until the horizon or the end of the budget."""
        rows = min(self.steps, math.ceil(max_steps / collector.envs.num_columns))
        collector.begin(rows, max_steps)
        collector.play(self.steps)
        return collector.finish()

    @property
    def min_rows(self) -> int:
        """The horizon."""
        return self.steps


@dataclass(frozen=True)
class FinishedReturns(Horizon):
    """As `Horizon`, but a step is valid only in the rollout in which its return has ended."""

    has_fixed_shape: ClassVar[bool] = False
    has_finished_returns: ClassVar[bool] = True

    def collect(self, collector: Collector, max_steps: int) -> Rollout:
        """Play a horizon, and put the steps that were still waiting before it."""
        return collector.carry_over.finished(super().collect(collector, max_steps))


@dataclass(frozen=True)
class WholeEpisodes(BatchSpec):
    """This many finished episodes, from all environments together."""

    count: int
    group_size: int = 1  # that many neighbouring environments begin each episode alike
    has_finished_returns: ClassVar[bool] = True

    def collect(self, collector: Collector, max_steps: int) -> Rollout:
        """Play each environment's share of the episodes. Those that finish early wait."""
        envs = collector.envs
        quotas = episode_quotas(self.count, envs.num_envs)
        collector.begin(_FIRST_ROWS_FOR_EPISODES, max_steps)
        if self.group_size > 1 or envs.is_batched:
            collector.restart(self.group_size, quotas)
        episodes_left = torch.from_numpy(quotas).to(envs.mask.device)
        while episodes_left.any() and collector.has_budget():
            step = collector.step(active=episodes_left > 0)
            episodes_left -= envs.by_env(step.episode_over).long()
        rollout = collector.finish()
        # The returns of the episodes that the budget cut short are unknown.
        will_end = rollout.episode_ends.flip(0).cumsum(0).flip(0) > 0
        rollout.valid.logical_and_(will_end)
        return rollout


def finished_experience(episodes: int | None, horizon: int) -> BatchSpec:
    """Return the spec for an algorithm that cannot estimate the rest of a return."""
    return FinishedReturns(horizon) if episodes is None else WholeEpisodes(episodes)
