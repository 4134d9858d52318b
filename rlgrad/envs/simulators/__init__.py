"""Batched simulators with conventions of their own, each as a Gymnasium `VectorEnv`.

To add one, subclass `Simulator` in a file of its own, and list it in `ADAPTERS`.
"""

from typing import Any

import gymnasium as gym

from rlgrad.envs.simulators.base import Simulator
from rlgrad.envs.simulators.envpool import EnvPool
from rlgrad.envs.simulators.gymnax import Gymnax
from rlgrad.envs.simulators.isaac_lab import IsaacLab
from rlgrad.envs.simulators.maniskill import ManiSkill
from rlgrad.envs.simulators.playground import Playground
from rlgrad.envs.simulators.rsl_rl import RslRl

# The first that recognises a simulator adapts it.
ADAPTERS: tuple[type[Simulator], ...] = (ManiSkill, EnvPool, IsaacLab, Playground, RslRl, Gymnax)
# rlgrad reads each library's arrays itself, and these wrappers fail on some `info`.
_CONVERTERS = ("DictInfoToList", "JaxToNumpy", "JaxToTorch", "NumpyToTorch")


def as_vector_env(sim: Any, num_envs: int) -> Any:
    """Return a simulator inside its adapter. Any other environment stays as it is."""
    if isinstance(sim, gym.vector.VectorWrapper):
        sim.env = as_vector_env(sim.env, num_envs)
        return sim.env if type(sim).__name__ in _CONVERTERS else sim
    if isinstance(sim, Simulator):
        return sim
    for adapter in ADAPTERS:
        if adapter.recognises(sim):
            return adapter(sim, num_envs)
    return sim
