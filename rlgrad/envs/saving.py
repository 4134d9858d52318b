"""Choosing how an environment is saved: by its own `state_dict`, or by a replay."""

import copy
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, TimeLimit

from rlgrad.envs.checked import Checked
from rlgrad.envs.factory import ResetOptions
from rlgrad.envs.replay import ReplayState
from rlgrad.envs.statistics import layers
from rlgrad.errors import NotRestorableError

# What `gymnasium.make` and rlgrad put around an environment. Any other may have state of its own.
_KNOWN_WRAPPERS = (OrderEnforcing, PassiveEnvChecker, ResetOptions, TimeLimit)


def is_bundled(env: Any) -> bool:
    """Whether it is all Gymnasium's or rlgrad's code, which draws from `np_random` alone."""
    *wrappers, inner = map(type, layers(env))
    is_plain = all(wrapper in _KNOWN_WRAPPERS for wrapper in wrappers)
    return is_plain and inner.__module__.startswith(
        ("gymnasium.envs.", "ale_py.", "rlgrad.envs.atari")
    )


class Saver:
    """`env` is the one to step."""

    def __init__(self, checked: Checked, before_step: Callable[[Any], Any]) -> None:
        self._layers: list[Any] = list(layers(checked.env))
        is_replayed = not hasattr(checked.env, "state_dict")
        self.env: gym.Env[Any, Any] = ReplayState(checked, before_step) if is_replayed else checked
        self._outer: Any = self.env if is_replayed else checked.env
        inner = next(layer for layer in self._layers if type(layer) not in _KNOWN_WRAPPERS)
        self._inner = inner if is_replayed and hasattr(inner, "state_dict") else None

    def state_dict(self) -> dict[str, Any]:
        random = self.env.np_random.bit_generator.state
        if self._inner is None:
            return {"env": self._outer.state_dict(), "random": random}
        return {"env": None, "inner_env": self._inner.state_dict(), "random": random}

    def load_state_dict(self, state: dict[str, Any], episode_steps: int) -> None:
        """Raises `NotRestorableError` if the episode has to restart."""
        if self._inner is not None and "inner_env" in state:
            self._inner.load_state_dict(state["inner_env"])
            for layer in self._layers:
                if hasattr(layer, "_elapsed_steps"):
                    layer._elapsed_steps = episode_steps
        elif state["env"] is None:
            raise NotRestorableError
        else:
            self._outer.load_state_dict(state["env"])
        if "random" in state:  # earlier runs have none
            self.env.np_random.bit_generator.state = state["random"]


class SimulatorState:
    """Of a batched simulator, which has no replay: its copies share one random stream."""

    def __init__(self, sim: Any) -> None:
        self._sim, self._is_cartpole = sim, type(sim).__name__ == "CartPoleVectorEnv"
        self._can_save = hasattr(sim, "state_dict") or (self._is_cartpole and is_bundled(sim))

    def saved(self) -> dict[str, Any] | None:
        if not self._can_save:
            return None
        sim = self._sim
        own = sim.state_dict() if hasattr(sim, "state_dict") else _cartpole_state(sim)
        return {"own": copy.deepcopy(own), "random": sim.np_random.bit_generator.state}

    def restore(self, saved: dict[str, Any] | None) -> bool:
        if saved is None or not self._can_save:
            return False
        getattr(self._sim, "load_state_dict", vars(self._sim).update)(saved["own"])
        self._sim.np_random.bit_generator.state = saved["random"]
        return True


def _cartpole_state(sim: Any) -> dict[str, Any]:
    """Gymnasium's only simulator in numpy has no `state_dict`, and all its state in arrays."""
    return {name: value for name, value in vars(sim).items() if isinstance(value, np.ndarray)}
