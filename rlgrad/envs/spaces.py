"""Gymnasium's spaces as flat lists of parts, so that no other code walks a Dict or a Tuple."""

import math
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from numpy.typing import NDArray

from rlgrad.errors import EnvFaultError, InputError

Simple = Box | Discrete | MultiDiscrete | MultiBinary
Path = tuple[Any, ...]  # the keys and positions that lead into a Dict or a Tuple
_MIN_IMAGE_SIDE = 8  # anything smaller is a table of numbers, which an MLP reads better
_MAX_WIDENED_SIZE = 1024  # a larger float32 Box is an image, which float64 would only slow down


class Part(NamedTuple):
    """A simple space inside an observation or an action."""

    path: Path
    name: str  # the path, joined by dots
    space: Simple
    columns: slice  # its place in a row of all parts

    @property
    def shape(self) -> tuple[int, ...]:
        return self.space.shape or ()

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def label(self) -> str:
        return _label(self.path)

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type that holds an observed value without loss.

        Many environments declare float32 and return float64, so a small Box gets float64.
        """
        if holds_bytes(self.space):
            return np.dtype(np.uint8)
        is_large = self.size > _MAX_WIDENED_SIZE and np.can_cast(self.space.dtype, np.float32)
        return np.dtype(np.float32 if is_large else np.float64)


def leaves(space: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """The spaces inside any Dict or Tuple, each with its path."""
    if isinstance(space, Dict | Tuple):
        for key, inner in space.items() if isinstance(space, Dict) else enumerate(space):
            yield from leaves(inner, (*path, key))
    else:
        yield path, space


def nested(space: Any, leaf_value: Callable[[Path, Any], Any], path: Path = ()) -> Any:
    """A value in the form of `space`, from `leaf_value(path, leaf)` for each simple space in it."""
    if isinstance(space, Dict):
        return {key: nested(inner, leaf_value, (*path, key)) for key, inner in space.items()}
    if isinstance(space, Tuple):
        return tuple(nested(inner, leaf_value, (*path, i)) for i, inner in enumerate(space))
    return leaf_value(path, space)


def value_at(path: Path, value: Any) -> Any:
    for key in path:
        value = value[key]
    return value


def observation_parts(space: gym.Space[Any]) -> list[Part]:
    """Every part but text. Raises `InputError` for a space that no network can read."""
    for _, leaf in leaves(space):
        if not isinstance(leaf, Simple) and np.dtype(getattr(leaf, "dtype", None)).kind != "U":
            raise InputError(
                f"The observations hold {leaf}, but rlgrad takes Gymnasium's Box, Discrete, "
                "MultiDiscrete and MultiBinary, alone or in a Dict or a Tuple. Convert it in a "
                "wrapper."
            )
    parts = _as_parts(item for item in leaves(space) if isinstance(item[1], Simple))
    if not any(part.size for part in parts):
        raise InputError(
            f"The observation space {space} is empty of numbers. Add some in a wrapper."
        )
    return parts


def text_labels(space: gym.Space[Any]) -> list[str]:
    return [_label(path) for path, leaf in leaves(space) if not isinstance(leaf, Simple)]


def action_parts(space: gym.Space[Any]) -> list[Part]:
    """The discrete parts, and then the continuous ones. Raises `InputError` for any other."""
    found = [leaf for _, leaf in leaves(space)]
    if not (found and all(isinstance(s, Simple) and math.prod(s.shape or ()) for s in found)):
        raise InputError(
            f"The actions are {space}, but rlgrad takes Gymnasium's Discrete, MultiDiscrete, "
            "MultiBinary and Box, alone or in a Dict or a Tuple. Convert them in a wrapper."
        )
    return _as_parts(sorted(leaves(space), key=lambda item: isinstance(item[1], Box)))


def _as_parts(found: Iterable[tuple[Path, Simple]]) -> list[Part]:
    parts: list[Part] = []
    for path, leaf in found:
        start = parts[-1].columns.stop if parts else 0
        name = ".".join(map(str, path))
        while any(part.name == name for part in parts):  # a key may hold a dot itself
            name += "_"
        parts.append(Part(path, name, leaf, slice(start, start + math.prod(leaf.shape or ()))))
    return parts


def _label(path: Path) -> str:
    return "observation" + "".join(f"[{key!r}]" for key in path)


def observed_value(obs: Any, part: Part) -> Any:
    try:
        return value_at(part.path, obs)
    except (KeyError, IndexError, TypeError):
        raise EnvFaultError(f"its {part.label} is missing") from None


def observed_array(obs: Any, part: Part) -> NDArray[Any]:
    """That part of one observation. Raises `EnvFaultError` if its space does not describe it."""
    value = observed_value(obs, part)
    space = part.space
    try:
        array = np.asarray(value)
    except ValueError:  # rows of unequal length
        array = np.asarray(None)
    if array.dtype.kind not in "biuf":
        raise EnvFaultError(f"its {part.label} is {value!r:.60}, but its space is {space}")
    if array.shape != part.shape:
        raise EnvFaultError(
            f"its {part.label} has shape {array.shape}, but its space has shape {part.shape}"
        )
    if isinstance(space, Discrete | MultiDiscrete):
        index = array.ravel() - first_choices(space).ravel()
        if not ((index >= 0) & (index < choice_counts(space)) & (index % 1 == 0)).all():
            raise EnvFaultError(f"its {part.label} is {array}, which is not in {space}")
    elif array.dtype != np.uint8 and holds_bytes(space) and not np.isin(array, range(256)).all():
        raise EnvFaultError(f"its {part.label} holds other values than 0 to 255, as uint8 must")
    return array


def checksum(arrays: Sequence[Any]) -> int:
    return zlib.crc32(b"".join(np.asarray(array).tobytes() for array in arrays))


def holds_bytes(space: gym.Space[Any]) -> bool:
    return isinstance(space, Box) and space.dtype == np.uint8


def is_image(space: Simple) -> bool:
    """The channels, if it has any, are on the shorter of the two outer axes."""
    shape = space.shape or ()
    if not holds_bytes(space) or len(shape) not in (2, 3):
        return False
    sides = shape if len(shape) == 2 else (shape[1], max(shape[0], shape[2]))
    return min(sides) >= _MIN_IMAGE_SIDE


def choice_counts(space: gym.Space[Any]) -> NDArray[np.int64]:
    """How many values each discrete element can take, flat. Empty for a Box."""
    if isinstance(space, Dict | Tuple):
        return np.concatenate([choice_counts(leaf) for _, leaf in leaves(space)])
    if isinstance(space, MultiBinary):
        return np.full(math.prod(space.shape), 2)
    counts = getattr(space, "nvec", getattr(space, "n", ()))
    return np.asarray(counts, np.int64).ravel()


def first_choices(space: gym.Space[Any]) -> NDArray[np.int64]:
    """The lowest value of each element, in the space's shape."""
    return np.zeros(space.shape or (), np.int64) + np.asarray(getattr(space, "start", 0), np.int64)


