"""What an environment has measured or counted in training, which must stay with the agent."""

import copy
from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np

from rlgrad.envs.host.wrappers import WRAPPERS, Statistics, inner_envs, layers
from rlgrad.envs.simulators.base import task_of

_TASK = "task"
_CURRICULUM = "common_step_counter"  # by which Isaac Lab and mjlab schedule their curricula


class WrapperStatistics:
    """The numbers in each wrapper that transforms observations or rewards, or keeps a mean.

    Of the environments inside a `SyncVectorEnv`, the first one's are read, and loaded into all.
    A batched simulator's step counter counts too, since its curriculum follows that.
    """

    def __init__(self, env: Any) -> None:
        self.wrappers: dict[str, list[Any]] = {}  # by a name of their own
        for layer in _measuring(env):
            self._add([layer])
        for twins in zip(*map(_measuring, inner_envs(env)), strict=False):
            self._add(list(twins))
        if isinstance(env, gym.vector.VectorEnv) and hasattr(task_of(env), _CURRICULUM):
            self.wrappers[_TASK] = [task_of(env)]
        self._first = self.all()

    def _add(self, twins: list[Any]) -> None:
        name = type(twins[0]).__name__
        while name in self.wrappers:
            name += "_"
        self.wrappers[name] = twins

    def all(self) -> Statistics:
        """Return a copy of every number."""
        statistics = {}
        for name, (first, *_) in self.wrappers.items():
            if name == _TASK:
                statistics[f"{name}.{_CURRICULUM}"] = int(getattr(first, _CURRICULUM))
            else:
                statistics |= {f"{name}.{path}": copy.copy(x) for path, x in _numbers(first)}
        return statistics

    def measured(self) -> Statistics:
        """Return those that have changed since it was made. The others are settings."""
        now = self.all().items()
        return {k: value for k, value in now if not np.array_equal(value, self._first.get(k, ()))}

    def load(self, statistics: Statistics) -> None:
        """Set the numbers. A checkpoint may be a stranger's, so it can replace nothing else."""
        for key, value in statistics.items():
            name, *path, attribute = key.split(".")
            if name == _TASK and key != f"{_TASK}.{_CURRICULUM}":
                continue
            for wrapper in self.wrappers.get(name, ()):
                owner = vars(wrapper).get(path[0]) if path else wrapper
                old = _attributes(owner).get(attribute, "absent")
                if old is None or (_is_number(old) and np.size(old) in (1, np.size(value))):
                    setattr(owner, attribute, copy.copy(value))

    def freeze(self, statistics: Statistics) -> None:
        """Load them for good, so that an agent sees what it saw at the end of training."""
        self.load(statistics)
        for name in {key.partition(".")[0] for key in statistics}:
            for wrapper in self.wrappers.get(name, ()):
                if hasattr(wrapper, "update_running_mean"):
                    wrapper.update_running_mean = False


def keeps_a_mean(layer: Any) -> bool:
    """Return whether it is a wrapper that keeps a mean of what passes it."""
    if not isinstance(layer, WRAPPERS):
        return False
    return any(path.rpartition(".")[2] == "mean" for path, _ in _numbers(layer))


def _measuring(env: Any) -> list[Any]:
    transforms = (gym.ObservationWrapper, gym.RewardWrapper)
    return [x for x in reversed(list(layers(env))) if isinstance(x, transforms) or keeps_a_mean(x)]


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
