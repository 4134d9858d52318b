"""Looking through an environment's wrappers: at their members, statistics and raw rewards."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import (
    ClipReward,
    NormalizeReward,
    OrderEnforcing,
    PassiveEnvChecker,
    TimeLimit,
    vector,
)

from rlgrad.envs.spaces import Env
from rlgrad.errors import InputError, suggest

Statistics = dict[str, Any]  # by names such as "NormalizeObservation.obs_rms.mean"
_PROBES = (-1.0, 0.0, 1.0)
_WRAPPERS = (gym.Wrapper, gym.vector.VectorWrapper)


class ResetOptions(gym.Wrapper[Any, Any, Any, Any]):
    """For each reset that brings no options of its own."""

    def __init__(self, env: Env, options: dict[str, Any]) -> None:
        super().__init__(env)
        self._options = options

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        options = copy.deepcopy(self._options) if options is None else options
        return self.env.reset(seed=seed, options=options)


# What `gymnasium.make` and rlgrad put around an environment. Any other may have state of its own.
KNOWN_WRAPPERS = (OrderEnforcing, PassiveEnvChecker, ResetOptions, TimeLimit)


def layers(env: Any) -> Iterator[Any]:
    """The wrappers from the outside in, and then the environment itself."""
    yield env
    if isinstance(env, _WRAPPERS):
        yield from layers(env.env)


def is_bundled(env: Any) -> bool:
    """Whether it is all Gymnasium's or rlgrad's code, which draws from `np_random` alone."""
    *outer, inner = map(type, layers(env))
    is_plain = all(wrapper in KNOWN_WRAPPERS for wrapper in outer)
    return is_plain and inner.__module__.startswith(
        ("gymnasium.envs.", "ale_py.", "rlgrad.envs.atari")
    )


def call_member(env: Any, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """A method's result or a copy of an attribute, from the outermost layer that has it."""
    owner = next((x for x in (*layers(env), env.unwrapped) if hasattr(x, name)), None)
    if owner is None:
        known = [key for key in dir(env.unwrapped) if not key.startswith("_")]
        raise AttributeError(f"The environment has no '{name}'. {suggest(name, known)}")
    member = getattr(owner, name)
    return member(*args, **kwargs) if callable(member) or args or kwargs else copy.deepcopy(member)


class RawRewards:
    """Undoes, for the score, each wrapper that only rescales rewards.

    The agent learns from the rescaled ones. Any other change of a reward is part of the task.
    """

    def __init__(self, env: Any) -> None:
        self._taps = [(_Tap(x), _Tap(x.env)) for x in layers(env) if _only_rescales(x)]
        self._gathered = [RawRewards(inner) for inner in getattr(env.unwrapped, "envs", ())]
        if not any(inner.is_needed for inner in self._gathered):
            self._gathered = []
        self.is_needed: bool = bool(self._taps or self._gathered)
        if isinstance(env.unwrapped, gym.vector.AsyncVectorEnv):
            _refuse_hidden_rescaling(env.unwrapped.env_fns[0]())

    def __call__(self, reward: Any) -> Any:
        """Call once after each step, with the reward that the outermost wrapper returned."""
        for rescaled, raw in self._taps:
            reward = reward - rescaled.take() + raw.take()
        if self._gathered:
            return np.array([raw(r) for raw, r in zip(self._gathered, reward, strict=True)])
        return reward


class _Tap:
    """Adds up what one layer's `step` pays, since a wrapper further out may repeat an action."""

    def __init__(self, layer: Any) -> None:
        self._step = layer.step
        self._total: Any = 0.0
        layer.step = self

    def __call__(self, action: Any) -> Any:
        result = self._step(action)
        self._total = self._total + np.asarray(result[1], float).squeeze()
        return result

    def take(self) -> Any:
        total = self._total
        self._total = 0.0
        return total


