"""The convolutional encoder, and its input layers for frames [B, channels, height, width]."""

from typing import Annotated, Any, Literal

import torch
from gymnasium.spaces import Box
from torch import Tensor, nn

from rlgrad.config.types import WIDTH, Count, CountOrZero
from rlgrad.envs.spaces import holds_bytes
from rlgrad.errors import InputError
from rlgrad.nets.encoders import orthogonal

_STILL_GAIN = 0.25  # what stands still counts this much, and what moves counts in full
Input = Literal["unit_scale", "subtract_background", "subtract_channel_backgrounds", "motion"]


def image_shape(space: Any, network: str) -> tuple[int, int, int]:
    """Return the channels, height and width of a space that must be one image."""
    if not isinstance(space, Box) or len(space.shape) not in (2, 3, 4):
        found = f"of shape {space.shape}" if isinstance(space, Box) else "a Dict or a Tuple"
        raise InputError(
            f"{network} takes one image, but the observations are {found}. "
            "Use network=auto or network=mlp."
        )
    channels, height, width = channels_first(torch.empty(1, *space.shape, device="meta")).shape[1:]
    return channels, height, width


def channels_first(images: Tensor) -> Tensor:
    """Return [B, channels, height, width], with the channels of a stack joined.

    A frame has its channels on the shorter of its outer axes.
    """
    if images.dim() == 3:
        return images.unsqueeze(1)
    if images.shape[-1] < images.shape[-3]:
        images = images.movedim(-1, -3)
    return images.flatten(1, -3)


class CalibratedInput(nn.Module):
    """An input layer that looks at `calibration_steps` of untrained play before training."""

    def __init__(self, calibration_steps: int) -> None:
        super().__init__()
        self.calibration_steps = calibration_steps

    def calibrate(self, frames: Tensor) -> None:
        """Measure these frames."""
        raise NotImplementedError


class UnitScale(nn.Module):
    """x / 255"""

    def forward(self, frames: Tensor) -> Tensor:
        """Return the frames as numbers from 0 to 1."""
        return frames.float().div_(255)


class SubtractBackground(CalibratedInput):
    """(x - the mean of that pixel) / (3 * one standard deviation for all pixels)

    What never moves becomes zero, so the few pixels that matter drive the first layer.
    """

    def __init__(self, shape: tuple[int, ...], calibration_steps: int) -> None:
        """A shape without channels gives a stack of frames one background: that of the newest."""
        super().__init__(calibration_steps)
        self.background = nn.Buffer(torch.zeros(shape))
        self.scale = nn.Buffer(torch.tensor(255.0))

    def calibrate(self, frames: Tensor) -> None:
        """Measure each pixel's mean, and the deviation of all."""
        frames = frames[:, -1] if self.background.dim() == 2 else frames
        variance, mean = torch.var_mean(frames.float(), dim=0, correction=0)
        self.background.copy_(mean)
        # The floor is for a screen that stood still while it was measured.
        self.scale.copy_(3 * variance.mean().sqrt().clamp(min=1))

    def forward(self, frames: Tensor) -> Tensor:
        """Return the scaled frames without their background."""
        return frames.float().sub_(self.background).div_(self.scale)


class Motion(SubtractBackground):
    """Each older frame minus the next one, and a faint copy of the newest without its background.

    In a long game much of the screen drifts from how it began (bricks go, scores grow), and would
    drown out the small things that move.
    """

    def forward(self, frames: Tensor) -> Tensor:
        """Return the differences, and then the newest frame."""
        shades = frames.float()
        still = (shades[:, -1:] - self.background).mul_(_STILL_GAIN)
        return torch.cat([shades[:, :-1] - shades[:, 1:], still], 1).div_(self.scale)


class Columns(nn.Module):
    """Filters as tall as the maps slide sideways, and each keeps its max. [B, C, H, W] -> [B, F]

    "The enemy is right above me" is then one feature, wherever on the screen that happens.
    """

    def __init__(self, depth: int, height: int, filters: int) -> None:
        super().__init__()
        self.filters = orthogonal(nn.Conv2d(depth, filters, (height, 3), padding=(0, 1)))

    def forward(self, maps: Tensor) -> Tensor:
        """Return each filter's best match."""
        responses: Tensor = self.filters(maps)
        return responses.flatten(2).max(2).values.relu()


class CNN(nn.Module):
    """Convolutions, each given as (channels, kernel, stride), then one linear layer.

    That layer also gets `columns` features, which `Columns` finds in the first convolution's maps.
    """

    wants_normalized_input = True
    is_recordable = False  # on a CPU its time goes to the convolutions, which a replay cannot save

    def __init__(
        self,
        space: Box,
        *,
        convolutions: Annotated[tuple[tuple[Count, Count, Count], ...], WIDTH],
        hidden: Annotated[Count, WIDTH],
        layer_norm: bool,
        input: Input,
        calibration_steps: Count = 1600,
        columns: Annotated[CountOrZero, WIDTH] = 0,
    ) -> None:
        super().__init__()
        if columns and not convolutions:
            raise InputError("network.columns needs a convolution. Add one, or network.columns=0.")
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
        self.columns: Columns | None = None
        for channels, kernel, stride in convolutions:
            if kernel > min(height, width):
                raise InputError(
                    f"Images of {shape[1]}x{shape[2]} are too small for these "
                    "network.convolutions. Use network=auto, or on Atari raise env.frame_size."
                )
            self.convolutions.append(orthogonal(nn.Conv2d(depth, channels, kernel, stride)))
            self.convolutions.append(nn.ReLU(inplace=True))
            depth = channels
            height = (height - kernel) // stride + 1
            width = (width - kernel) // stride + 1
            if columns and self.columns is None:
                self.columns = Columns(depth, height, columns)
        self.dense = nn.Sequential(
            orthogonal(nn.Linear(depth * height * width + columns, hidden)),
            nn.LayerNorm(hidden) if layer_norm else nn.Identity(),
            nn.ReLU(),
        )
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, obs: Tensor) -> Tensor:
        """Return the features of a batch of images, [B, hidden]."""
        images = channels_first(obs)
        # Bytes are the cheapest to reorder, but a background is subtracted fastest row by row.
        if isinstance(self.input, UnitScale):
            images = images.contiguous(memory_format=torch.channels_last)
        maps = [self.input(images).contiguous(memory_format=torch.channels_last)]
        for layer in self.convolutions:
            maps.append(layer(maps[-1]))
        # Flattened in the order in which it lies in memory, which saves a copy.
        flat = maps[-1].permute(0, 2, 3, 1).flatten(1)
        if self.columns is not None:
            flat = torch.cat([flat, self.columns(maps[2])], 1)  # after the first ReLU
        features: Tensor = self.dense(flat)
        return features
