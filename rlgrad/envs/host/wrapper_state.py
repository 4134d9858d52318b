"""What an environment's wrappers measure as they go, such as a running mean of observations."""

import copy
from collections.abc import Iterator, Mapping
from typing import Any

import gymnasium as gym
import numpy as np

Statistics = dict[str, Any]  # by names such as "NormalizeObservation.obs_rms.mean"
_WRAPPERS = (gym.Wrapper, gym.vector.VectorWrapper)


def layers(env: Any) -> Iterator[Any]:
    """The wrappers from the outside in, and then the environment itself."""
    yield env
    if isinstance(env, _WRAPPERS):
        yield from layers(env.env)


class WrapperStatistics:
    """The numbers in each wrapper that transforms observations or rewards, or keeps a mean."""

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        self._wrappers: dict[str, Any] = {}
        for layer in reversed(list(layers(env))):
            if isinstance(layer, _WRAPPERS) and _measures(layer):
                name = type(layer).__name__
                while name in self._wrappers:
                    name += "_"
                self._wrappers[name] = layer
        self._first = self.all()

    def all(self) -> Statistics:
        return {
            f"{name}.{path}": copy.copy(value)
            for name, wrapper in self._wrappers.items()
            for path, value in _numbers(wrapper)
        }

    def measured(self) -> Statistics:
        """Those that have changed since it was made. The others are its settings."""
        now = self.all().items()
        return {k: value for k, value in now if not np.array_equal(value, self._first.get(k, ()))}

    def load(self, statistics: Mapping[str, Any]) -> None:
        for key, value in statistics.items():
            name, *path, attribute = key.split(".")
            owner = self._wrappers.get(name)
            owner = vars(owner).get(path[0]) if owner and path else owner
            # A checkpoint may be a stranger's, so it can replace nothing but numbers.
            old = _attributes(owner).get(attribute, "absent")
            if old is None or (_is_number(old) and np.size(old) in (1, np.size(value))):
                setattr(owner, attribute, copy.copy(value))

    def freeze(self, statistics: Mapping[str, Any]) -> None:
        """For playing a trained agent, which should see what it saw at the end of training."""
        self.load(statistics)
        for name, wrapper in self._wrappers.items():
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
        elif not isinstance(value, gym.Env | gym.vector.VectorEnv | gym.Space):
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
