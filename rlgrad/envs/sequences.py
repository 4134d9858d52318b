"""`Sequence` observations as a fixed number of rows, and a mask of those that hold an item."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, Sequence, Tuple

from rlgrad.envs.conversion import value_at
from rlgrad.envs.masks import find_mask, mask_method
from rlgrad.envs.spaces import Env, KeyPath, Space, label_of, leaves
from rlgrad.envs.validation import checked_reset, checked_step
from rlgrad.errors import EnvFaultError, InputError

ITEMS = "items"
MASK = "mask"
_IF_NOT_PICKED = "If the action does not pick an item, add env.max_items=N, with their limit"


class SequencePart(NamedTuple):
    """One `Sequence` of Box items inside an observation."""

    path: KeyPath
    item_shape: tuple[int, ...]
    is_stacked: bool  # the environment gives one array, and not a tuple of items


@dataclass(frozen=True)
class Sequences:
    """How a space's sequences are padded: each becomes a dict of `items` and `mask`."""

    parts: tuple[SequencePart, ...] = ()
    slots: int = 0
    is_picked: bool = False  # the action is the index of an item

    @classmethod
    def of(cls, observation_space: Space, action_space: Space, max_items: int | None) -> Self:
        """Return the padding for these spaces. Raises `InputError` if no limit is known."""
        parts = tuple(
            SequencePart(path, leaf.feature_space.shape, leaf.stack)
            for path, leaf in leaves(observation_space)
            if isinstance(leaf, Sequence) and isinstance(leaf.feature_space, Box)
        )
        if not parts:
            return cls()
        if max_items is not None:
            return cls(parts, max_items)
        if len(parts) == 1 and isinstance(action_space, Discrete):
            return cls(parts, int(action_space.n), is_picked=True)
        raise InputError(
            f"The {label_of(parts[0].path)} is a Sequence. Add env.max_items=N, with the most "
            "items that it can hold."
        )

    def saved(self) -> list[Any]:
        """Return it as plain data."""
        parts = [[list(path), list(shape), stacked] for path, shape, stacked in self.parts]
        return [parts, self.slots, self.is_picked]

    @classmethod
    def from_saved(cls, saved: list[Any]) -> Self:
        """Return what `saved` was given."""
        parts, slots, is_picked = saved
        typed = (SequencePart(tuple(path), tuple(shape), stacked) for path, shape, stacked in parts)
        return cls(tuple(typed), slots, is_picked)

    def padded_space(self, space: Any) -> Any:
        """Return the space of padded observations."""
        if isinstance(space, Dict):
            return Dict([(key, self.padded_space(inner)) for key, inner in space.items()])
        if isinstance(space, Tuple):
            return Tuple(map(self.padded_space, space))
        if not (isinstance(space, Sequence) and isinstance(space.feature_space, Box)):
            return space
        item: Any = space.feature_space
        low = np.stack([np.minimum(item.low, 0)] * self.slots)
        high = np.stack([np.maximum(item.high, 0)] * self.slots)
        return Dict([(ITEMS, Box(low, high, dtype=item.dtype)), (MASK, MultiBinary(self.slots))])

    def padded(self, obs: Any, slots: int | None = None) -> Any:
        """Return one observation with its sequences padded to `slots`, or else to its own number.

        One that is padded already stays as it is. Raises `EnvFaultError` if it does not fit.
        """
        for part in self.parts:
            obs = _replaced(obs, part, partial(self._pad, part, slots or self.slots))
        return obs

    def raw(self, obs: Any) -> Any:
        """Return one padded observation as its environment gave it."""
        for part in self.parts:
            obs = _replaced(obs, part, partial(_unpad, part))
        return obs

    def action_mask(self, obs: Any) -> Any:
        """Return which actions pick an item of one padded observation. None if none picks."""
        if not self.is_picked:
            return None
        path = self.parts[0].path
        present = value_at((*path, MASK), obs)
        if not np.count_nonzero(present):
            raise EnvFaultError(f"its {label_of(path)} holds no item to pick. {_IF_NOT_PICKED}")
        return present

    def _pad(self, part: SequencePart, slots: int, value: Any) -> Any:
        if isinstance(value, Mapping):
            return value
        label = label_of(part.path)
        try:
            rows = np.asarray(value)
        except ValueError:  # items of unequal shapes
            rows = np.asarray(None)
        if rows.shape == (0,):
            rows = rows.reshape(0, *part.item_shape)
        if rows.dtype.kind not in "biuf" or not rows.ndim or rows.shape[1:] != part.item_shape:
            raise EnvFaultError(
                f"its {label} is {value!r:.60}, but should hold items of shape {part.item_shape}"
            )
        if len(rows) > slots:
            fix = _IF_NOT_PICKED if self.is_picked else "Raise env.max_items"
            raise EnvFaultError(f"its {label} holds {len(rows)} items, but {slots} fit. {fix}")
        items = np.zeros((slots, *part.item_shape), rows.dtype)
        items[: len(rows)] = rows
        present = np.zeros(slots, np.int8)
        present[: len(rows)] = 1
        return {ITEMS: items, MASK: present}


def _unpad(part: SequencePart, value: Any) -> Any:
    rows = value[ITEMS][value[MASK] != 0]
    return rows if part.is_stacked else tuple(rows)


def _replaced(obs: Any, part: SequencePart, change: Callable[[Any], Any], depth: int = 0) -> Any:
    """Return the observation with that part changed, and leave the given one as it is."""
    if depth == len(part.path):
        return change(obs)
    key = part.path[depth]
    try:
        inner = obs[key]
    except (KeyError, IndexError, TypeError):
        raise EnvFaultError(f"its {label_of(part.path)} is missing") from None
    inner = _replaced(inner, part, change, depth + 1)
    if isinstance(obs, Mapping):
        return {**obs, key: inner}
    return (*obs[:key], inner, *obs[key + 1 :])


class PaddedSequences(gym.Wrapper[Any, Any, Any, Any]):
    """Pads each observation, and masks an action that picks an item to those that are present."""

    def __init__(self, env: Env, sequences: Sequences) -> None:
        super().__init__(env)
        self.sequences = sequences
        self.observation_space = sequences.padded_space(env.observation_space)
        self._has_mask_method = bool(mask_method(env))

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        """Reset the environment."""
        obs, info = checked_reset(self.env, seed, options=options)
        obs = self.sequences.padded(obs)
        return obs, self._with_mask(obs, info)

    def step(self, action: Any) -> Any:
        """Step the environment."""
        obs, reward, terminated, truncated, info = checked_step(self.env, action)
        obs = self.sequences.padded(obs)
        if not (terminated or truncated):
            info = self._with_mask(obs, info)
        return obs, reward, terminated, truncated, info

    def _with_mask(self, obs: Any, info: Any) -> Any:
        """Add the mask, unless the environment has one of its own."""
        if not self.sequences.is_picked or self._has_mask_method:
            return info
        if find_mask(obs, info) is not None:
            return info
        return {**info, "action_mask": self.sequences.action_mask(obs)}
