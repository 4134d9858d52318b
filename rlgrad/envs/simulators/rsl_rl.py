"""rsl_rl's `VecEnv`, as in mjlab and Genesis."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict

from rlgrad.envs.simulators.base import Simulator
from rlgrad.errors import EnvFaultError


class RslRl(Simulator):
    """A `VecEnv`, with groups of observations as in rsl_rl 3, or with one tensor as before."""

    has_groups = True

    def __init__(self, sim: Any, num_envs: int) -> None:
        super().__init__(sim, num_envs)
        self.set_spaces(_space_of(self._observe()), Box(-np.inf, np.inf, (sim.num_actions,)))

    @staticmethod
    def recognises(sim: Any) -> bool:
        """Return whether it has a `VecEnv`'s members."""
        is_gymnasiums = isinstance(sim, gym.Env | gym.vector.VectorEnv)
        return (
            not is_gymnasiums and hasattr(sim, "get_observations") and hasattr(sim, "num_actions")
        )

    def reset(self, **_: Any) -> Any:
        """Reset every environment. One with no `reset` counts as reset until its first step."""
        if hasattr(self.sim, "reset"):
            self.sim.reset()
        elif not self.can_reset:
            raise EnvFaultError("it needs a reset() to restart its episodes. Give it one")
        return self._observe(), {}

    def step(self, actions: Any) -> Any:
        """Step every environment. `extras["time_outs"]` marks the truncations."""
        self.can_reset = hasattr(self.sim, "reset")
        obs, *privileged, rewards, dones, extras = self.sim.step(actions)
        ended = dones.bool()
        truncated = ended & extras.get("time_outs", ~ended).bool()
        return _groups(obs, extras, *privileged), rewards, ended & ~truncated, truncated, extras

    def _observe(self) -> Any:
        obs = self.sim.get_observations()
        if isinstance(obs, tuple):  # rsl_rl 2
            return _groups(*obs)
        if hasattr(self.sim, "get_privileged_observations"):  # rsl_rl 1
            return _groups(obs, {}, self.sim.get_privileged_observations())
        return _groups(obs, {})


def _groups(obs: Any, extras: Any, privileged: Any = None) -> Any:
    """Return the groups by name. Before rsl_rl 3, the critic's came beside the policy's tensor."""
    if hasattr(obs, "items"):
        return obs
    critic = extras.get("observations", {}).get("critic", privileged)
    return {"policy": obs} if critic is None else {"policy": obs, "critic": critic}


def _space_of(obs: Any) -> Any:
    if hasattr(obs, "items"):  # also a group whose terms are not concatenated
        return Dict({name: _space_of(inner) for name, inner in obs.items()})
    return Box(-np.inf, np.inf, obs.shape[1:])
