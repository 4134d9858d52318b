"""Building encoders: the layers that they share, and one each for the policy and the critic."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, TypeVar

import torch
from gymnasium.spaces import Dict
from torch import Tensor, nn

from rlgrad.config.schema import NetworkConfig
from rlgrad.config.types import WIDTH, Count
from rlgrad.errors import InputError, suggest
from rlgrad.nets.inputs import Inputs, Obs, View, viewed
from rlgrad.system.device import is_convolutional

Widths = Annotated[tuple[Count, ...], WIDTH]
_Layer = TypeVar("_Layer", nn.Linear, nn.Conv2d)
_HIDDEN_GAIN = math.sqrt(2)


def orthogonal(layer: _Layer, gain: float = _HIDDEN_GAIN) -> _Layer:
    """Return the layer, with orthogonal weights of this gain and with biases of zero."""
    nn.init.orthogonal_(layer.weight, gain)
    assert layer.bias is not None
    nn.init.zeros_(layer.bias)
    return layer


def initialize_as_torch_does(network: nn.Module) -> None:
    """Draw the weights anew, uniformly within 1 / sqrt(inputs)."""
    for layer in network.modules():
        if isinstance(layer, nn.Linear | nn.Conv2d):
            layer.reset_parameters()


def is_lazy(module: nn.Module) -> bool:
    """Return whether some of its weights wait for a first input, as `nn.LazyLinear`'s do."""
    return any(map(nn.parameter.is_lazy, [*module.parameters(), *module.buffers()]))


def shapes(weights: Mapping[str, Any]) -> dict[str, Any]:
    """Return the shape of each entry of a state dict."""
    return {name: getattr(value, "shape", None) for name, value in weights.items()}


def build_encoders(
    network: NetworkConfig, inputs: Inputs, has_values: bool
) -> list[tuple[nn.Module, View, int]]:
    """Return each encoder with its view and its width. The critic has none if it shares."""
    policy_view, critic_view = (_view(network, key, inputs) for key in ("policy", "critic"))
    blank, _ = inputs(inputs.converter.blank(2), torch.zeros(2, inputs.state_size))

    def build(component: NetworkConfig, view: View) -> Any:
        space: Any = inputs.space
        return component.build(space if view is None else Dict([(n, space[n]) for n in view]))

    encoder = build(network, policy_view)
    width = _count_features(encoder, network.target, viewed(blank, policy_view))
    is_alike = policy_view == critic_view and network.critic_hidden is None
    shared = is_convolutional(encoder) if network.shared == "auto" else network.shared
    if has_values and network.shared is True and not is_alike:
        raise InputError(
            "network.shared=true gives the policy and the critic one encoder, so they cannot "
            "differ in their keys or sizes. Use network.shared=false."
        )
    if not has_values or (is_alike and shared):
        return [(encoder, policy_view, width)]
    if network.critic_hidden is not None:
        if not isinstance(network.options.get("hidden"), tuple):
            raise InputError("network.critic_hidden needs a list in network.hidden. Leave it out.")
        network = network.changed(hidden=network.critic_hidden)
    critic = build(network, critic_view)
    critic_width = width
    if is_lazy(critic) or not is_alike:  # the first input makes a lazy layer's weights
        critic_width = _count_features(critic, network.target, viewed(blank, critic_view))
    return [(encoder, policy_view, width), (critic, critic_view, critic_width)]


def _view(network: NetworkConfig, who: str, inputs: Inputs) -> View:
    """A key stands for all the parts inside it."""
    if (keys := getattr(network, f"{who}_keys")) is None:
        return None
    setting = f"network.{who}_keys"
    names = [part.name for part in inputs.converter.parts]
    if not isinstance(inputs.space, Dict):
        raise InputError(f"{setting} needs observations that are a Dict or a Tuple. Leave it out.")
    inside = {key: [n for n in names if f"{n}.".startswith(f"{key}.")] for key in keys}
    for key, found in inside.items():
        if not found:
            raise InputError(f"{setting}: the observations have no '{key}'. {suggest(key, names)}")
    if not keys:
        raise InputError(f"{setting} is empty. Name some of {', '.join(names)}, or use null.")
    chosen = {name for found in inside.values() for name in found}
    if inputs.items is not None and chosen & set(inputs.items.names):  # a table needs its mask
        chosen.update(inputs.items.names)
    view = [name for name in names if name in chosen]
    return None if view == names else view


@torch.no_grad()
def _count_features(encoder: Any, name: str, two_observations: Obs) -> int:
    if not isinstance(encoder, nn.Module):
        raise InputError(f"network._target_={name} should make a torch.nn.Module.")
    features = encoder.eval()(two_observations)
    encoder.train()
    if not isinstance(features, Tensor) or features.shape[:-1] != (2,):
        found = list(features.shape) if isinstance(features, Tensor) else type(features)
        raise InputError(
            f"network._target_={name} should return features of shape [batch, width], but "
            f"for a batch of 2 it returned {found}. rlgrad adds the heads itself."
        )
    return features.shape[-1]
