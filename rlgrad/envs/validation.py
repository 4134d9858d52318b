"""Checking what an environment returns."""

import inspect
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete, MultiDiscrete

from rlgrad.envs.conversion import value_at
from rlgrad.envs.spaces import Env, Part, choice_counts, holds_bytes
from rlgrad.errors import EnvFaultError
from rlgrad.system.text import warn

_MAX_FLOAT32 = float(np.finfo(np.float32).max)  # beyond it, a network sees infinity
_MAX_DOT_SIZE = 4096  # BLAS would wake its threads for a longer one
_FLAGS = frozenset({bool, np.bool_})
_NUMBERS = (float, int, np.number, np.bool_)
_NEW_STEP = "return (observation, reward, terminated, truncated, info)"
_OLD_STEP = f"its step() returns 4 values, as in the old Gym API, but should {_NEW_STEP}"
_OLD_RESET = (
    "its reset() follows the old Gym API, but should be reset(self, *, seed=None, options=None) "
    "and return (observation, info)"
)


def check_reset_signature(env: Env) -> None:
    """Raise `EnvFaultError` if `reset` follows the old Gym API."""
    # Wrappers always pass `options` on, so a wrapped environment must take that too.
    passed = ("seed",) if env is env.unwrapped else ("seed", "options")
    try:
        inspect.signature(env.unwrapped.reset).bind(**dict.fromkeys(passed))
    except TypeError:
        raise EnvFaultError(_OLD_RESET) from None


def checked_reset(env: Any, seed: int | None, **more: Any) -> tuple[Any, Any]:
    """Call `env.reset`. Raises `EnvFaultError` for what Gymnasium's interface does not allow."""
    result = env.reset(seed=seed, **more)
    if not (isinstance(result, tuple) and len(result) == 2 and _is_info(result[1])):
        raise EnvFaultError(_OLD_RESET)
    return result[0], result[1] or {}


def checked_step(env: Any, action: Any) -> tuple[Any, float, bool, bool, Any]:
    """Call `env.step`, and return a plain number for the reward and plain flags for the ends."""
    try:
        result = env.step(action)
    except ValueError as error:
        if "(expected 5, got 4)" in str(error):  # a wrapper failed to unpack the result
            raise EnvFaultError(_OLD_STEP) from None
        raise
    if type(result) is not tuple or len(result) != 5 or type(result[4]) is not dict:
        result = five_values(result)
    obs, reward, terminated, truncated, info = result
    if type(terminated) not in _FLAGS or type(truncated) not in _FLAGS:
        terminated = one_number(terminated, "terminated")
        truncated = one_number(truncated, "truncated")
    reward = float(reward) if isinstance(reward, _NUMBERS) else one_number(reward, "reward")
    return obs, reward, bool(terminated), bool(truncated), info


def five_values(result: Any) -> tuple[Any, ...]:
    """Return a step's result in Gymnasium's form. Safety-Gymnasium's cost goes into `info`."""
    count = len(result) if isinstance(result, tuple | list) else 0
    if count not in (5, 6) or not _is_info(result[-1]):
        raise EnvFaultError(_OLD_STEP if count == 4 else f"its step() should {_NEW_STEP}")
    info = result[-1] or {}
    if count == 5:
        return *result[:4], info
    obs, reward, cost, terminated, truncated, _ = result
    return obs, reward, terminated, truncated, {**info, "cost": cost}


def is_finite(values: np.ndarray) -> bool:
    """Return whether float32 can hold every value."""
    if values.dtype.kind != "f":
        return True
    if values.size <= _MAX_DOT_SIZE and float(np.vdot(values, values)) <= _MAX_FLOAT32:
        return True
    return float(values.min()) >= -_MAX_FLOAT32 and float(values.max()) <= _MAX_FLOAT32


