"""From a packed observation to what an encoder sees: one Box, or a flat Dict of them."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box, Dict, MultiBinary
from torch import Tensor, nn

from rlgrad.envs.converter import SpaceConverter
from rlgrad.envs.spaces import Part, Simple, choice_counts, first_choices, holds_bytes
from rlgrad.nets.items import Items
from rlgrad.nets.normalizer import Normalizer

Obs = Tensor | dict[str, Tensor]
View = list[str] | None  # the names of some parts of an observation. None: all.
_MIN_IMAGE_SIDE = 8  # anything smaller is a table of numbers, which an MLP reads better
_MIN_FLAT_SIDE = 32  # the same for floats with two axes, which are more often a table


class Image(Box):
    """A part that `network=auto` reads with a CNN."""


class ItemRows(Box):
    """The table of a set, [slots, F]. A row ends in 1 if it holds an item, and else is all zero."""


class ItemFlags(Box):
    """A part whose flags are in the rows of that table too."""


def is_image(space: Simple, bytes_only: bool = False) -> bool:
    """Return whether the axes are a height and a width, with any channels and any stack."""
    shape = space.shape or ()
    if not isinstance(space, Box | MultiBinary) or len(shape) not in (2, 3, 4):
        return False
    if bytes_only and (len(shape) == 4 or not holds_bytes(space)):
        return False
    if len(shape) == 2:
        return min(shape) >= (_MIN_IMAGE_SIDE if holds_bytes(space) else _MIN_FLAT_SIDE)
    return min(shape[-2], max(shape[-3], shape[-1])) >= _MIN_IMAGE_SIDE


class OneHot(nn.Module):
    """One flag for each value of each discrete element."""

    def __init__(self, space: Simple) -> None:
        super().__init__()
        counts = choice_counts(space)
        owners = np.repeat(np.arange(len(counts)), counts)
        shifts = first_choices(space).ravel() - (counts.cumsum() - counts)
        values = np.arange(len(owners)) + shifts[owners]
        self.owners = nn.Buffer(torch.tensor(owners), persistent=False)
        self.values = nn.Buffer(torch.tensor(values), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        """Return the flags. [B, *shape] -> [B, the values of all elements]"""
        return (x.reshape(x.shape[0], -1)[:, self.owners].long() == self.values).float()


class Unchanged(nn.Module):
    """The layer for a part that is neither a choice nor normalised."""

    def forward(self, x: Tensor) -> Tensor:
        """Return bytes as they are, and any other numbers as float32."""
        return x if x.dtype == torch.uint8 else x.float()


class Inputs(nn.Module):
    """The layers between an observation and the encoders.

    Choices become one-hot. With `normalize`, every Box but an image of bytes is standardised.
    With several `frames`, each part gets a first axis for that many steps, the newest last.
    """

    def __init__(
        self,
        converter: SpaceConverter,
        normalize: bool,
        bytes_only: bool,
        frames: int,
        items: Items | None = None,
    ) -> None:
        super().__init__()
        self.converter = converter
        self.items = items
        self.layers = nn.ModuleList()
        self._boxes: dict[str, Box] = {}
        self._past_sizes = []
        for part in converter.parts:
            if items is not None and part.name in items.names:
                layer, self._boxes[part.name] = _item_layer(part, items, normalize)
                self.layers.append(layer)
                continue
            is_picture = is_image(part.space, bytes_only)
            layer, box = _layer(part.space, normalize, is_picture)
            self.layers.append(layer)
            self._past_sizes.append((frames - 1) * math.prod(box.shape))
            bounds = [np.stack([x] * frames) if frames > 1 else x for x in (box.low, box.high)]
            kind: Any = Image if is_picture else Box
            self._boxes[part.name] = kind(*bounds, dtype=box.dtype)
        self.normalizes = any(isinstance(layer, Normalizer) for layer in self.layers)
        self.state_size = sum(self._past_sizes)
        self.space = Dict(list(self._boxes.items())) if converter.is_composite else self._boxes[""]

    def forward(self, obs: Tensor | list[Tensor], past: Tensor) -> tuple[Obs, Tensor]:
        """Return what the encoders see of packed observations or parts, and the next `past`."""
        parts = obs if isinstance(obs, list) else self.converter.unpack(obs)
        seen = [layer(part) for layer, part in zip(self.layers, parts, strict=True)]
        if self.state_size:
            pairs = zip(past.split(self._past_sizes, 1), seen, strict=True)
            seen = [_stacked(older, newest) for older, newest in pairs]
            past = torch.cat([stack[:, 1:].flatten(1).float() for stack in seen], 1)
        named = dict(zip(self._boxes, seen, strict=True))
        if self.items is not None:
            named[self.items.name] = _item_rows(self.items, named, self._are_present(parts))
        return named if self.converter.is_composite else named[""], past

    def normalized_parts(self, obs: Tensor) -> Iterator[tuple[Normalizer, Tensor]]:
        """Yield each normaliser, with its part of these packed observations but no padding."""
        parts = self.converter.unpack(obs)
        for name, layer, part in zip(self._boxes, self.layers, parts, strict=True):
            is_table = self.items is not None and name == self.items.name
            samples = part[self._are_present(parts)][:, None] if is_table else part
            if isinstance(layer, Normalizer) and len(samples):
                yield layer, samples

    def box(self, name: str) -> Box:
        """Return the space of one part, as the encoders see it."""
        return self._boxes[name]

    def _are_present(self, parts: list[Tensor]) -> Tensor:
        """Which rows hold an item, [B, slots]."""
        assert self.items is not None
        raw = dict(zip(self._boxes, parts, strict=True))
        if self.items.mask is None:
            return (raw[self.items.name].flatten(2) != 0).any(2)
        return raw[self.items.mask] != 0


def _item_layer(part: Part, items: Items, normalize: bool) -> tuple[nn.Module, Box]:
    """All rows share their statistics, so that an item reads the same in any slot."""
    if part.name != items.name:
        return Unchanged(), ItemFlags(0, 1, part.shape)
    layer = Normalizer((1, *part.shape[1:])) if normalize else Unchanged()
    width = math.prod(part.shape[1:]) + len(items.flags) + 1
    return layer, ItemRows(-np.inf, np.inf, (items.slots, width))


def _item_rows(items: Items, seen: dict[str, Tensor], are_present: Tensor) -> Tensor:
    flags = [*(seen[name] for name in items.flags), are_present]
    columns = [seen[items.name].flatten(2), *(flag[:, :, None] for flag in flags)]
    rows = torch.cat([column.float() for column in columns], 2)
    return rows.masked_fill(~are_present[:, :, None], 0)


def _stacked(older: Tensor, newest: Tensor) -> Tensor:
    older = older.unflatten(1, (-1, *newest.shape[1:])).to(newest.dtype)
    return torch.cat([older, newest[:, None]], 1)


def _layer(space: Simple, normalize: bool, is_picture: bool) -> tuple[nn.Module, Box]:
    """The layer for one part, and the space of its output."""
    if isinstance(space, MultiBinary):
        return Unchanged(), Box(0, 1, space.shape)
    if not isinstance(space, Box):
        return OneHot(space), Box(0, 1, (int(choice_counts(space).sum()),))
    if not normalize or (is_picture and space.dtype in (np.uint8, bool)):
        return Unchanged(), space
    shape = list(space.shape)
    if is_picture:  # its pixels share their statistics
        has_channels_last = len(shape) > 2 and shape[-1] < shape[-3]
        shape[-2] = shape[-3 if has_channels_last else -1] = 1
    return Normalizer(tuple(shape)), Box(-np.inf, np.inf, space.shape)


def viewed(seen: Any, view: View) -> Any:
    """Return the parts of an observation that are in the view."""
    return seen if view is None else {name: seen[name] for name in view}
