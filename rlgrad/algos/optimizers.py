"""Making the optimizer, and one vector of all gradients."""

import inspect

import torch
from torch import Tensor, nn

from rlgrad.config.schema import OptimizerConfig
from rlgrad.errors import InputError


def joined_gradients(parameters: list[nn.Parameter]) -> Tensor:
    """One vector that holds every `.grad`, so that zeroing, clipping and sharing are one call."""
    joined, start = parameters[0].new_zeros(sum(p.numel() for p in parameters)), 0
    for parameter in parameters:
        strides = torch.empty_like(parameter).stride()
        parameter.grad = joined.as_strided(parameter.shape, strides, start)
        start += parameter.numel()
    return joined


def build_optimizer(
    config: OptimizerConfig, parameters: list[nn.Parameter]
) -> torch.optim.Optimizer:
    accepted = inspect.signature(config.locate()).parameters
    fastest = next(({name: True} for name in ("fused", "foreach") if name in accepted), {})
    try:
        optimizer = config.build(parameters, lr=config.lr, **fastest)
    except ValueError as error:
        raise InputError(f"An optimizer setting is out of range. {error}") from None
    if not isinstance(optimizer, torch.optim.Optimizer):
        raise InputError(f"optimizer._target_={config.target} should make a torch Optimizer.")
    return optimizer
