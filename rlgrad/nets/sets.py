"""The encoder for a set of like items, and the logits of an action that picks one."""

from typing import Annotated, Any

import torch
from gymnasium.spaces import Box, Dict
from torch import Tensor, nn

from rlgrad.config.types import AGENT, LEARNING
from rlgrad.errors import InputError
from rlgrad.nets.encoders import Widths, orthogonal
from rlgrad.nets.inputs import ItemFlags, ItemRows, Obs
from rlgrad.nets.logits import HEAD_GAIN
from rlgrad.nets.mlp import Activation, Auto, dense_layers

Key = Annotated[str | int | None, LEARNING | AGENT]
# The logit of an empty slot. It lies above that of a masked action, so a mask has the last word.
_ABSENT = -1e9


class Pooling(nn.Module):
    """Reads each item alike, and gives the mean, the maximum and the count. [B, slots, F] -> [B, W]

    The last of a row's features says whether it holds an item.
    """

    def __init__(self, features: int, hidden: tuple[int, ...]) -> None:
        super().__init__()
        self.layers = nn.Sequential(*dense_layers([features, *hidden], "relu"))
        self.width = 2 * hidden[-1] + 1

    def forward(self, rows: Tensor) -> Tensor:
        """Return the pooled features, which are zero for an empty set."""
        is_present = rows[:, :, -1:]
        each = self.layers(rows) * is_present  # no feature lies under zero, so padding never wins
        count = is_present.sum(1)
        return torch.cat([each.sum(1) / count.clamp(min=1), each.max(1).values, count.log1p()], 1)


class Set(Auto):
    """As `Auto`, with one part of the observation read as a set, whatever its order and size.

    `conf/network/set.yaml` explains each option. The agent reads the first three, since they
    also decide its inputs and its head.
    """

    reads_items = True

    def __init__(
        self,
        space: Box | Dict,
        *,
        items: Key = None,
        item_mask: Key = None,
        picks_items: Annotated[bool, LEARNING | AGENT] = True,
        item_hidden: Widths,
        hidden: Widths,
        activation: Activation,
    ) -> None:
        if not item_hidden:
            raise InputError("network.item_hidden is empty. Give it a width or more, as in [32].")
        self.item_hidden = item_hidden
        self._names = None
        if isinstance(space, Dict):  # the rows hold the flags already
            self._names = [name for name in space if not isinstance(space[name], ItemFlags)]
            space = Dict([(name, space[name]) for name in self._names])
        super().__init__(space, hidden=hidden, activation=activation)

    def reader(self, box: Box) -> tuple[nn.Module, int]:
        """Return the layer that comes first for one part, and how many numbers it gives."""
        if not isinstance(box, ItemRows):
            return super().reader(box)
        pooling = Pooling(box.shape[1], self.item_hidden)
        return pooling, pooling.width

    def forward(self, obs: Any) -> Tensor:
        """Return the features of a batch, [B, F]."""
        read: Obs = obs if self._names is None else {name: obs[name] for name in self._names}
        return super().forward(read)


class ItemScores(nn.Module):
    """Scores each item from its own row and from the features of the whole observation."""

    def __init__(
        self, features: int, rows: Box, hidden: tuple[int, ...], elements: int, is_masked: bool
    ) -> None:
        """`elements` of the action each pick an item. Only a mask can rule a slot out."""
        super().__init__()
        self._shape = rows.shape
        self._is_masked = is_masked
        self.of_row = orthogonal(nn.Linear(rows.shape[1], hidden[0]))
        self.of_whole = orthogonal(nn.Linear(features, hidden[0]), 0.5)
        self.layers = nn.Sequential(nn.ReLU(), *dense_layers(hidden, "relu"))
        self.last = orthogonal(nn.Linear(hidden[-1], elements), HEAD_GAIN)

    def forward(self, features: Tensor, flat_rows: Tensor) -> Tensor:
        """Return the logits, [B, elements, slots], from [B, F] and [B, slots * a row's size]."""
        rows = flat_rows.unflatten(1, self._shape)
        scores: Tensor = self.last(
            self.layers(self.of_row(rows) + self.of_whole(features)[:, None])
        )
        if self._is_masked:
            scores = scores.masked_fill(rows[:, :, -1:] == 0, _ABSENT)
        return scores.transpose(1, 2)
