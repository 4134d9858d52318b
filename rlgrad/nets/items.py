"""Where a set of like items lies in the spaces, and those spaces with another number of slots."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

from rlgrad.config.schema import NetworkConfig
from rlgrad.envs import masks, sequences
from rlgrad.envs.spaces import KeyPath, Part, choice_counts, holds_bytes, leaves, observation_parts
from rlgrad.envs.spec import EnvSpaces
from rlgrad.errors import InputError, suggest


@dataclass(frozen=True)
class Items:
    """The parts of an observation, and the elements of an action, that have one slot per item."""

    name: str  # of the table, which has a row for each slot
    path: KeyPath
    slots: int
    mask: str | None  # the part that flags the rows which hold an item. None: those not all zero.
    flags: tuple[str, ...]  # further parts with a flag for each row, which describe its item
    picks: tuple[bool, ...]  # for each discrete element of the action

    @classmethod
    def of(cls, spaces: EnvSpaces, network: NetworkConfig) -> Self | None:
        """Return the items that this network reads. None if it reads no set."""
        if not getattr(network.locate(), "reads_items", False):
            return None
        if spaces.frame_stack > 1:
            raise InputError(
                "network=set cannot tell which items of two steps are the same. Leave "
                "env.frame_stack out, or use network.memory=gru."
            )
        parts = observation_parts(spaces.observation_space)
        table = _find_table(parts, network.options.get("items"))
        slots = table.shape[0]
        per_slot = [part for part in parts if part.shape == (slots,)]
        mask = _find_mask(per_slot, table, network.options.get("item_mask"))
        flags = [part.name for part in per_slot if part.name in masks.NAMES and part.name != mask]
        may_pick = network.options.get("picks_items", True)
        picks = [
            bool(may_pick and count == slots and not isinstance(leaf, MultiBinary))
            for _, leaf in leaves(spaces.action_space)
            for count in choice_counts(leaf)
        ]
        return cls(table.name, table.path, slots, mask, tuple(flags), tuple(picks))

    @property
    def names(self) -> list[str]:
        """The names of the table, its mask and its flags."""
        return [self.name, *([] if self.mask is None else [self.mask]), *self.flags]

    def slots_in(self, env: Any) -> int:
        """Return how many slots that environment's table has, or else the number of these."""
        table = dict(leaves(env.observation_space)).get(self.path)
        return int(table.shape[0]) if isinstance(table, Box) and table.shape else self.slots

    def resized(self, spaces: EnvSpaces, slots: int) -> EnvSpaces:
        """Return the spaces with this many slots."""
        parts = observation_parts(spaces.observation_space)
        paths = [part.path for part in parts if part.name in self.names]
        picks = iter(self.picks)

        def observation(path: KeyPath, leaf: Any) -> Any:
            return _with_rows(leaf, slots) if path in paths else leaf

        def action(_: KeyPath, leaf: Any) -> Any:
            counts = [slots if next(picks) else count for count in choice_counts(leaf)]
            if isinstance(leaf, Discrete):
                return Discrete(counts[0], start=leaf.start)
            if isinstance(leaf, MultiDiscrete):
                return MultiDiscrete(np.reshape(counts, leaf.shape), start=leaf.start)
            return leaf

        padding = spaces.sequences
        if any((*part.path, sequences.ITEMS) == self.path for part in padding.parts):
            padding = replace(padding, slots=slots)
        return replace(
            spaces,
            observation_space=_mapped(spaces.observation_space, observation),
            action_space=_mapped(spaces.action_space, action),
            sequences=padding,
        )


def mismatch(spaces: EnvSpaces, network: NetworkConfig, env: Any) -> str | None:
    """Return why this network, trained in `spaces`, cannot play in that environment."""
    items = Items.of(spaces, network)
    if items is not None and items.slots_in(env) != items.slots:
        spaces = items.resized(spaces, items.slots_in(env))
    return spaces.mismatch(env)


def _find_table(parts: list[Part], key: str | int | None) -> Part:
    """A key may also be that of a Sequence, whose rows lie inside it."""
    tables = [part for part in parts if isinstance(part.space, Box) and len(part.shape) > 1]
    if not tables:
        raise InputError(
            "network=set needs a Sequence, or a Box with a row for each item, and the "
            "observations have neither. Add one, or use network=auto."
        )
    names = [part.name for part in tables]
    if key is None and all(holds_bytes(part.space) and len(part.shape) > 2 for part in tables):
        raise InputError(
            "network=set needs a table with a row for each item, and the observations have only "
            "pictures. Use network=auto."
        )
    if key is None:
        found = [part for part in tables if not holds_bytes(part.space)] or tables
    else:
        found = [part for part in tables if part.name in (str(key), f"{key}.{sequences.ITEMS}")]
    if not found:
        fix = suggest(str(key), names) if any(names) else "Leave it out."
        raise InputError(f"network.items: the observations have no table '{key}'. {fix}")
    if len(found) > 1:
        raise InputError(
            f"network=set found several tables: {', '.join(names)}. Name the one that holds the "
            f"items, as in network.items={found[0].name}."
        )
    return found[0]


def _find_mask(per_slot: list[Part], table: Part, key: str | int | None) -> str | None:
    names = [part.name for part in per_slot]
    if key is None:
        beside = ".".join(map(str, (*table.path[:-1], sequences.MASK)))
        known = (f"{table.name}_mask", beside, *masks.NAMES)
        return next((name for name in known if name in names), None)
    if str(key) not in names:
        fix = suggest(str(key), names) if names else "Leave it out."
        raise InputError(
            f"network.item_mask: the observations have no '{key}' with {table.shape[0]} flags, "
            f"one for each row. {fix}"
        )
    return str(key)


def _mapped(space: Any, change: Callable[[KeyPath, Any], Any], path: KeyPath = ()) -> Any:
    if isinstance(space, Dict):
        return Dict([(key, _mapped(inner, change, (*path, key))) for key, inner in space.items()])
    if isinstance(space, Tuple):
        return Tuple([_mapped(inner, change, (*path, i)) for i, inner in enumerate(space)])
    return change(path, space)


def _with_rows(leaf: Any, rows: int) -> Any:
    if isinstance(leaf, Box):
        low = np.stack([leaf.low.min(0)] * rows)
        high = np.stack([leaf.high.max(0)] * rows)
        return Box(low, high, dtype=low.dtype.type)
    return MultiBinary(rows) if isinstance(leaf, MultiBinary) else MultiDiscrete([2] * rows)
