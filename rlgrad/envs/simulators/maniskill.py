"""ManiSkill's tasks, with or without its `ManiSkillVectorEnv`."""

from importlib import import_module
from typing import Any

import gymnasium as gym

from rlgrad.envs.host.wrappers import layers
from rlgrad.envs.simulators.base import Simulator, is_from
from rlgrad.errors import InputError


class ManiSkill(Simulator):
    """A ManiSkill task, which ends on success although staying would pay."""

    success_key = "success"

    def __init__(self, sim: Any, num_envs: int) -> None:
        if not isinstance(sim, gym.vector.VectorEnv):  # only that wrapper resets single episodes
            sim = import_module("mani_skill.vector.wrappers.gymnasium").ManiSkillVectorEnv(sim)
        if not getattr(sim, "auto_reset", True):
            raise InputError("ManiSkillVectorEnv must reset its episodes. Leave out auto_reset.")
        super().__init__(sim, num_envs)
        self.set_spaces(sim.single_observation_space, sim.single_action_space)

    @staticmethod
    def recognises(sim: Any) -> bool:
        """Return whether it is that wrapper, or a task that no wrapper has made a plain one."""
        if any(kind.__name__ == "ManiSkillVectorEnv" for kind in type(sim).__mro__):
            return True
        if not (isinstance(sim, gym.Env) and is_from("mani_skill", sim.unwrapped)):
            return False
        return not any(type(layer).__name__ == "CPUGymWrapper" for layer in layers(sim))
