"""The fully connected encoder."""

import math

import numpy as np
from gymnasium.spaces import Box
from torch import Tensor, nn

from rlgrad.nets.layers import Activation, dense_layers
from rlgrad.nets.pixels import UnitScale
from rlgrad.options import Count


class MLP(nn.Module):
    """Flattens the observation. Bytes are divided by 255 first."""

    def __init__(self, space: Box, *, hidden: tuple[Count, ...], activation: Activation) -> None:
        super().__init__()
        self.input = UnitScale() if space.dtype == np.uint8 else nn.Identity()
        self.layers = nn.Sequential(*dense_layers([math.prod(space.shape), *hidden], activation))

    def forward(self, obs: Tensor) -> Tensor:
        # Not len(obs), which would fix the batch size of an export.
        features: Tensor = self.layers(self.input(obs).reshape(obs.shape[0], -1))
        return features
