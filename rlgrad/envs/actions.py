"""Any action as one array, and back in the form that the environment expects.

A simple action keeps its shape. A Dict or a Tuple is one row: its choices, and then its numbers.
"""

import math
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Tuple
from numpy.typing import NDArray

from rlgrad.envs.spaces import Part, Simple, choice_counts, first_choices, leaves
from rlgrad.errors import InputError


def check_actions(space: Any) -> None:
    found = [leaf for _, leaf in leaves(space)]
    if not (found and all(isinstance(s, Simple) and math.prod(s.shape or ()) for s in found)):
        raise InputError(
            f"The actions are {space}, but rlgrad takes Gymnasium's Discrete, MultiDiscrete, "
            "MultiBinary and Box, alone or in a Dict or a Tuple. Convert them in a wrapper."
        )


def action_parts(space: gym.Space[Any]) -> list[Part]:
    """In the order of their columns."""
    parts: list[Part] = []
    for path, leaf in sorted(leaves(space), key=lambda item: isinstance(item[1], Box)):
        start, name = parts[-1].columns.stop if parts else 0, ".".join(map(str, path))
        while any(part.name == name for part in parts):  # a key may hold a dot itself
            name += "_"
        parts.append(Part(path, name, leaf, slice(start, start + math.prod(leaf.shape or ()))))
    return parts


def action_shape(space: gym.Space[Any]) -> tuple[int, ...]:
    is_row = isinstance(space, Dict | Tuple)
    return (action_parts(space)[-1].columns.stop,) if is_row else space.shape or ()


def choices_and_numbers(space: Any) -> tuple[Simple | None, Box | None]:
    """All that is discrete as one space, and all that is continuous as another."""
    if not isinstance(space, Dict | Tuple):
        return (None, space) if isinstance(space, Box) else (space, None)
    counts = choice_counts(space)
    bounds = [bounds_of(leaf) for _, leaf in leaves(space) if isinstance(leaf, Box)]
    low, high = (np.concatenate([[], *(pair[end].ravel() for pair in bounds)]) for end in (0, 1))
    numbers = Box(low, high, dtype=np.float64) if bounds else None
    return MultiDiscrete(counts) if counts.size else None, numbers


def bounds_of(box: Box) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Whole numbers have no infinity, so half of the largest that the type holds counts as it."""
    low, high = box.low.astype(float), box.high.astype(float)
    huge = 2.0 ** (8 * box.low.itemsize - 2) if box.dtype in (np.int32, np.int64) else np.inf
    return np.where(-low > huge, -np.inf, low), np.where(high > huge, np.inf, high)


def to_env_action(action: Any, space: gym.Space[Any]) -> Any:
    """Of the type that `space.sample()` gives, and fresh, since an environment may change it.

    A batch of actions gets the form that a vector environment takes.
    """
    if isinstance(space, Discrete):
        return type(space.start)(action + space.start)
    if isinstance(space, Box):
        assert space.dtype is not None
        action = action if space.dtype.kind == "f" else np.rint(action)
        return np.asarray(np.clip(action, space.low, space.high), space.dtype)
    if isinstance(space, Dict | Tuple):
        batch, parts = action.shape[:-1], action_parts(space)
        values = {p.path: action[..., p.columns].reshape((*batch, *p.shape)) for p in parts}
        return nested(space, lambda path, leaf: to_env_action(values[path], leaf))
    return np.asarray(action + first_choices(space), space.dtype)


def nested(space: Any, leaf_value: Callable[[Any, Any], Any], path: tuple[Any, ...] = ()) -> Any:
    """A value in the form of `space`, from `leaf_value(path, leaf)` for each simple space in it."""
    if isinstance(space, Dict):
        return {key: nested(inner, leaf_value, (*path, key)) for key, inner in space.items()}
    if isinstance(space, Tuple):
        return tuple(nested(inner, leaf_value, (*path, i)) for i, inner in enumerate(space))
    return leaf_value(path, space)


def value_at(path: tuple[Any, ...], value: Any) -> Any:
    for key in path:
        value = value[key]
    return value


def as_plain(action: Any) -> Any:
    """For a checkpoint. `as_typed` is the way back."""
    if isinstance(action, dict):
        return {key: as_plain(value) for key, value in action.items()}
    if isinstance(action, tuple):
        return [as_plain(value) for value in action]
    return action if type(action) is int else np.asarray(action).tolist()


def as_typed(plain: Any, space: gym.Space[Any]) -> Any:
    def typed(path: tuple[Any, ...], leaf: Simple) -> Any:
        value = value_at(path, plain)
        if isinstance(leaf, Discrete):
            return type(leaf.start)(value)
        return np.asarray(value, leaf.dtype)

    return nested(space, typed)
