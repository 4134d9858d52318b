"""Turning the environment's rewards into those that are learned from."""

import math

import torch
from torch import Tensor

from rlgrad.config.schema import EnvConfig
from rlgrad.config.types import State
from rlgrad.envs.base import Step
from rlgrad.functional.baselines import without_constant
from rlgrad.functional.returns import running_returns
from rlgrad.rollout.moments import joint_moments
from rlgrad.system.ranks import Ranks

# Between these multiples of the reward's standard deviation, a constant is left in. A step cost
# may be larger, since it also drives an agent to states whose cost its critic has not learned yet.
_HARMLESS_CONSTANTS = (-100, 3)
_MAX_RATIO = 3


def return_size(count: float, size: float, rms: float, largest: float) -> tuple[float, float]:
    """Update the running RMS of returns with one more rollout's, and return the count and it.

    The new rollout's RMS is floored at a third of its `largest` reward, and the result is kept
    within a factor of 3 of that. So no scaled reward exceeds 9, and a penalty that has stopped
    occurring is forgotten. A rollout with no reward changes nothing.
    """
    if not largest:
        return count, size
    latest = max(rms, largest / _MAX_RATIO)
    size = math.sqrt((count * size**2 + latest**2) / (count + 1))
    return count + 1, min(max(size, latest / _MAX_RATIO), latest * _MAX_RATIO)


class RewardScaling:
    """Clipping and scaling, and for normalised rewards a baseline for a large constant in them.

    Apart from `env.clip_rewards`, none of this changes which policy is best.
    """

    def __init__(self, env: EnvConfig, gamma: float, scale: Tensor | None, ranks: Ranks) -> None:
        self._env = env
        self._gamma = gamma
        self._scale = scale
        self.ranks = ranks
        self.return_size = 1.0  # by which the latest rewards are still to be divided
        # None stands for a constant that is yet to be measured.
        self._constant = None if env.normalize_rewards and not env.clip_rewards else 0.0
        self._max_age = 0.0
        # For each column, as far as its current return has come:
        self._ages = torch.zeros(())
        self._returns = torch.zeros(())

    def with_ends(self, step: Step) -> Step:
        """Return the steps with what the config says of the time after an episode's end."""
        if self._env.bootstrap_terminations is True:
            # No critic has seen that time, so the last reward is taken to go on for ever.
            for_ever = step.reward / max(1 - self._gamma, 1e-3)
            step = step._replace(reward=for_ever.where(step.succeeded, step.reward))
        if not self._env.bootstrap_truncations:
            step = step._replace(return_ends=step.return_ends | step.truncated)
        return step

    def apply(self, steps: Step, device: torch.device) -> Tensor:
        """Return the rewards of these steps, [T, N], and update `return_size`."""
        ends = steps.return_ends | steps.truncated
        rewards = steps.reward if self._constant == 0 else self._without_constant(steps, ends)
        rewards = rewards.float().to(device)
        if self._env.clip_rewards:
            rewards = rewards.clamp(-1, 1)
        rewards = rewards * self._env.reward_scale
        if self._scale is None:
            return rewards
        ends = ends.to(device)
        returns = running_returns(rewards, ends, self._gamma, self._returns.to(device))
        self._returns = returns[-1].masked_fill(ends[-1], 0)
        samples = returns.flatten().to(self._scale)
        _, mean, variance = joint_moments(samples, steps.valid.to(device), self.ranks)
        largest = max(self.ranks.all_gather(rewards.abs().max().item()))
        count, size = self._scale.tolist()
        count, size = return_size(count, size, (mean**2 + variance).sqrt().item(), largest)
        self._scale.copy_(torch.tensor([count, size], dtype=self._scale.dtype))
        self.return_size = size or 1.0
        return rewards

    def _without_constant(self, steps: Step, ends: Tensor) -> Tensor:
        valid = steps.valid.to(steps.reward.dtype)
        ages = running_returns(valid, ends, 1.0, self._ages.to(valid))
        self._ages = ages[-1].masked_fill(ends[-1], 0)
        self._max_age = max(self._max_age, ages.max().item())
        steps_left = self._max_age - ages
        if self._constant is None:
            self._constant = self._measure_constant(steps, ends & (steps_left > 0))
        return valid * without_constant(steps.reward, ends, steps_left, self._constant, self._gamma)

    def _measure_constant(self, steps: Step, ends_early: Tensor) -> float:
        """Where episodes differ in length the constant is the signal, and a critic learns it."""
        valid = steps.valid.flatten()
        _, mean, variance = joint_moments(steps.reward, valid, self.ranks)
        early_share = joint_moments(ends_early.float(), valid, self.ranks).mean
        low, high = _HARMLESS_CONSTANTS
        if variance == 0 or early_share > 0 or low <= mean / variance.sqrt() <= high:
            return 0.0
        return float(mean)

    def state_dict(self) -> State:
        """Return what a checkpoint needs."""
        by_column = {"ages": self._ages, "returns": self._returns}
        return {"constant": self._constant, "max_age": self._max_age, **by_column}

    def load_state_dict(self, state: State, is_restarted: Tensor) -> None:
        """Restore that, but for the columns whose episode has restarted."""
        self._constant = state["constant"]
        self._max_age = state["max_age"]
        self._ages = torch.as_tensor(state["ages"]).where(~is_restarted, 0)
        self._returns = torch.as_tensor(state["returns"]).where(~is_restarted, 0)
