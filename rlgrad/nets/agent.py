"""The whole agent: raw observations in, an action distribution and a value out."""

import math
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from typing import Any

import torch
from gymnasium.spaces import Box, Discrete
from torch import Tensor, nn

from rlgrad.functional.distributions import Categorical, Distribution, Gaussian
from rlgrad.nets.layers import orthogonal
from rlgrad.nets.pixels import CalibratedInput

# Small heads start the policy near uniform and the value near zero.
_POLICY_GAIN = 0.01
_VALUE_GAIN = 0.1


class CategoricalHead(nn.Module):
    def __init__(self, features: int, space: Discrete) -> None:
        super().__init__()
        self.logits = orthogonal(nn.Linear(features, int(space.n)), _POLICY_GAIN)

    def forward(self, features: Tensor) -> Categorical:
        return Categorical(self.logits(features))


class GaussianHead(nn.Module):
    def __init__(self, features: int, space: Box) -> None:
        super().__init__()
        self.mean = orthogonal(nn.Linear(features, math.prod(space.shape)), _POLICY_GAIN)
        self.log_std = nn.Parameter(torch.zeros(space.shape))

    def forward(self, features: Tensor) -> Gaussian:
        return Gaussian(self.mean(features).view(-1, *self.log_std.shape), self.log_std)


class Agent(nn.Module):
    """An encoder with a policy head and a value head. `shared=False` gives each its own."""

    def __init__(
        self,
        make_encoder: Callable[[], nn.Module],
        example_obs: Tensor,
        action_space: Box | Discrete,
        shared: bool,
        has_values: bool = True,
    ) -> None:
        super().__init__()
        self.bf16 = False
        self.encoder = make_encoder()
        self.value_encoder = make_encoder() if has_values and not shared else None
        with torch.no_grad():
            features = self.encoder(example_obs).shape[-1]
        self.policy_head = (
            CategoricalHead(features, action_space)
            if isinstance(action_space, Discrete)
            else GaussianHead(features, action_space)
        )
        self.value_head = orthogonal(nn.Linear(features, 1), _VALUE_GAIN) if has_values else None

    def forward(self, obs: Tensor) -> tuple[Distribution, Tensor]:
        """[B, *observation] -> a distribution for each, and values [B] (zeros without a head)."""
        features = self._encode(self.encoder, obs)
        policy = self.policy_head(features)
        if self.value_head is None:
            return policy, features.new_zeros(obs.shape[0])
        if self.value_encoder is not None:
            features = self._encode(self.value_encoder, obs)
        return policy, self.value_head(features).squeeze(-1)

    def _encode(self, encoder: nn.Module, obs: Tensor) -> Tensor:
        with torch.autocast(obs.device.type, torch.bfloat16) if self.bf16 else nullcontext():
            features: Tensor = encoder(obs)
        return features.float()  # the heads stay in fp32: PPO's ratio needs precise probabilities

    @property
    def device(self) -> torch.device:
        return next(self.policy_head.parameters()).device

    def fits(self, weights: Mapping[str, Any]) -> bool:
        def shapes(state: Mapping[str, Any]) -> dict[str, Any]:
            return {name: getattr(value, "shape", None) for name, value in state.items()}

        return shapes(weights) == shapes(self.state_dict())

    @property
    def calibration_steps(self) -> int:
        return max((layer.calibration_steps for layer in self._calibrated_inputs()), default=0)

    def calibrate(self, obs: Tensor) -> None:
        for layer in self._calibrated_inputs():
            layer.calibrate(obs)

    def _calibrated_inputs(self) -> list[CalibratedInput]:
        return [layer for layer in self.modules() if isinstance(layer, CalibratedInput)]
