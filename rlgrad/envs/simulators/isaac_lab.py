"""Isaac Lab's tasks: a plain `gymnasium.Env` whose values are batched."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box

from rlgrad.envs.simulators.base import Simulator, is_from
from rlgrad.envs.simulators.groups import group_names, policy_groups

_STAND_IN = 100  # its tasks give such action bounds, but mean actions near 1


class IsaacLab(Simulator):
    """An Isaac Lab task. Any other batched `gymnasium.Env` must say how it resets."""

    def __init__(self, sim: Any, num_envs: int) -> None:
        task = sim.unwrapped
        super().__init__(sim, task.num_envs)
        observations = task.single_observation_space
        actions = task.single_action_space
        if isinstance(actions, Box) and np.minimum(-actions.low, actions.high).min() >= _STAND_IN:
            actions = Box(-np.inf, np.inf, actions.shape)
        self.set_spaces(observations, actions)
        self.has_groups = (
            is_from("isaaclab", task)
            or "policy" in group_names(observations)
            or policy_groups(observations) is not None
        )
        if "autoreset_mode" in task.metadata or not self.has_groups:
            self.metadata = task.metadata
        self._is_finite_horizon = getattr(getattr(task, "cfg", None), "is_finite_horizon", False)

    @staticmethod
    def recognises(sim: Any) -> bool:
        """Return whether it is batched, unless a wrapper has made one plain environment of it."""
        if not isinstance(sim, gym.Env) or isinstance(sim, gym.vector.VectorEnv):
            return False
        single = getattr(sim.unwrapped, "single_action_space", None)
        return single is not None and getattr(sim, "action_space", None) != single

    def step(self, actions: Any) -> Any:
        """Step every environment. With `cfg.is_finite_horizon`, a time-out is a true end."""
        obs, rewards, terminated, truncated, extras = self.sim.step(actions)
        if self._is_finite_horizon:
            terminated = terminated | truncated
        return obs, rewards, terminated, truncated, extras
