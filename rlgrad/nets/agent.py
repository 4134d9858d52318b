"""The whole agent: raw observations in, an action distribution and a value out."""

from collections.abc import Mapping
from contextlib import ExitStack, nullcontext
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from rlgrad.config.schema import Auto, NetworkConfig
from rlgrad.envs.host.wrapper_state import Statistics
from rlgrad.envs.spec import EnvSpaces
from rlgrad.functional.distributions import Distribution
from rlgrad.nets.cnn import CalibratedInput
from rlgrad.nets.encoders import build_encoders, viewed
from rlgrad.nets.heads import policy_head
from rlgrad.nets.inputs import Inputs, Normalizer, Obs
from rlgrad.nets.layers import initialize_as_torch_does, orthogonal, shapes
from rlgrad.nets.recurrent import Memory

_VALUE_GAIN = 0.1  # a small head starts the value near zero


class Agent(nn.Module):
    """inputs -> encoder -> memory, if any -> a policy head and a value head.

    Unless `network.shared`, the value has an encoder and a memory of its own.
    """

    def __init__(
        self,
        interface: EnvSpaces,
        network: NetworkConfig,
        has_values: bool,
        *,
        normalize_observations: bool | Auto,
        normalize_rewards: bool,
        scale_actions: bool,
        legacy: bool = False,
    ) -> None:
        super().__init__()
        self.interface, self._bf16 = interface, False
        self.env_statistics: Statistics = {}  # of the environment's wrappers, as the agent saw them
        self.sequence_length = network.sequence_length if network.memory else None
        if normalize_observations == "auto":  # a user's own network may rely on the raw values
            normalize_observations = network.target.startswith("rlgrad.")
        self.inputs = Inputs(interface.observation_space, normalize_observations, legacy)
        self.returns = Normalizer((), legacy) if normalize_rewards else None

        encoders, self.views, widths = zip(
            *build_encoders(network, self.inputs, has_values), strict=True
        )
        self.encoder, self.value_encoder = (*encoders, None)[:2]
        kind, size = network.memory, network.memory_size
        memories = [Memory(kind, width, size) for width in widths] if kind else []
        self.memory, self.value_memory = (*memories, None, None)[:2]
        self.state_size = sum(memory.state_size for memory in memories)
        self.width, value_width = (widths[i] + size * bool(kind) for i in (0, -1))

        actions, std = interface.action_space, network.action_std
        self.policy_head = policy_head(self.width, actions, std, scale_actions, legacy)
        self.value_head = orthogonal(nn.Linear(value_width, 1), _VALUE_GAIN) if has_values else None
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
        features, state = self.encode(obs, state, starts)
        return *self.decide(features, mask), state

    def encode(
        self, obs: Tensor, state: Tensor | None, starts: Tensor | None, critic: bool = True
    ) -> tuple[list[Tensor], Tensor]:
        """The policy's features [B, width], then any of the critic's own; and the next state."""
        seen = self.inputs(obs)
        pairs = zip((self.encoder, self.value_encoder), self.views[: 1 + critic], strict=False)
        features = [self._encode(encoder, viewed(seen, view), obs) for encoder, view in pairs]
        if state is None:
            state = features[0].new_zeros(obs.shape[0], self.state_size)
        return (features, state) if self.memory is None else self._remember(features, state, starts)

    def decide(self, features: list[Tensor], mask: Tensor | None) -> tuple[Distribution, Tensor]:
        policy = self.policy_head(features[0], mask)
        if self.value_head is None:
            return policy, features[0].new_zeros(features[0].shape[0])
        return policy, self.value_head(features[-1]).squeeze(-1)

    def _encode(self, encoder: Any, seen: Obs, obs: Tensor) -> Tensor:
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
        device: torch.device = next(self.policy_head.parameters()).device
        return device

    def in_env_units(self, actions: Tensor) -> NDArray[Any]:
        array: NDArray[Any] = actions.cpu().numpy()
        return array + self.policy_head.origin if array.dtype.kind == "f" else array

    def saved(self) -> dict[str, Any]:
        """All that a checkpoint needs in order to act as this agent does."""
        measured = {"origin": self.inputs.origin, "env_statistics": self.env_statistics}
        return {"agent": self.state_dict(), "interface": self.interface.saved(), **measured}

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
