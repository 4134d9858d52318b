"""Action masks, wherever an environment gives them."""

from collections.abc import Callable, Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Dict, Tuple
from numpy.typing import NDArray

from rlgrad.envs.spaces import choice_counts
from rlgrad.errors import EnvFaultError

NAMES = ("action_mask", "action_masks")


def find_mask(obs: Any, info: Mapping[str, Any], method: Callable[[], Any] | None = None) -> Any:
    """From `info` as in Gymnasium, the observation as in PettingZoo, or a method as in SB3."""
    for place in (info, obs) if isinstance(obs, dict) else (info,):
        for name in NAMES:
            if (mask := place.get(name)) is not None:
                return mask
    return method() if method else None


def mask_method(env: gym.Env[Any, Any]) -> Callable[[], Any] | None:
    found = (env.get_wrapper_attr(name) for name in NAMES if env.has_wrapper_attr(name))
    return next(filter(callable, found), None)


class MaskInInfo(gym.Wrapper[Any, Any, Any, Any]):
    """For an agent that is handed an observation and its `info`, and cannot call a method."""

    def reset(self, **arguments: Any) -> Any:
        obs, info = self.env.reset(**arguments)
        return obs, self._with_mask(obs, info)

    def step(self, action: Any) -> Any:
        obs, reward, terminated, truncated, info = self.env.step(action)
        info = info if terminated or truncated else self._with_mask(obs, info)
        return obs, reward, terminated, truncated, info

    def _with_mask(self, obs: Any, info: Mapping[str, Any] | None) -> dict[str, Any]:
        return {**(info or {}), "action_mask": find_mask(obs, info or {}, mask_method(self.env))}


def flat_mask(mask: Any, counts: NDArray[np.int64], space: Any = None) -> NDArray[np.bool_]:
    """One flag for each value of each element, from such an array or from its pieces."""
    flags = _flattened(_by_part(mask, space))
    if flags.dtype.kind not in "biuf" or flags.size != counts.sum():
        raise EnvFaultError(
            f"its action_mask is {mask!r:.60}, but should be {counts.sum()} flags, one for "
            "each value of each part of the action (env.action_mask=false ignores it)"
        )
    if not (flags >= 0).all():
        raise EnvFaultError(f"its action_mask is {mask!r:.60}, but should hold 0 and 1")
    allowed: NDArray[np.bool_] = flags != 0
    if not np.logical_or.reduceat(allowed, counts.cumsum() - counts).all():
        raise EnvFaultError("its action_mask allows no action")
    return allowed


def _by_part(mask: Any, space: Any) -> Any:
    """For a mask in the form of a Dict or a Tuple action. A part that it leaves out is free."""
    if isinstance(space, Dict) and isinstance(mask, Mapping):
        if unknown := [key for key in mask if key not in space.spaces]:
            raise EnvFaultError(f"its action_mask has the key {unknown[0]!r}, which no action has")
        pairs = [(mask.get(key), inner) for key, inner in space.items()]
    elif isinstance(space, Tuple) and isinstance(mask, tuple | list) and len(mask) == len(space):
        pairs = list(zip(mask, space, strict=True))
    else:
        return mask
    return [
        np.ones(size) if piece is None else _by_part(piece, inner)
        for piece, inner in pairs
        if (size := choice_counts(inner).sum())
    ]


def _flattened(mask: Any) -> NDArray[Any]:
    if isinstance(mask, tuple | list) and mask and not np.isscalar(mask[0]):
        return np.concatenate([_flattened(piece) for piece in mask])
    return np.ravel(mask)
