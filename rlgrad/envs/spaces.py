"""Any observation or action as one array, and back in the environment's own form."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from numpy.typing import NDArray

from rlgrad.errors import EnvFaultError, InputError

Simple = Box | Discrete | MultiDiscrete | MultiBinary
_MOST_NUMBERS_WIDENED = 1024  # a larger float32 Box is a picture, and would only be slowed down


class Part(NamedTuple):
    """A leaf of an observation space."""

    path: tuple[Any, ...]  # the keys and positions that lead to it
    name: str  # the same, joined by dots
    space: Simple
    columns: slice  # of a packed Dict or Tuple

    @property
    def label(self) -> str:
        return _label(self.path)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.space.shape or ()


class Packing:
    """A simple observation keeps its shape. A Dict or a Tuple becomes one row of numbers.

    `wide` keeps them in float64, so that the agent can take a large offset off before it rounds.
    """

    def __init__(self, space: gym.Space[Any], wide: bool = False) -> None:
        self.parts: list[Part] = []
        self.left_out: list[str] = []  # the labels of text
        size = 0
        for path, leaf in leaves(space):
            if not isinstance(leaf, Simple):
                _check_is_text(leaf)
                self.left_out.append(_label(path))
                continue
            start, size = size, size + math.prod(leaf.shape or ())
            name = ".".join(map(str, path))
            while any(part.name == name for part in self.parts):  # a key may hold a dot itself
                name += "_"
            self.parts.append(Part(path, name, leaf, slice(start, size)))
        if not size:
            raise InputError(
                f"The observation space {space} is empty of numbers. Add some in a wrapper."
            )
        self.is_composite = isinstance(space, Dict | Tuple)
        self.shape = (size,) if self.is_composite else self.parts[0].shape
        floats = np.float64 if wide and any(map(_may_be_fine, self.parts)) else np.float32
        self.dtype = np.dtype(np.uint8 if holds_bytes(space) else floats)

    def pack(self, obs: Any) -> NDArray[Any]:
        """Raises `EnvFaultError` for an observation that its space does not describe."""
        if not self.is_composite:
            return _checked(obs, self.parts[0])
        row = np.empty(self.shape, self.dtype)
        for part in self.parts:
            value = obs
            try:
                for key in part.path:
                    value = value[key]
            except (KeyError, IndexError, TypeError):
                raise EnvFaultError(f"its {part.label} is missing") from None
            row[part.columns] = _checked(value, part).ravel()
        return row

    def label_of(self, column: int) -> str:
        return next(part.label for part in self.parts if column < part.columns.stop)


def holds_bytes(space: gym.Space[Any]) -> bool:
    return isinstance(space, Box) and space.dtype == np.uint8


def _label(path: tuple[Any, ...]) -> str:
    return "observation" + "".join(f"[{key!r}]" for key in path)


def _may_be_fine(part: Part) -> bool:
    """Finer than float32. Many environments declare that type, and return float64."""
    if not isinstance(part.space, Box) or holds_bytes(part.space):
        return False
    is_small = math.prod(part.shape) <= _MOST_NUMBERS_WIDENED
    return is_small or not np.can_cast(part.space.dtype, np.float32)


def leaves(space: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """The spaces inside any Dict or Tuple, each with the keys and positions that lead to it."""
    if isinstance(space, Dict | Tuple):
        for key, inner in space.items() if isinstance(space, Dict) else enumerate(space):
            yield from leaves(inner, (*path, key))
    else:
        yield path, space


def _check_is_text(space: Any) -> None:
    if np.dtype(getattr(space, "dtype", None)).kind != "U":
        raise InputError(
            f"The observations hold {space}, but rlgrad takes Gymnasium's Box, Discrete, "
            "MultiDiscrete and MultiBinary, alone or in a Dict or a Tuple. Convert it in a wrapper."
        )


def _checked(value: Any, part: Part) -> NDArray[Any]:
    try:
        array = np.asarray(value)
    except ValueError:  # rows of unequal length
        array = np.asarray(None)
    space = part.space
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


def choice_counts(space: gym.Space[Any]) -> NDArray[np.int64]:
    """How many values each element can take, flat. Empty for a Box."""
    if isinstance(space, Dict | Tuple):
        return np.concatenate([choice_counts(leaf) for _, leaf in leaves(space)])
    if isinstance(space, MultiBinary):
        return np.full(math.prod(space.shape), 2)
    counts = getattr(space, "nvec", getattr(space, "n", ()))
    return np.asarray(counts, np.int64).ravel()


def first_choices(space: gym.Space[Any]) -> NDArray[np.int64]:
    """The lowest value of each element, in the space's shape."""
    return np.zeros(space.shape or (), np.int64) + np.asarray(getattr(space, "start", 0), np.int64)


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
