"""The fully connected encoder."""

import math
from typing import Any

import torch
from gymnasium.spaces import Box, Dict
from torch import Tensor, nn

from rlgrad.envs.spaces import holds_bytes
from rlgrad.nets.inputs import Seen
from rlgrad.nets.layers import Activation, Widths, dense_layers
from rlgrad.nets.pixels import UnitScale


class MLP(nn.Module):
    """Flattens each part of the observation and joins them. Bytes are divided by 255 first."""

    def __init__(self, space: Box | Dict, *, hidden: Widths, activation: Activation) -> None:
        super().__init__()
        boxes: list[Any] = list(space.values()) if isinstance(space, Dict) else [space]
        readers, widths = zip(*map(self.reader, boxes), strict=True)
        self.readers = nn.ModuleList(readers)
        self.layers = nn.Sequential(*dense_layers([sum(widths), *hidden], activation))

    def reader(self, box: Box) -> tuple[nn.Module, int]:
        """The layer that comes first for one part, and how many numbers it gives."""
        return UnitScale() if holds_bytes(box) else nn.Identity(), math.prod(box.shape)

    def forward(self, obs: Seen) -> Tensor:
        parts = obs.values() if isinstance(obs, dict) else [obs]
        # Not len(part), which would fix the batch size of an export.
        rows = [r(p).reshape(p.shape[0], -1) for r, p in zip(self.readers, parts, strict=True)]
        features: Tensor = self.layers(torch.cat(rows, 1) if len(rows) > 1 else rows[0])
        return features
