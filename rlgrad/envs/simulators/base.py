"""What the adapter of a simulator declares."""

from typing import Any

import gymnasium as gym
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space


class Simulator(gym.vector.VectorEnv[Any, Any, Any]):
    """A simulator as a `VectorEnv`, by default one that resets in the step that ends an episode.

    A subclass calls `set_spaces`, and overrides the methods and facts in which its library
    differs. Any member that it lacks is the simulator's own.
    """

    can_reset = True  # false if only its own steps can end its episodes
    has_groups = False  # its observations come in groups, of which some are only for the critic
    # The key of `info` that tells success from failure, if success ends a task that would pay on.
    success_key: str | None = None

    def __init__(self, sim: Any, num_envs: int) -> None:
        """Adapt `sim`. `num_envs` counts only if it has no number of its own."""
        self.sim = sim
        self.num_envs = getattr(sim, "num_envs", num_envs)
        self.metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}

    @staticmethod
    def recognises(sim: Any) -> bool:
        """Return whether this adapter is for `sim`, without importing its library."""
        raise NotImplementedError

    def set_spaces(self, observations: Any, actions: Any) -> None:
        """Declare the spaces of one environment."""
        self.single_observation_space = observations
        self.single_action_space = actions
        self.observation_space = batch_space(observations, self.num_envs)
        self.action_space = batch_space(actions, self.num_envs)

    def reset(self, **arguments: Any) -> Any:
        """Reset every environment."""
        return self.sim.reset(**arguments)

    def step(self, actions: Any) -> Any:
        """Step every environment."""
        return self.sim.step(actions)

    def close_extras(self, **_: Any) -> None:
        """Close the simulator, if it can be closed."""
        if hasattr(self.sim, "close"):
            self.sim.close()

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("sim"), name)


def task_of(sim: Any) -> Any:
    """Return the innermost object of a batched simulator, which holds its clocks and counters."""
    inner = sim.unwrapped
    if isinstance(inner, Simulator):
        return getattr(inner.sim, "unwrapped", inner.sim)
    return inner


def is_from(package: str, thing: Any) -> bool:
    """Return whether the class of `thing`, or one of its bases, belongs to that package."""
    return any(kind.__module__.partition(".")[0] == package for kind in type(thing).__mro__)
