"""Saving an environment: by its own `state_dict`, or by replaying its episode."""

import copy
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, TimeLimit

from rlgrad.envs.factory import ResetOptions
from rlgrad.envs.host.validation import Checked
from rlgrad.envs.host.wrappers import WrapperStatistics, call_member, layers
from rlgrad.envs.spaces import as_plain, checksum
from rlgrad.errors import NotRestorableError

_MAX_CALLS_OF_A_METHOD = 200  # most calls set a value, and so make the earlier ones needless
_MAX_NUMBERS = 1000  # in an argument that is kept
BEFORE = -1  # the position of a call that came before the episode
# Bounds the memory and the restore time of an episode that never ends.
_MAX_ACTIONS_KEPT = 100_000
# What `gymnasium.make` and rlgrad put around an environment. Any other may have state of its own.
_KNOWN_WRAPPERS = (OrderEnforcing, PassiveEnvChecker, ResetOptions, TimeLimit)


class CallRecord:
    """Each call is [the steps of the episode before it, name, args, kwargs]."""

    def __init__(self) -> None:
        self.calls: list[list[Any]] = []

    def add(self, position: int, name: str, args: Any, kwargs: Any) -> None:
        if _can_be_stored([args, kwargs]):
            alike = [number for number, call in enumerate(self.calls) if call[1] == name]
            if len(alike) == _MAX_CALLS_OF_A_METHOD:
                del self.calls[alike[0]]
            self.calls.append(copy.deepcopy([position, name, args, kwargs]))

    def begin_episode(self) -> None:
        for record in self.calls:
            record[0] = BEFORE


def _can_be_stored(value: Any) -> bool:
    if type(value) is dict:
        return _can_be_stored([*value, *value.values()])
    if type(value) in (list, tuple):
        return len(value) <= _MAX_NUMBERS and all(map(_can_be_stored, value))
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind in "biuf" and value.size <= _MAX_NUMBERS
    return value is None or type(value) in (bool, int, float, str)


class ReplayState(gym.Wrapper[Any, Any, Any, Any]):
    """Keeps how the episode began and the actions and calls since, and restores by a replay.

    That is exact when an episode depends on its RNGs, its wrappers' statistics and the actions
    alone. A replay that ends in another observation, score or random state shows that it does not.
    """

    def __init__(self, env: gym.Env[Any, Any], before_step: Callable[[Any], Any]) -> None:
        super().__init__(env)
        self._before_step = before_step
        self._statistics = WrapperStatistics(env)
        self._start: dict[str, Any] = {}
        self._actions: list[Any] | None = []
        self._obs: Any = None
        self._score = 0.0
        self._calls = CallRecord()

    def note_call(self, name: str, args: Any, kwargs: Any) -> None:
        self._calls.add(len(self._actions or ()), name, args, kwargs)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        random = self.np_random.bit_generator.state if seed is None else None
        self._start = {"seed": seed, "random": random, "statistics": self._statistics.all()}
        self._actions, self._score = [], 0.0
        self._calls.begin_episode()
        self._obs, info = self.env.reset(seed=seed, options=options)
        return self._obs, info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        if self._actions is not None and len(self._actions) < _MAX_ACTIONS_KEPT:
            self._actions.append(as_plain(action))
        else:
            self._actions = None
        result = self.env.step(action)
        self._obs = result[0]
        self._score += float(result[1])
        return result

    def state_dict(self) -> dict[str, Any] | None:
        """None once the episode is too long to play again."""
        if self._actions is None:
            return None
        since = {"actions": copy.copy(self._actions), "calls": copy.deepcopy(self._calls.calls)}
        return {**self._start, **since, "outcome": self._outcome()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        def repeat_calls(position: int) -> None:
            for record in calls:
                if record[0] == position:
                    call_member(self.env, *copy.deepcopy(record[1:]))

        calls = state["calls"]
        repeat_calls(BEFORE)
        if state["random"] is not None:
            self.np_random.bit_generator.state = state["random"]
        self._statistics.load(state["statistics"])
        self.reset(seed=state["seed"])
        self._calls.calls = calls
        repeat_calls(0)
        for played, action in enumerate(state["actions"], start=1):
            result = self.step(self._before_step(action))
            repeat_calls(played)
            if any(result[2:4]):
                raise NotRestorableError
        if not state["outcome"].items() <= self._outcome().items():
            raise NotRestorableError

    def _outcome(self) -> dict[str, Any]:
        rng = self.np_random.bit_generator.state
        return {"obs": checksum(self._obs), "score": self._score, "rng": rng}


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
        if self._inner is not None or not isinstance(self.env, ReplayState):
            self.env.np_random.bit_generator.state = state["random"]


class SimulatorState:
    """Saves a batched simulator. It cannot be replayed, since its environments share one RNG."""

    def __init__(self, sim: Any) -> None:
        self._sim = sim
        is_cartpole = type(sim).__name__ == "CartPoleVectorEnv"
        self._can_save = hasattr(sim, "state_dict") or (is_cartpole and is_bundled(sim))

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