def check_finite(
    parts: Sequence[Part], obs: Sequence[np.ndarray], rewards: np.ndarray | None = None
) -> None:
    """Raise `EnvFaultError` for NaN in a batch, or for an infinity that its space forbids."""
    if rewards is not None and not is_finite(rewards):
        raise EnvFaultError("its reward is NaN or infinite")
    for part, values in zip(parts, obs, strict=True):
        if is_finite(values):
            continue
        low = getattr(part.space, "low", 0)
        high = getattr(part.space, "high", 0)
        is_inside = (low <= values) & (values <= high)
        if not (is_inside | (abs(values) <= _MAX_FLOAT32)).all():
            raise EnvFaultError(f"its {part.label} is NaN or infinite, which its space forbids")


def close_safely(env: Env) -> None:
    """Close an environment. Its work is done by then, so a failure is only a warning."""
    try:
        env.close()
    except (Exception, SystemExit) as error:
        warn(f"The environment's close() raised {error!r}. No result is lost.")


def one_number(value: Any, field: str) -> float:
    """Return the value as a float. Raises `EnvFaultError` if it is not one number."""
    if isinstance(value, _NUMBERS):
        return float(value)
    try:
        return float(np.asarray(value).astype(float, casting="same_kind").item())
    except (TypeError, ValueError):
        fault = f"its {field} is {value!r:.60}, but should be one number"
        if field == "reward" and isinstance(value, list | tuple | np.ndarray):
            fault += (
                f". To learn from their sum, add env.reward_weights=[{','.join('1' * len(value))}]"
            )
        raise EnvFaultError(fault) from None


def info_numbers(info: Any, keys: Iterable[str]) -> list[float]:
    """Return the number under each key, or NaN if this `info` lacks it."""
    values = {key: look_up(info, key) for key in keys}
    return [math.nan if v is None else one_number(v, f"info['{k}']") for k, v in values.items()]


def look_up(info: Any, key: str) -> Any:
    """Return a key's value or None. `a.b` is info["a.b"], or else info["a"]["b"]."""
    if not hasattr(info, "get"):
        return None
    outer, dot, inner = key.partition(".")
    return look_up(info.get(outer), inner) if dot and key not in info else info.get(key)


def _is_info(value: Any) -> bool:
    return value is None or hasattr(value, "keys")


def observed_value(obs: Any, part: Part) -> Any:
    """Return that part of an observation. Raises `EnvFaultError` if it is missing."""
    try:
        return value_at(part.path, obs)
    except (KeyError, IndexError, TypeError):
        raise EnvFaultError(f"its {part.label} is missing") from None


def observed_array(obs: Any, part: Part, is_action: bool = False) -> np.ndarray:
    """Return that part of one observation. Raises `EnvFaultError` if it is not in its space."""
    value = observed_value(obs, part)
    space = part.space
    try:
        array = np.asarray(value)
    except ValueError:  # rows of unequal length
        array = np.asarray(None)
    if array.dtype.kind not in "biuf":
        raise EnvFaultError(f"its {part.label} is {value!r:.60}, but its space is {space}")
    if is_action and array.size == part.size == 1:  # a rule may well return 0.5 for [0.5]
        array = array.reshape(part.shape)
    if is_action and np.isnan(array).any():
        raise EnvFaultError(f"its {part.label} is NaN")
    if array.shape != part.shape:
        raise EnvFaultError(
            f"its {part.label} has shape {array.shape}, but its space has shape {part.shape}"
        )
    if isinstance(space, Discrete | MultiDiscrete) or (is_action and not isinstance(space, Box)):
        index = array.ravel() - part.first.ravel()
        if not ((index >= 0) & (index < choice_counts(space)) & (index % 1 == 0)).all():
            raise EnvFaultError(f"its {part.label} is {array}, which is not in {space}")
    elif holds_bytes(space) and array.dtype != np.uint8 and not np.isin(array, range(256)).all():
        raise EnvFaultError(f"its {part.label} holds other values than 0 to 255, as uint8 must")
    return array
