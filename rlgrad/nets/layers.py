"""Building blocks that the networks share."""

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Annotated, Any, Literal, TypeVar

from torch import nn

from rlgrad.config.types import WIDTH, Count

Widths = Annotated[tuple[Count, ...], WIDTH]
Activation = Literal["relu", "tanh", "elu", "sigmoid"]
_ACTIVATIONS = {"relu": nn.ReLU, "tanh": nn.Tanh, "elu": nn.ELU, "sigmoid": nn.Sigmoid}
_Layer = TypeVar("_Layer", nn.Linear, nn.Conv2d)
_HIDDEN_GAIN = math.sqrt(2)


def orthogonal(layer: _Layer, gain: float = _HIDDEN_GAIN) -> _Layer:
    nn.init.orthogonal_(layer.weight, gain)
    assert layer.bias is not None
    nn.init.zeros_(layer.bias)
    return layer


def initialize_as_torch_does(network: nn.Module) -> None:
    """Uniform within 1 / sqrt(inputs), in place of orthogonal."""
    for layer in network.modules():
        if isinstance(layer, nn.Linear | nn.Conv2d):
            layer.reset_parameters()


def dense_layers(widths: Sequence[int], activation: Activation) -> list[nn.Module]:
    """A linear layer and an activation between each two neighbouring widths."""
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(widths):
        layers.append(orthogonal(nn.Linear(inputs, outputs)))
        layers.append(_ACTIVATIONS[activation]())
    return layers


def is_lazy(module: nn.Module) -> bool:
    """Whether some of its weights wait for a first input, as `nn.LazyLinear`'s do."""
    return any(map(nn.parameter.is_lazy, [*module.parameters(), *module.buffers()]))


def shapes(weights: Mapping[str, Any]) -> dict[str, Any]:
    return {name: getattr(value, "shape", None) for name, value in weights.items()}
