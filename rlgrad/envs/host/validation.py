"""Holding an environment to Gymnasium's interface."""

import inspect
import math
from collections.abc import Iterable
from typing import Any

import gymnasium as gym
import numpy as np

from rlgrad.envs.host.wrappers import RawRewards
from rlgrad.envs.spaces import observation_parts, observed_array
from rlgrad.errors import EnvFaultError
from rlgrad.system.text import warn

_NEW_STEP = "return (observation, reward, terminated, truncated, info)"
_OLD_STEP = f"its step() returns 4 values, as in the old Gym API, but should {_NEW_STEP}"
_OLD_RESET = (
    "its reset() follows the old Gym API, but should be reset(self, *, seed=None, options=None) "
    "and return (observation, info)"
)


class Checked(gym.Wrapper[Any, Any, Any, Any]):
    """Returns an array for each part of the observation, and plain numbers for the rest.

    Raises `EnvFaultError` for anything that Gymnasium's interface does not allow.
    """

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        super().__init__(env)
        self._parts = observation_parts(env.observation_space)
        self._raw_rewards = RawRewards(env)
        self.original_obs: Any = None  # the latest observation, as the environment gave it
        self.raw_reward = 0.0  # the latest reward, before any wrapper rescaled it
        # Wrappers always pass `options` on, so a wrapped environment must take that too.
        passed = ("seed",) if env is env.unwrapped else ("seed", "options")
        try:
            inspect.signature(env.unwrapped.reset).bind(**dict.fromkeys(passed))
        except TypeError:
            raise EnvFaultError(_OLD_RESET) from None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        result: Any = self.env.reset(seed=seed)
        if not (isinstance(result, tuple) and len(result) == 2 and _is_info(result[1])):
            raise EnvFaultError(_OLD_RESET)
        self._raw_rewards(0.0)  # a wrapper may step during a reset
        return self._arrays(result[0]), result[1] or {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        try:
            result: Any = self.env.step(action)
        except ValueError as error:
            if "(expected 5, got 4)" in str(error):  # a wrapper failed to unpack the result
                raise EnvFaultError(_OLD_STEP) from None
            raise
        count = len(result) if isinstance(result, tuple | list) else 0
        if count != 5 or not _is_info(result[4]):
            raise EnvFaultError(_OLD_STEP if count == 4 else f"its step() should {_NEW_STEP}")
        obs, reward, terminated, truncated, info = result
        arrays = self._arrays(obs)
        reward = one_number(reward, "reward")
        self.raw_reward = self._raw_rewards(reward)
        terminated = bool(one_number(terminated, "terminated"))
        truncated = bool(one_number(truncated, "truncated"))
        return arrays, reward, terminated, truncated, info or {}

    def _arrays(self, obs: Any) -> list[Any]:
        self.original_obs = obs
        return [observed_array(obs, part) for part in self._parts]


def close_safely(env: gym.Env[Any, Any]) -> None:
    """By then its work is done, so a failure must not cost the run."""
    try:
        env.close()
    except (Exception, SystemExit) as error:
        warn(f"The environment's close() raised {error!r}. No result is lost.")


def one_number(value: Any, field: str) -> float:
    if isinstance(value, float | int | np.number | np.bool_):
        return float(value)
    try:
        return float(np.asarray(value).astype(float, casting="same_kind").item())
    except (TypeError, ValueError):
        raise EnvFaultError(f"its {field} is {value!r:.60}, but should be one number") from None


def info_numbers(info: Any, keys: Iterable[str]) -> list[float]:
    """NaN for each key that this `info` lacks."""
    values = {key: look_up(info, key) for key in keys}
    return [math.nan if v is None else one_number(v, f"info['{k}']") for k, v in values.items()]


def look_up(info: Any, key: str) -> Any:
    """`a.b` is info["a.b"], or else info["a"]["b"]."""
    if not hasattr(info, "get"):
        return None
    outer, dot, inner = key.partition(".")
    return look_up(info.get(outer), inner) if dot and key not in info else info.get(key)


def _is_info(value: Any) -> bool:
    return value is None or hasattr(value, "keys")
