"""Input layers for uint8 frames [B, stack, height, width]. What they measure is in buffers."""

import numpy as np
import torch
from gymnasium.spaces import Box
from torch import Tensor, nn

from rlgrad.errors import InputError


def image_shape(space: Box, network: str) -> tuple[int, int, int]:
    if space.dtype != np.uint8 or len(space.shape) != 3 or space.shape[0] > min(space.shape[1:]):
        raise InputError(
            f"{network} takes uint8 images of shape (channels, height, width), but the "
            f"observations are {space.dtype} of shape {space.shape}. Use network=mlp."
        )
    channels, height, width = space.shape
    return channels, height, width


class CalibratedInput(nn.Module):
    """An input layer that looks at `calibration_steps` of untrained play before training."""

    def __init__(self, calibration_steps: int) -> None:
        super().__init__()
        self.calibration_steps = calibration_steps

    def calibrate(self, frames: Tensor) -> None:
        raise NotImplementedError


class UnitScale(nn.Module):
    """x / 255"""

    def forward(self, frames: Tensor) -> Tensor:
        return frames.float().div_(255)


class SubtractBackground(CalibratedInput):
    """(x - the mean of that pixel) / (3 * one standard deviation for all pixels)

    What never moves becomes zero, so the few pixels that matter drive the first layer.
    """

    background: Tensor
    scale: Tensor

    def __init__(self, height: int, width: int, calibration_steps: int) -> None:
        super().__init__(calibration_steps)
        self.register_buffer("background", torch.zeros(height, width))
        self.register_buffer("scale", torch.tensor(255.0))

    def calibrate(self, frames: Tensor) -> None:
        variance, mean = torch.var_mean(frames[:, -1].float(), dim=0, correction=0)
        self.background.copy_(mean)
        # The floor is for a screen that stood still while it was measured.
        self.scale.copy_(3 * variance.mean().sqrt().clamp(min=1))

    def forward(self, frames: Tensor) -> Tensor:
        return frames.float().sub_(self.background).div_(self.scale)
