"""The fully connected encoder, and its variant with a CNN in front of each image."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, Literal

import torch
from gymnasium.spaces import Box, Dict
from torch import Tensor, nn
from torch.autograd import Function
from torch.utils._python_dispatch import is_in_torch_dispatch_mode

from rlgrad.envs.spaces import holds_bytes
from rlgrad.nets.cnn import CNN, UnitScale, image_shape
from rlgrad.nets.encoders import Widths, orthogonal
from rlgrad.nets.inputs import Image, Obs

Activation = Literal["relu", "tanh", "elu", "sigmoid"]
_MANY_NUMBERS = 2**14
_IMAGE_FEATURES = 256
_CALIBRATION_STEPS = 512
_LARGE_SIDE = 64  # from here on, the first convolution takes long strides
_FINAL_SIDE = 8


class _FastTanh(Function):
    """tanh(x) = 2 sigmoid(2x) - 1, which on a CPU is several times as fast as torch's own."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        ctx.mark_dirty(x.mul_(2).sigmoid_().mul_(2).sub_(1))
        ctx.save_for_backward(x)
        return x

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        return torch.ops.aten.tanh_backward(gradient, *ctx.saved_tensors)


class Tanh(nn.Module):
    """tanh, which may overwrite its input."""

    def forward(self, x: Tensor) -> Any:
        """Return tanh(x), by the form that is faster for its size."""
        is_large = not torch.compiler.is_exporting() and x.numel() >= _MANY_NUMBERS
        # A replay has a fast tanh of its own.
        if is_large and x.is_cpu and x.dtype == torch.float32 and not is_in_torch_dispatch_mode():
            return _FastTanh.apply(x)  # type: ignore[no-untyped-call]
        return x.tanh()


_ACTIVATIONS = {"relu": nn.ReLU, "tanh": Tanh, "elu": nn.ELU, "sigmoid": nn.Sigmoid}


def dense_layers(widths: Sequence[int], activation: Activation) -> list[nn.Module]:
    """Return a linear layer and an activation between each two neighbouring widths."""
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(widths):
        layers.append(orthogonal(nn.Linear(inputs, outputs)))
        layers.append(_ACTIVATIONS[activation]())
    return layers


class MLP(nn.Module):
    """Fully connected layers on all parts of the observation. Bytes are divided by 255 first."""

    wants_normalized_input = True
    is_recordable = True

    def __init__(self, space: Box | Dict, *, hidden: Widths, activation: Activation) -> None:
        super().__init__()
        boxes: list[Any] = list(space.values()) if isinstance(space, Dict) else [space]
        readers, widths = zip(*map(self.reader, boxes), strict=True)
        self.readers = nn.ModuleList(readers)
        if any(isinstance(reader, CNN) for reader in readers):
            self.is_recordable = False
        self.layers = nn.Sequential(*dense_layers([sum(widths), *hidden], activation))

    def reader(self, box: Box) -> tuple[nn.Module, int]:
        """Return the layer that comes first for one part, and how many numbers it gives."""
        return UnitScale() if holds_bytes(box) else nn.Identity(), math.prod(box.shape)

    def forward(self, obs: Obs) -> Tensor:
        """Return the features of a batch, [B, F]."""
        parts = obs.values() if isinstance(obs, dict) else [obs]
        # Not len(part), which would fix the batch size of an export.
        rows = [r(p).reshape(p.shape[0], -1) for r, p in zip(self.readers, parts, strict=True)]
        features: Tensor = self.layers(torch.cat(rows, 1) if len(rows) > 1 else rows[0])
        return features


class Auto(MLP):
    """An MLP that reads each image through a CNN which fits its size."""

    @torch.no_grad()
    def spread_first_layer(self, is_policy: bool) -> None:
        """Give tanh units bends all over the range of standardised inputs.

        With no biases a tanh network is odd, f(-x) = -f(x), and slow to learn a square or a
        product. With few inputs, orthogonal weights are so small that it is also nearly linear.
        A critic keeps those, since a smooth one guesses better about what it has not seen.
        """
        if any(isinstance(layer, Tanh) for layer in self.layers):
            first: Any = self.layers[0]
            first.bias.normal_()
            if is_policy:
                first.weight.mul_(max(1, first.out_features / first.in_features / 2) ** 0.5)

    def reader(self, box: Box) -> tuple[nn.Module, int]:
        """Return a CNN for an image, and else the same as an MLP does."""
        if not isinstance(box, Image):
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
    """Return (channels, kernel, stride) of each layer, until the shorter side is 8 or less."""
    layers = [(16, 8, 4) if side >= _LARGE_SIDE else (16, 4, 2) if side > 16 else (16, 3, 1)]
    while (side := (side - layers[-1][1]) // layers[-1][2] + 1) > _FINAL_SIDE:
        layers.append((32, 4, 2))
    return tuple(layers)
