"""The task's own rewards, from beneath the wrappers that change them for learning."""

from collections.abc import Collection
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import ClipReward, NormalizeReward, vector

from rlgrad.envs.host.wrappers import WRAPPERS, inner_envs, layers
from rlgrad.errors import InputError, suggest

_KNOWN = (NormalizeReward, ClipReward, vector.NormalizeReward, vector.ClipReward)
_REWARD_WRAPPERS = (gym.RewardWrapper, gym.vector.VectorRewardWrapper)


class RawRewards:
    """Undoes, for the score, each wrapper that is known or `declared` to serve learning.

    The agent learns from the changed rewards. Any other change of a reward is part of the task.
    """

    def __init__(self, env: Any, declared: Collection[str] = ()) -> None:
        self._taps = [(_Tap(x), _Tap(x.env)) for x in learning_wrappers(env, declared)]
        self._inner = [RawRewards(inner, declared) for inner in inner_envs(env)]
        if not any(inner.is_needed for inner in self._inner):
            self._inner = []
        self.is_needed: bool = bool(self._taps or self._inner)

    def __call__(self, reward: Any) -> Any:
        """Return the raw reward. Call it once after each step, with the outermost wrapper's."""
        for changed, raw in self._taps:
            reward = reward - changed.take() + raw.take()
        if self._inner:
            return np.array([raw(r) for raw, r in zip(self._inner, reward, strict=True)])
        return reward


class _Tap:
    """Adds up what one layer's `step` pays, since a wrapper further out may repeat an action."""

    __slots__ = ("_step", "_total")

    def __init__(self, layer: Any) -> None:
        self._step = layer.step
        self._total: Any = 0.0
        layer.step = self

    def __call__(self, action: Any) -> Any:
        result = self._step(action)
        reward = result[1]
        if not hasattr(reward, "is_cpu"):  # a tensor stays on its device
            reward = np.asarray(reward, float).squeeze()
        self._total = self._total + reward
        return result

    def take(self) -> Any:
        total = self._total
        self._total = 0.0
        return total


def learning_wrappers(env: Any, declared: Collection[str]) -> list[Any]:
    """Return the layers that are left out of the score.

    A `RewardWrapper` outside one of them is too, since it never sees the task's own reward.
    """
    found = []
    is_changed = any(learning_wrappers(inner, declared) for inner in inner_envs(env)[:1])
    for layer in reversed(list(layers(env))):
        if _is_named(layer, declared) or (is_changed and isinstance(layer, _REWARD_WRAPPERS)):
            found.append(layer)
            is_changed = True
    return found[::-1]


def check_declared(env: Any, declared: Collection[str]) -> None:
    """Refuse a name that no wrapper has, and a wrapper that would be left out undeclared."""
    envs = [*inner_envs(env)[:1], env]
    names = [type(x).__name__ for each in envs for x in layers(each) if isinstance(x, WRAPPERS)]
    for name in declared:
        if _class_name(name) not in names:
            raise InputError(
                f"env.learning_wrappers: the environment has no {name}. {suggest(name, names)}"
            )
    found = [layer for each in envs for layer in reversed(learning_wrappers(each, declared))]
    for layer in found:
        if not _is_named(layer, declared):
            name = type(layer).__name__
            raise InputError(
                f"{name} changes the reward after {type(found[0]).__name__}, which is left out of "
                f"the score. If it only serves learning too, add env.learning_wrappers="
                f"[{','.join([*declared, name])}]. If it is part of the task, put it further in."
            )


def _is_named(layer: Any, declared: Collection[str]) -> bool:
    is_declared = isinstance(layer, WRAPPERS) and type(layer).__name__ in map(_class_name, declared)
    return is_declared or isinstance(layer, _KNOWN)


def _class_name(name: str) -> str:
    return name.rpartition(".")[2]
