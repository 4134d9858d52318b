"""gymnax's tasks, which are pure JAX functions."""

from typing import Any

import numpy as np

from rlgrad.config.types import State
from rlgrad.envs.simulators.base import Simulator
from rlgrad.errors import EnvFaultError


class Gymnax(Simulator):
    """A task, or a pair of a task and its parameters, compiled for a batch."""

    _key: Any

    def __init__(self, sim: Any, num_envs: int) -> None:
        import jax
        from gymnax.environments.spaces import gymnax_space_to_gym_space as converted

        task, params = sim if isinstance(sim, tuple) else (sim, None)
        if params is None:
            params = task.default_params
        super().__init__(task, num_envs)
        observations = converted(task.observation_space(params))
        self.set_spaces(observations, converted(task.action_space(params)))

        def batched(function: Any) -> Any:
            for_each = jax.vmap(lambda *arguments: function(*arguments, params))

            def call(key: Any, *arguments: Any) -> Any:
                keys = jax.random.split(key, num_envs + 1)
                return keys[0], *for_each(keys[1:], *arguments)

            return jax.jit(call)

        self._jax = jax
        self._reset = batched(task.reset)
        self._step = batched(task.step)

    @staticmethod
    def recognises(sim: Any) -> bool:
        """Return whether it is a task, or the pair that `gymnax.make` returns."""
        is_pair = isinstance(sim, tuple) and len(sim) == 2
        return hasattr(sim[0] if is_pair else sim, "default_params")

    def reset(self, *, seed: int | None = None, **_: Any) -> Any:
        """Reset every environment."""
        key = self._key if seed is None else self._jax.random.PRNGKey(seed)
        self._key, obs, self._state = self._reset(key)
        return obs, {}

    def step(self, actions: Any) -> Any:
        """Step every environment."""
        self._key, obs, self._state, *outcome = self._step(self._key, self._state, actions)
        if len(outcome) != 4:
            raise EnvFaultError(
                "its step() has one flag for both kinds of end. Install gymnax 1.1 or later"
            )
        return obs, *outcome

    def state_dict(self) -> State:
        """Return its key and the state of every environment."""
        return {"arrays": list(map(np.array, self._jax.tree.leaves((self._key, self._state))))}

    def load_state_dict(self, state: State) -> None:
        """Restore what `state_dict` returned."""
        structure = self._jax.tree.structure((self._key, self._state))
        self._key, self._state = structure.unflatten(state["arrays"])
