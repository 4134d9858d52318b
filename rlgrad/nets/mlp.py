"""The fully connected encoder, and its variant with a CNN in front of each image."""

import math
from typing import Any

import torch
from gymnasium.spaces import Box, Dict
from torch import Tensor, nn

from rlgrad.envs.spaces import holds_bytes, is_image
from rlgrad.nets.cnn import CNN, UnitScale, image_shape
from rlgrad.nets.encoders import Activation, Widths, dense_layers
from rlgrad.nets.inputs import Obs

_IMAGE_FEATURES = 256
_CALIBRATION_STEPS = 512
_LARGE_SIDE = 64  # from here on, the first convolution takes long strides
_FINAL_SIDE = 8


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

    def forward(self, obs: Obs) -> Tensor:
        parts = obs.values() if isinstance(obs, dict) else [obs]
        # Not len(part), which would fix the batch size of an export.
        rows = [r(p).reshape(p.shape[0], -1) for r, p in zip(self.readers, parts, strict=True)]
        features: Tensor = self.layers(torch.cat(rows, 1) if len(rows) > 1 else rows[0])
        return features


class Auto(MLP):
    """An MLP that reads each image through a CNN which fits its size."""

    def reader(self, box: Box) -> tuple[nn.Module, int]:
        if not is_image(box):
            return super().reader(box)
        cnn = CNN(
            box,
            convolutions=fitting_convolutions(min(image_shape(box, "A CNN")[1:])),
            hidden=_IMAGE_FEATURES,
            layer_norm=True,
            input="subtract_channel_backgrounds",
            calibration_steps=_CALIBRATION_STEPS,
        )
        return cnn, _IMAGE_FEATURES


def fitting_convolutions(side: int) -> tuple[tuple[int, int, int], ...]:
    """(channels, kernel, stride) of each layer, until the shorter side is 8 or less."""
    layers = [(16, 8, 4) if side >= _LARGE_SIDE else (16, 4, 2) if side > 16 else (16, 3, 1)]
    while (side := (side - layers[-1][1]) // layers[-1][2] + 1) > _FINAL_SIDE:
        layers.append((32, 4, 2))
    return tuple(layers)
