"""Gymnasium's spaces as flat lists of parts."""

import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

from rlgrad.errors import InputError

Env = gym.Env[Any, Any]
Space = gym.Space[Any]
Simple = Box | Discrete | MultiDiscrete | MultiBinary
KeyPath = tuple[Any, ...]  # the keys and positions that lead into a Dict or a Tuple
_MAX_WIDENED_SIZE = 1024  # a larger float32 Box is an image, which float64 would only slow down


class Part(NamedTuple):
    """A simple space inside an observation or an action."""

    path: KeyPath
    name: str  # the path, joined by dots
    space: Simple
    shape: tuple[int, ...]
    size: int
    columns: slice  # its place in a row of all parts
    dtype: np.dtype[Any]  # that holds an observed value without loss
    first: np.ndarray  # the lowest value of each discrete element
    label: str  # for messages


def leaves(space: Any, path: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    """Yield the spaces inside any Dict or Tuple, each with its path."""
    if isinstance(space, Dict | Tuple):
        for key, inner in space.items() if isinstance(space, Dict) else enumerate(space):
            yield from leaves(inner, (*path, key))
    else:
        yield path, space


def observation_parts(space: Space) -> list[Part]:
    """Return every part but text. Raises `InputError` for a space that no network can read."""
    for _, leaf in leaves(space):
        if not isinstance(leaf, Simple) and np.dtype(getattr(leaf, "dtype", None)).kind != "U":
            raise InputError(
                f"The observations hold {leaf}, but rlgrad takes Gymnasium's Box, Discrete, "
                "MultiDiscrete and MultiBinary, and in a plain environment a Sequence of a Box, "
                "alone or in a Dict or a Tuple. Convert it in a wrapper."
            )
    parts = _as_parts(
        [item for item in leaves(space) if isinstance(item[1], Simple)], "observation"
    )
    if not any(part.size for part in parts):
        raise InputError(
            f"The observation space {space} is empty of numbers. Add some in a wrapper."
        )
    return parts


def text_labels(space: Space) -> list[str]:
    """Return what messages call each part that is text."""
    return [label_of(path) for path, leaf in leaves(space) if not isinstance(leaf, Simple)]


def action_parts(space: Space) -> list[Part]:
    """Return the discrete parts, then the continuous ones. Raises `InputError` for any other."""
    found = [leaf for _, leaf in leaves(space)]
    if not (found and all(isinstance(s, Simple) and math.prod(s.shape or ()) for s in found)):
        raise InputError(
            f"The actions are {space}, but rlgrad takes Gymnasium's Discrete, MultiDiscrete, "
            "MultiBinary and Box, alone or in a Dict or a Tuple. Convert them in a wrapper."
        )
    return _as_parts(sorted(leaves(space), key=lambda item: isinstance(item[1], Box)), "action")


def _as_parts(found: Iterable[tuple[KeyPath, Simple]], kind: str) -> list[Part]:
    parts: list[Part] = []
    for path, leaf in found:
        start = parts[-1].columns.stop if parts else 0
        name = ".".join(map(str, path))
        while any(part.name == name for part in parts):  # a key may hold a dot itself
            name += "_"
        shape = leaf.shape or ()
        size = math.prod(shape)
        # Many environments declare float32 and return float64, so a small Box gets float64.
        is_large = size > _MAX_WIDENED_SIZE and np.can_cast(leaf.dtype, np.float32)
        floats = np.float32 if is_large else np.float64
        dtype = np.dtype(np.uint8 if holds_bytes(leaf) else floats)
        columns = slice(start, start + size)
        first = first_choices(leaf)
        parts.append(
            Part(path, name, leaf, shape, size, columns, dtype, first, label_of(path, kind))
        )
    return parts


def label_of(path: KeyPath, kind: str = "observation") -> str:
    """Return what messages call the part at that path."""
    return kind + "".join(f"[{key!r}]" for key in path)


def holds_bytes(space: Space) -> bool:
    """Return whether it is a Box of uint8."""
    return isinstance(space, Box) and space.dtype == np.uint8


def choice_counts(space: Space) -> np.ndarray:
    """Return how many values each discrete element can take, flat. It is empty for a Box."""
    if isinstance(space, Dict | Tuple):
        return np.concatenate([choice_counts(leaf) for _, leaf in leaves(space)])
    if isinstance(space, MultiBinary):
        return np.full(math.prod(space.shape), 2)
    counts = getattr(space, "nvec", getattr(space, "n", ()))
    return np.asarray(counts, np.int64).ravel()


def first_choices(space: Space) -> np.ndarray:
    """Return the lowest value of each element, in the space's shape."""
    return np.zeros(space.shape or (), np.int64) + np.asarray(getattr(space, "start", 0), np.int64)


def discrete_and_continuous(space: Any) -> tuple[Simple | None, Box | None]:
    """Return all that is discrete as one space, and all that is continuous as another."""
    if not isinstance(space, Dict | Tuple):
        return (None, space) if isinstance(space, Box) else (space, None)
    counts = choice_counts(space)
    discrete = MultiDiscrete(counts) if counts.size else None
    bounds = [bounds_of(leaf) for _, leaf in leaves(space) if isinstance(leaf, Box)]
    if not bounds:
        return discrete, None
    low, high = (np.concatenate(ends, axis=None) for ends in zip(*bounds, strict=True))
    return discrete, Box(low, high, dtype=np.float64)


def bounds_of(box: Box) -> tuple[np.ndarray, np.ndarray]:
    """Return a Box's bounds as floats. Beyond half its range, an integer counts as infinite."""
    low = box.low.astype(float)
    high = box.high.astype(float)
    huge = 2.0 ** (8 * box.low.itemsize - 2) if box.dtype in (np.int32, np.int64) else np.inf
    return np.where(-low > huge, -np.inf, low), np.where(high > huge, np.inf, high)
