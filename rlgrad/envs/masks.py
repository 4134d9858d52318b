"""Action masks, wherever an environment gives them."""

from collections.abc import Callable, Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Dict, Tuple

from rlgrad.envs.host.wrappers import layers
from rlgrad.envs.spaces import choice_counts
from rlgrad.errors import EnvFaultError

NAMES = ("action_mask", "action_masks")


def find_mask(obs: Any, info: Mapping[str, Any], method: Callable[[], Any] | None = None) -> Any:
    """Return the mask in `info` (Gymnasium), the observation (PettingZoo) or a method (SB3)."""
    for source in (info, obs) if isinstance(obs, dict) else (info,):
        for name in NAMES:
            if (mask := source.get(name)) is not None:
                return mask
    return method() if method else None


def mask_method(env: Any) -> Callable[[], Any] | None:
    """Return the environment's mask method, or for a vector of them one that asks each."""
    members = (getattr(layer, name, None) for layer in layers(env) for name in NAMES)
    if method := next(filter(callable, members), None):
        return method
    if hasattr(env.unwrapped, "env_fns"):  # Gymnasium's SyncVectorEnv or AsyncVectorEnv
        for name in NAMES:
            if all(env.unwrapped.call("has_wrapper_attr", name)):
                return lambda: np.fromiter(env.unwrapped.call(name), object)
    return None


class MaskInInfo(gym.Wrapper[Any, Any, Any, Any]):
    """Puts a method's mask into `info`, for an agent that is handed only that."""

    def reset(self, **arguments: Any) -> Any:
        """Reset the environment."""
        obs, info = self.env.reset(**arguments)
        return obs, self._with_mask(obs, info)

    def step(self, action: Any) -> Any:
        """Step the environment. A last observation gets no mask."""
        obs, reward, terminated, truncated, info = self.env.step(action)
        info = info if terminated or truncated else self._with_mask(obs, info)
        return obs, reward, terminated, truncated, info

    def _with_mask(self, obs: Any, info: Mapping[str, Any] | None) -> dict[str, Any]:
        return {**(info or {}), "action_mask": find_mask(obs, info or {}, mask_method(self.env))}


def flat_mask(
    mask: Any, space: Any, batch: tuple[int, ...] = (), ignored: Any = False
) -> np.ndarray:
    """Return one flag for each value of each discrete element, [*batch, choices].

    `mask` is such an array, its pieces in the form of the action, or None, which allows all.
    So does each row of a batch that is `ignored`.
    """
    counts = choice_counts(space)
    flags = _joined(mask, space, batch)
    if flags.dtype.kind not in "biuf" or flags.size != counts.sum() * np.prod(batch):
        raise EnvFaultError(
            f"its action_mask is {mask!r:.60}, but should be {counts.sum()} flags, one for "
            "each value of each part of the action (env.action_mask=false ignores it)"
        )
    if not (flags >= 0).all():
        raise EnvFaultError(f"its action_mask is {mask!r:.60}, but should hold 0 and 1")
    allowed: np.ndarray = (flags.reshape(*batch, -1) != 0) | np.expand_dims(ignored, -1)
    if not np.logical_or.reduceat(allowed, counts.cumsum() - counts, -1).all():
        raise EnvFaultError("its action_mask allows no action")
    return allowed


def _joined(mask: Any, space: Any, batch: tuple[int, ...]) -> np.ndarray:
    if mask is None:
        return np.ones((*batch, choice_counts(space).sum()), bool)
    if batch and getattr(mask, "dtype", None) == np.dtype(object):  # one for each environment
        return np.stack([_joined(row, space, ()) for row in mask])
    if isinstance(space, Dict) and isinstance(mask, Mapping):
        # Gymnasium adds a key `_NAME` to each dict that it batches.
        unknown = [key for key in mask if key not in space.spaces and str(key)[1:] not in mask]
        if unknown:
            raise EnvFaultError(f"its action_mask has the key {unknown[0]!r}, which no action has")
        pairs = [(mask.get(key), inner) for key, inner in space.items()]
    elif isinstance(space, Tuple) and isinstance(mask, tuple | list) and len(mask) == len(space):
        pairs = list(zip(mask, space, strict=True))
    else:
        return _flattened(mask, batch)
    pieces = [_joined(piece, inner, batch) for piece, inner in pairs if choice_counts(inner).size]
    return np.concatenate(pieces, -1)


def _flattened(mask: Any, batch: tuple[int, ...]) -> np.ndarray:
    if not batch and isinstance(mask, tuple | list) and mask and not np.isscalar(mask[0]):
        return np.concatenate([_flattened(piece, batch) for piece in mask])
    flags = np.atleast_1d(mask.cpu() if hasattr(mask, "cpu") else mask)
    return flags.reshape(*flags.shape[: len(batch)], -1)