def discrete_and_continuous(space: Any) -> tuple[Simple | None, Box | None]:
    """All that is discrete as one space, and all that is continuous as another."""
    if not isinstance(space, Dict | Tuple):
        return (None, space) if isinstance(space, Box) else (space, None)
    counts = choice_counts(space)
    discrete = MultiDiscrete(counts) if counts.size else None
    bounds = [bounds_of(leaf) for _, leaf in leaves(space) if isinstance(leaf, Box)]
    if not bounds:
        return discrete, None
    low, high = (np.concatenate(ends, axis=None) for ends in zip(*bounds, strict=True))
    return discrete, Box(low, high, dtype=np.float64)


def bounds_of(box: Box) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Integers have no infinity, so half of the largest that the type holds counts as it."""
    low, high = box.low.astype(float), box.high.astype(float)
    huge = 2.0 ** (8 * box.low.itemsize - 2) if box.dtype in (np.int32, np.int64) else np.inf
    return np.where(-low > huge, -np.inf, low), np.where(high > huge, np.inf, high)


def typed(value: Any, space: Simple) -> Any:
    """A new value of the type that `space.sample()` gives, which an environment may change."""
    return type(space.start)(value) if isinstance(space, Discrete) else np.array(value, space.dtype)


def as_typed(plain: Any, space: gym.Space[Any]) -> Any:
    """The way back from `as_plain`."""
    return nested(space, lambda path, leaf: typed(value_at(path, plain), leaf))


def as_plain(action: Any) -> Any:
    """An action as numbers, lists and dicts, for a checkpoint."""
    if isinstance(action, dict):
        return {key: as_plain(value) for key, value in action.items()}
    if isinstance(action, tuple):
        return [as_plain(value) for value in action]
    return np.asarray(action).tolist()
