"""The convolutional encoder."""

from typing import Annotated, Literal

import torch
from gymnasium.spaces import Box
from torch import Tensor, nn

from rlgrad.config.annotations import WIDTH, Count
from rlgrad.envs.spaces import holds_bytes
from rlgrad.errors import InputError
from rlgrad.nets.layers import orthogonal
from rlgrad.nets.pixels import Motion, SubtractBackground, UnitScale, channels_first, image_shape

Input = Literal["unit_scale", "subtract_background", "subtract_channel_backgrounds", "motion"]


class CNN(nn.Module):
    """Convolutions, each given as (channels, kernel, stride), then one linear layer."""

    def __init__(
        self,
        space: Box,
        *,
        convolutions: Annotated[tuple[tuple[Count, Count, Count], ...], WIDTH],
        hidden: Annotated[Count, WIDTH],
        layer_norm: bool,
        input: Input,
        calibration_steps: Count = 1600,
    ) -> None:
        super().__init__()
        depth, height, width = shape = image_shape(space, "A CNN")
        # Only bytes are shades of a picture. Floats go in as they are.
        self.input: nn.Module = nn.Identity()
        if holds_bytes(space) and input == "unit_scale":
            self.input = UnitScale()
        elif holds_bytes(space):
            is_stack = input != "subtract_channel_backgrounds" and space.shape == shape
            layer = Motion if is_stack and input == "motion" else SubtractBackground
            self.input = layer(shape[1:] if is_stack else shape, calibration_steps)
        self.convolutions = nn.Sequential()
        for channels, kernel, stride in convolutions:
            if kernel > min(height, width):
                raise InputError(
                    f"Images of {shape[1]}x{shape[2]} are too small for these "
                    "network.convolutions. Use network=auto, or on Atari raise env.frame_size."
                )
            self.convolutions.append(orthogonal(nn.Conv2d(depth, channels, kernel, stride)))
            self.convolutions.append(nn.ReLU(inplace=True))
            depth = channels
            height, width = (height - kernel) // stride + 1, (width - kernel) // stride + 1
        self.dense = nn.Sequential(
            orthogonal(nn.Linear(depth * height * width, hidden)),
            nn.LayerNorm(hidden) if layer_norm else nn.Identity(),
            nn.ReLU(),
        )
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, obs: Tensor) -> Tensor:
        images = channels_first(obs)
        # Bytes are the cheapest to reorder, but a background is subtracted fastest row by row.
        if isinstance(self.input, UnitScale):
            images = images.contiguous(memory_format=torch.channels_last)
        maps = self.convolutions(self.input(images).contiguous(memory_format=torch.channels_last))
        # Flattened in the order in which it lies in memory, which saves a copy.
        features: Tensor = self.dense(maps.permute(0, 2, 3, 1).flatten(1))
        return features
