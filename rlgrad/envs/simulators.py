"""Batched simulators with conventions of their own, each as a Gymnasium `VectorEnv`."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space

from rlgrad.config.types import State
from rlgrad.envs.host.wrappers import layers
from rlgrad.errors import EnvFaultError

_STAND_IN = 100  # Isaac Lab's tasks give such action bounds, but mean actions near 1
# rlgrad reads each library's arrays itself, and these wrappers fail on some `info`.
_CONVERTERS = ("DictInfoToList", "JaxToNumpy", "JaxToTorch", "NumpyToTorch")


def as_vector_env(sim: Any, num_envs: int) -> Any:
    """They are known by their members, since none need be installed. Any other stays as it is."""
    if type(sim).__name__ in _CONVERTERS and isinstance(sim, gym.vector.VectorWrapper):
        return as_vector_env(sim.env, num_envs)
    if isinstance(sim, gym.vector.VectorEnv):
        return sim
    if isinstance(sim, gym.Env) and hasattr(sim.unwrapped, "single_action_space"):
        # A wrapper may have made one plain environment of it.
        is_plain = getattr(sim, "action_space", None) == sim.unwrapped.single_action_space
        return sim if is_plain else IsaacLab(sim)
    if hasattr(sim, "get_observations") and hasattr(sim, "num_actions"):
        return RslRl(sim)
    inner, params = sim if isinstance(sim, tuple) and len(sim) == 2 else (sim, None)
    return Gymnax(inner, params, num_envs) if hasattr(inner, "default_params") else sim


def is_maniskill(sim: Any) -> bool:
    """Its wrapper resets in the same step, and ends on success although staying would pay."""
    return any(k.__name__ == "ManiSkillVectorEnv" for x in layers(sim) for k in type(x).__mro__)


def policy_keys(sim: Any) -> list[str] | None:
    """In Isaac Lab and rsl_rl, the other groups of observations are the critic's privilege."""
    is_theirs = isinstance(sim.unwrapped, IsaacLab | RslRl)
    return ["policy"] if is_theirs and _has_groups(sim.single_observation_space) else None


def _has_groups(space: Any) -> bool:
    return isinstance(space, Dict) and "policy" in space.spaces


class _Simulator(gym.vector.VectorEnv[Any, Any, Any]):
    def __init__(self, sim: Any, num_envs: int, observations: Any, actions: Any) -> None:
        self.sim = sim
        self.num_envs = num_envs
        self.metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}
        self.single_observation_space = observations
        self.single_action_space = actions
        self.observation_space = batch_space(observations, num_envs)
        self.action_space = batch_space(actions, num_envs)

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("sim"), name)

    def close_extras(self, **_: Any) -> None:
        getattr(self.sim, "close", tuple)()


class IsaacLab(_Simulator):
    """A plain `Env` whose values are batched."""

    def __init__(self, sim: Any) -> None:
        inner = sim.unwrapped
        actions = inner.single_action_space
        if isinstance(actions, Box) and np.minimum(-actions.low, actions.high).min() >= _STAND_IN:
            actions = Box(-np.inf, np.inf, actions.shape)
        super().__init__(sim, inner.num_envs, inner.single_observation_space, actions)
        if "autoreset_mode" in inner.metadata or not _has_groups(inner.single_observation_space):
            self.metadata = inner.metadata  # it says so itself, or is no task of Isaac Lab's

    def reset(self, **arguments: Any) -> Any:
        return self.sim.reset(**arguments)

    def step(self, actions: Any) -> Any:
        return self.sim.step(actions)


class RslRl(_Simulator):
    """rsl_rl's `VecEnv`."""

    def __init__(self, sim: Any) -> None:
        groups = sim.get_observations().items()
        observations = Dict({name: Box(-np.inf, np.inf, x.shape[1:]) for name, x in groups})
        super().__init__(sim, sim.num_envs, observations, Box(-np.inf, np.inf, (sim.num_actions,)))
        self._is_fresh = True

    def reset(self, **_: Any) -> Any:
        if hasattr(self.sim, "reset"):
            self.sim.reset()
        elif not self._is_fresh:
            raise EnvFaultError("it needs a reset() to restart its episodes. Give it one")
        return self.sim.get_observations(), {}

    def step(self, actions: Any) -> Any:
        self._is_fresh = False
        obs, rewards, dones, extras = self.sim.step(actions)
        ended = dones.bool()
        truncated = ended & extras.get("time_outs", ~ended).bool()
        return obs, rewards, ended & ~truncated, truncated, extras


class Gymnax(_Simulator):
    """Its pure functions, compiled for a batch."""

    _key: Any

    def __init__(self, sim: Any, params: Any, num_envs: int) -> None:
        import jax
        from gymnax.environments.spaces import gymnax_space_to_gym_space as converted

        params = sim.default_params if params is None else params
        observations = converted(sim.observation_space(params))
        super().__init__(sim, num_envs, observations, converted(sim.action_space(params)))

        def batched(function: Any) -> Any:
            def call(key: Any, *arguments: Any) -> Any:
                keys = jax.random.split(key, num_envs + 1)
                return keys[0], *jax.vmap(lambda *each: function(*each, params))(
                    keys[1:], *arguments
                )

            return jax.jit(call)

        self._jax = jax
        self._reset = batched(sim.reset)
        self._step = batched(sim.step)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        key = self._key if seed is None else self._jax.random.PRNGKey(seed)
        self._key, obs, self._state = self._reset(key)
        return obs, {}

    def step(self, actions: Any) -> Any:
        self._key, obs, self._state, *outcome = self._step(self._key, self._state, actions)
        return obs, *outcome

    def state_dict(self) -> State:
        return {"arrays": list(map(np.array, self._jax.tree.leaves((self._key, self._state))))}

    def load_state_dict(self, state: State) -> None:
        structure = self._jax.tree.structure((self._key, self._state))
        self._key, self._state = structure.unflatten(state["arrays"])
