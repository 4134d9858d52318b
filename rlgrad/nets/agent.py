"""The whole agent: raw observations in, an action distribution and a value out."""

from collections.abc import Mapping
from contextlib import ExitStack, nullcontext
from typing import Any

import gymnasium as gym
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from rlgrad.config.schema import Auto, NetworkConfig
from rlgrad.envs.spaces import Packing, holds_bytes
from rlgrad.envs.statistics import Statistics
from rlgrad.errors import InputError
from rlgrad.functional.distributions import Distribution
from rlgrad.nets.heads import CategoricalHead, GaussianHead
from rlgrad.nets.inputs import Inputs, Seen
from rlgrad.nets.layers import initialize_as_torch_does, is_lazy, orthogonal
from rlgrad.nets.memory import Memory
from rlgrad.nets.normalizer import Normalizer
from rlgrad.nets.pixels import CalibratedInput
from rlgrad.system.hardware import is_convolutional

_VALUE_GAIN = 0.1  # a small head starts the value near zero


class Agent(nn.Module):
    """inputs -> encoder -> memory, if any -> a policy head and a value head.

    Unless `network.shared`, the value has an encoder and a memory of its own.
    """

    def __init__(
        self,
        observations: gym.Space[Any],
        actions: gym.Space[Any],
        network: NetworkConfig,
        has_values: bool,
        *,
        normalize_observations: bool | Auto,
        normalize_rewards: bool,
        scale_actions: bool,
        legacy: bool = False,
    ) -> None:
        super().__init__()
        self._bf16 = False
        self.env_statistics: Statistics = {}  # of the environment's wrappers, as the agent saw them
        self.sequence_length = network.sequence_length if network.memory else None
        if normalize_observations == "auto":  # a user's own network may rely on the raw values
            normalize_observations = network.target.startswith("rlgrad.")
        self.inputs = Inputs(observations, normalize_observations, legacy)
        self.returns = Normalizer((), legacy) if normalize_rewards else None

        self.encoder: nn.Module = network.build(self.inputs.space)
        blank = self.inputs(blank_observations(observations, 2))
        features = _count_features(self.encoder, network.target, blank)
        shared = is_convolutional(self.encoder) if network.shared == "auto" else network.shared
        is_split = has_values and not shared
        self.value_encoder = network.build(self.inputs.space) if is_split else None
        if self.value_encoder is not None and is_lazy(self.value_encoder):
            _count_features(self.value_encoder, network.target, blank)  # which makes its weights
        self.memory = self.value_memory = None
        if kind := network.memory:
            self.memory = Memory(kind, features, network.memory_size)
            self.value_memory = Memory(kind, features, network.memory_size) if is_split else None
            features += network.memory_size
        self.state_size = self.memory.state_size * (1 + is_split) if self.memory else 0

        self.policy_head = (
            GaussianHead(features, actions, network.action_std, scale_actions, legacy)
            if isinstance(actions, gym.spaces.Box)
            else CategoricalHead(features, actions)
        )
        self.value_head = orthogonal(nn.Linear(features, 1), _VALUE_GAIN) if has_values else None
        if network.init == "uniform":
            initialize_as_torch_does(self)

    def place(self, device: str, precision: str) -> None:
        (self.float() if device == "mps" else self).to(device)  # which has no float64
        self._bf16 = precision == "bf16"

    def forward(self, obs: Tensor, mask: Tensor | None = None) -> tuple[Distribution, Tensor]:
        """The policy and the values at the start of an episode."""
        return self.advance(obs, mask, None)[:2]

    def advance(
        self, obs: Tensor, mask: Tensor | None, state: Tensor | None, starts: Tensor | None = None
    ) -> tuple[Distribution, Tensor, Tensor]:
        """A distribution for each sample, values [B] (zeros without a head) and the next state.

        Args:
            obs: [B, *observation]
            mask: [B, choices], true where allowed.
            state: [B, state_size], the memory before each sample. None is an episode's start.
            starts: [B]. If given, the samples are sequences, and there is no next state.
        """
        seen = self.inputs(obs)
        encoders = (self.encoder, self.value_encoder)
        features = [self._encode(encoder, seen, obs) for encoder in encoders if encoder is not None]
        if state is None:
            state = features[0].new_zeros(obs.shape[0], self.state_size)
        if self.memory is not None:
            features, state = self._remember(features, state, starts)
        policy = self.policy_head(features[0], mask)
        if self.value_head is None:
            return policy, features[0].new_zeros(obs.shape[0]), state
        return policy, self.value_head(features[-1]).squeeze(-1), state

    def _encode(self, encoder: nn.Module, seen: Seen, obs: Tensor) -> Tensor:
        with torch.autocast(obs.device.type, torch.bfloat16) if self._bf16 else nullcontext():
            features: Tensor = encoder(seen)
        return features.float()  # the heads stay in fp32: PPO's ratio needs precise probabilities

    def _remember(
        self, features: list[Tensor], state: Tensor, starts: Tensor | None
    ) -> tuple[list[Tensor], Tensor]:
        memories = [memory for memory in (self.memory, self.value_memory) if memory is not None]
        parts = zip(memories, features, state.chunk(len(memories), 1), strict=True)
        if starts is not None:
            return [memory.unroll(x, part, starts) for memory, x, part in parts], state
        outputs, states = zip(*(memory.step(x, part) for memory, x, part in parts), strict=True)
        return list(outputs), torch.cat(states, 1)

    @property
    def device(self) -> torch.device:
        return next(self.policy_head.parameters()).device

    def in_env_units(self, actions: Tensor) -> NDArray[Any]:
        array: NDArray[Any] = actions.cpu().numpy()
        return array + self.policy_head.origin if array.dtype.kind == "f" else array

    def saved(self) -> dict[str, Any]:
        """All that a checkpoint needs in order to act as this agent does."""
        measured = {"origin": self.inputs.origin, "env_statistics": self.env_statistics}
        return {"agent": self.state_dict(), **measured}

    def restore(self, saved: Mapping[str, Any], strict: bool = True) -> None:
        self.load_state_dict(saved["agent"], strict)
        self.inputs.origin = saved.get("origin")  # earlier runs have neither
        self.env_statistics = saved.get("env_statistics", {})

    def fits(self, weights: Mapping[str, Any]) -> bool:
        return shapes(weights) == shapes(self.state_dict())

    @property
    def calibration_steps(self) -> int:
        return max((layer.calibration_steps for layer in self._calibrated_inputs()), default=0)

    @torch.no_grad()
    def calibrate(self, obs: Tensor) -> None:
        """Each layer that measures its input is shown what reaches it."""

        def measure(layer: CalibratedInput, inputs: tuple[Any, ...]) -> None:
            layer.calibrate(*inputs)

        with ExitStack() as hooks:
            for layer in self._calibrated_inputs():
                hooks.enter_context(layer.register_forward_pre_hook(measure))
            self(obs)

    def _calibrated_inputs(self) -> list[CalibratedInput]:
        return [layer for layer in self.modules() if isinstance(layer, CalibratedInput)]


@torch.no_grad()
def _count_features(encoder: Any, name: str, two_observations: Seen) -> int:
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


def shapes(weights: Mapping[str, Any]) -> dict[str, Any]:
    return {name: getattr(value, "shape", None) for name, value in weights.items()}


def blank_observations(space: gym.Space[Any], count: int) -> Tensor:
    kind = torch.uint8 if holds_bytes(space) else torch.float32
    return torch.zeros(count, *Packing(space).shape, dtype=kind)
