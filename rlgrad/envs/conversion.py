"""Converting values between a space's own form and plain data."""

import zlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Dict, Discrete, Tuple

from rlgrad.envs.spaces import KeyPath, Simple, Space


def value_at(path: KeyPath, value: Any) -> Any:
    """Return the part of a nested value at that path."""
    for key in path:
        value = value[key]
    return value


def nested(space: Any, leaf_value: Callable[[KeyPath, Any], Any], path: KeyPath = ()) -> Any:
    """Return a value in the form of `space`, from `leaf_value(path, leaf)` for each leaf."""
    if isinstance(space, Dict):
        return {key: nested(inner, leaf_value, (*path, key)) for key, inner in space.items()}
    if isinstance(space, Tuple):
        return tuple(nested(inner, leaf_value, (*path, i)) for i, inner in enumerate(space))
    return leaf_value(path, space)


def as_space_type(value: Any, space: Simple) -> Any:
    """Return a new value of the type that `space.sample()` gives."""
    return type(space.start)(value) if isinstance(space, Discrete) else np.array(value, space.dtype)


def as_typed(plain: Any, space: Space) -> Any:
    """Return the action that `as_plain` was given."""
    return nested(space, lambda path, leaf: as_space_type(value_at(path, plain), leaf))


def as_plain(action: Any) -> Any:
    """Return an action as numbers, lists and dicts, for a checkpoint."""
    if isinstance(action, dict):
        return {key: as_plain(value) for key, value in action.items()}
    if isinstance(action, tuple):
        return [as_plain(value) for value in action]
    return np.asarray(action).tolist()


def checksum(arrays: Sequence[Any]) -> int:
    """Return a checksum of the arrays' bytes."""
    return zlib.crc32(b"".join(np.asarray(array).tobytes() for array in arrays))
