"""The arrays through which host environments get their actions and give their results."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete

from rlgrad.envs.conversion import as_plain, as_space_type, checksum, nested
from rlgrad.envs.masks import find_mask, flat_mask
from rlgrad.envs.spaces import Part, action_parts, choice_counts, holds_bytes, observation_parts
from rlgrad.envs.spec import EnvSpaces, StepOptions
from rlgrad.envs.validation import observed_array

_CACHE_LINE = 64
_OUTCOME_FLAGS = ("valid", "terminated", "truncated", "return_ends", "episode_over")


class RecordLayout:
    """The fields that each column has, and where their arrays lie in one block of memory."""

    def __init__(self, spaces: EnvSpaces, options: StepOptions) -> None:
        self.options = options
        self.action_space = spaces.action_space
        self.parts = observation_parts(spaces.observation_space)
        self.action_parts = action_parts(spaces.action_space)
        self.choices = int(choice_counts(spaces.action_space).sum()) if options.action_mask else 0

        fields: list[Any] = [(name, bool) for name in _OUTCOME_FLAGS]
        fields += [("reward", float), ("stats", float, (1 + len(options.log_info),))]
        fields += [("active", bool), ("pending", bool), ("has_mask", bool)]
        fields.append(("mask", bool, (self.choices,)))
        fields += [(f"action.{p.name}", p.space.dtype, p.shape) for p in self.action_parts]
        fields += [(f"obs.{p.name}", p.dtype, p.shape) for p in self.parts]
        fields += [(f"final_obs.{p.name}", p.dtype, p.shape) for p in self.parts]
        self.dtype: np.dtype[np.void] = np.dtype(fields)  # of one column

    def offsets(self, columns: int) -> tuple[dict[str, int], int]:
        """Return where each field's array begins, and the size of the whole block."""
        offsets = {}
        size = 0
        for name in self.dtype.names or ():
            offsets[name] = size
            size += math.ceil(columns * self.dtype[name].itemsize / _CACHE_LINE) * _CACHE_LINE
        return offsets, size


class StepArrays:
    """An array for each field of a layout, with a row for each column of a `share`."""

    def __init__(
        self, layout: RecordLayout, columns: int, block: np.ndarray, share: slice = slice(None)
    ) -> None:
        offsets, _ = layout.offsets(columns)

        def field(name: str) -> np.ndarray:
            item = layout.dtype[name]
            return np.ndarray((columns, *item.shape), item.base, block, offsets[name])[share]

        self.layout = layout
        self.valid = field("valid")
        self.terminated = field("terminated")
        self.truncated = field("truncated")
        self.return_ends = field("return_ends")
        self.episode_over = field("episode_over")
        self.reward = field("reward")
        self.stats = field("stats")
        self.active = field("active")
        self.pending = field("pending")
        self.has_mask = field("has_mask")
        self.mask = field("mask")
        self.actions = {part.path: field(f"action.{part.name}") for part in layout.action_parts}
        self.obs = [field(f"obs.{part.name}") for part in layout.parts]
        self.final_obs = [field(f"final_obs.{part.name}") for part in layout.parts]
        self._zeroed = [field(name) for name in (*_OUTCOME_FLAGS, "reward")]
        self._is_one_choice = isinstance(layout.action_space, Discrete)
        self._readers = [_reader(part) for part in layout.parts]

    def clear_outcome(self) -> None:
        """Write the outcome of a column that sits a step out. One that steps writes over it."""
        for field in self._zeroed:
            field.fill(0)
        self.stats.fill(np.nan)

    def read_actions(self) -> tuple[list[Any], list[Any]]:
        """Return each column's action twice: as `step` takes it, and as plain data for a replay."""
        space = self.layout.action_space
        if () in self.actions and (space.shape or isinstance(space, Discrete)):
            values = self.actions[()]
            return list(values.copy()), values.tolist()
        typed = [self._nested_action(column) for column in range(len(self.valid))]
        return typed, [as_plain(action) for action in typed]

    def _nested_action(self, column: int) -> Any:
        def leaf_value(path: Any, leaf: Any) -> Any:
            return as_space_type(self.actions[path][column], leaf)

        return nested(self.layout.action_space, leaf_value)

    def write_obs(self, column: int, obs: Any, is_final: bool = False) -> None:
        """Check an observation against its space, and store it."""
        arrays = self.final_obs if is_final else self.obs
        for index, read in enumerate(self._readers):
            arrays[index][column] = read(obs)

    def write_mask(
        self, column: int, obs: Any, info: Mapping[str, Any], method: Any = None
    ) -> None:
        """Store the mask that came with an observation. With none, every action is allowed."""
        mask = find_mask(obs, info, method)
        self.has_mask[column] = mask is not None
        if mask is None:
            self.mask[column] = True
        elif self._is_one_choice and _plainly_allows_one(mask, self.layout.choices):
            self.mask[column] = mask
        else:
            self.mask[column] = flat_mask(mask, self.layout.action_space)

    def obs_checksum(self, columns: list[int]) -> int:
        """Return a checksum of these columns' observations."""
        return checksum([array[column] for column in columns for array in self.obs])


def _plainly_allows_one(mask: Any, choices: int) -> bool:
    """Return whether it is an array that `flat_mask` would pass as it is."""
    if type(mask) is not np.ndarray or mask.shape != (choices,) or mask.dtype.kind not in "biu":
        return False
    flags = mask.tolist()
    return bool(min(flags) >= 0 and any(flags))


def _reader(part: Part) -> Callable[[Any], Any]:
    """Return `observed_array` for one part, with a shortcut for values that plainly fit."""
    space = part.space
    is_box = isinstance(space, Box)
    choices = range(0)
    if isinstance(space, Discrete):
        choices = range(int(space.start), int(space.start) + int(space.n))
    passed: set[Any] = {np.dtype(np.uint8)} if is_box else set()  # dtypes whose values all fit

    def read(obs: Any) -> Any:
        value = obs
        for key in part.path:
            value = value.get(key) if type(value) is dict else None
        kind = type(value)
        if kind is np.ndarray and value.dtype in passed and value.shape == part.shape:
            return value
        if (kind is int or kind is np.int64) and int(value) in choices:
            return value
        array = observed_array(obs, part)
        if not (holds_bytes(space) or choices or hasattr(space, "nvec")):
            passed.add(array.dtype)
        return array

    return read