def _only_rescales(layer: Any) -> bool:
    """Whether it keeps each reward's sign, and looks at nothing but the reward."""
    if isinstance(layer, NormalizeReward | ClipReward | vector.NormalizeReward | vector.ClipReward):
        return True
    step = getattr(type(layer), "step", None)
    is_vector = step is gym.vector.VectorRewardWrapper.step
    if not (is_vector or step is gym.RewardWrapper.step):
        return False
    try:
        twin = copy.deepcopy(layer, {id(layer.env): None})  # so it fails if it reads the task
        if is_vector:
            signs = [np.sign(twin.rewards(np.full(layer.num_envs, x))[0]) for x in _PROBES]
        else:
            signs = [np.sign(twin.reward(x)) for x in _PROBES]
    except Exception:
        return False
    return signs == list(_PROBES)


def _refuse_hidden_rescaling(env: Any) -> None:
    found = [type(layer).__name__ for layer in layers(env) if _only_rescales(layer)]
    env.close()
    if found:
        raise InputError(
            f"{found[0]} inside an AsyncVectorEnv hides the task's own rewards from the score. "
            "Use a SyncVectorEnv, or use env.normalize_rewards or env.clip_rewards in its place."
        )


class WrapperStatistics:
    """The numbers in each wrapper that transforms observations or rewards, or keeps a mean."""

    def __init__(self, env: Env) -> None:
        self.wrappers: dict[str, Any] = {}
        for layer in reversed(list(layers(env))):
            if isinstance(layer, _WRAPPERS) and _measures(layer):
                name = type(layer).__name__
                while name in self.wrappers:
                    name += "_"
                self.wrappers[name] = layer
        self._first = self.all()

    def all(self) -> Statistics:
        return {
            f"{name}.{path}": copy.copy(value)
            for name, wrapper in self.wrappers.items()
            for path, value in _numbers(wrapper)
        }

    def measured(self) -> Statistics:
        """Those that have changed since it was made. The others are its settings."""
        now = self.all().items()
        return {k: value for k, value in now if not np.array_equal(value, self._first.get(k, ()))}

    def load(self, statistics: Statistics) -> None:
        for key, value in statistics.items():
            name, *path, attribute = key.split(".")
            owner = self.wrappers.get(name)
            owner = vars(owner).get(path[0]) if owner and path else owner
            # A checkpoint may be a stranger's, so it can replace nothing but numbers.
            old = _attributes(owner).get(attribute, "absent")
            if old is None or (_is_number(old) and np.size(old) in (1, np.size(value))):
                setattr(owner, attribute, copy.copy(value))

    def freeze(self, statistics: Statistics) -> None:
        """For playing a trained agent, which should see what it saw at the end of training."""
        self.load(statistics)
        for name, wrapper in self.wrappers.items():
            is_loaded = any(key.startswith(f"{name}.") for key in statistics)
            if is_loaded and hasattr(wrapper, "update_running_mean"):
                wrapper.update_running_mean = False


def _measures(wrapper: Any) -> bool:
    transforms = isinstance(wrapper, gym.ObservationWrapper | gym.RewardWrapper)
    return transforms or any(path.split(".")[-1] == "mean" for path, _ in _numbers(wrapper))


def _numbers(wrapper: Any) -> Iterator[tuple[str, Any]]:
    for name, value in _attributes(wrapper).items():
        if _is_number(value):
            yield name, value
        elif not isinstance(value, gym.Env | gym.vector.VectorEnv | gym.Space | _Tap):
            inner = getattr(value, "__dict__", {}).items()
            yield from ((f"{name}.{key}", number) for key, number in inner if _is_number(number))


def _attributes(owner: Any) -> dict[str, Any]:
    """With those whose first value stands in the class."""
    both = {**vars(type(owner)), **getattr(owner, "__dict__", {})}
    return {name: value for name, value in both.items() if not name.startswith("__")}


def _is_number(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.dtype.kind in "if"  # bytes are frames
    return isinstance(value, int | float | np.number) and not isinstance(value, bool)
