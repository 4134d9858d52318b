"""The whole agent: raw observations in, an action distribution and a value out."""

import math
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rlgrad.config.schema import AutoChoice, NetworkConfig
from rlgrad.config.types import State
from rlgrad.envs.converter import SpaceConverter
from rlgrad.envs.host.wrappers import Statistics
from rlgrad.envs.spec import EnvSpaces
from rlgrad.errors import InputError
from rlgrad.functional.distributions import Distribution
from rlgrad.nets import mlp
from rlgrad.nets.cnn import CalibratedInput
from rlgrad.nets.encoders import build_encoders, initialize_as_torch_does, orthogonal, shapes
from rlgrad.nets.heads import Picks, apply_temperature, policy_head
from rlgrad.nets.inputs import Inputs, Obs, viewed
from rlgrad.nets.items import Items
from rlgrad.nets.memory import MEMORIES, Memory

_VALUE_GAIN = 0.1  # a small head starts the value near zero


class Agent(nn.Module):
    """The network: inputs -> encoder -> memory, if any -> a policy head and a value head.

    Unless `network.shared`, the value has an encoder and a memory of its own.

    An encoder's class may declare two things. `wants_normalized_input = True` turns
    `env.normalize_observations=auto` on. `is_recordable = False` says that on a CPU its forward
    pass cannot be traced once and replayed, or would gain nothing by that.
    """

    def __init__(
        self,
        spaces: EnvSpaces,
        network: NetworkConfig,
        has_values: bool,
        *,
        normalize_observations: bool | AutoChoice,
        normalize_rewards: bool,
        scale_actions: bool,
        items: Items | None = None,
    ) -> None:
        super().__init__()
        self.items = items or Items.of(spaces, network)  # None, unless the network reads a set
        self._rebuild = (
            partial(
                Agent,
                network=network,
                has_values=has_values,
                normalize_observations=normalize_observations,
                normalize_rewards=normalize_rewards,
                scale_actions=scale_actions,
            )
            if self.items
            else None
        )
        self.spaces = spaces
        self.converter = SpaceConverter(spaces)
        self.temperature = 1.0  # that the policy's weights hold
        self.greedy: bool | None = False  # how the finished agent acts. None: it was not recorded.
        self.env_statistics: Statistics = {}  # of the environment's wrappers, as the agent saw them
        self.sequence_length = network.sequence_length if network.memory else None
        self._bf16 = False
        if normalize_observations == "auto":  # a user's own network may rely on the raw values
            normalize_observations = getattr(network.locate(), "wants_normalized_input", False)
        bytes_only = network.images == "bytes"
        self.inputs = Inputs(
            self.converter, normalize_observations, bytes_only, spaces.frame_stack, self.items
        )
        # The rollouts that were measured, and the size of a return, in which the critic counts.
        self.return_scale = nn.Buffer(torch.zeros(2).double()) if normalize_rewards else None

        if network.policy_keys is None:
            network = network.changed(policy_keys=spaces.policy_keys)
        towers = build_encoders(network, self.inputs, has_values)
        encoders, self.views, widths = zip(*towers, strict=True)
        for encoder in encoders:
            # Beside one-hot inputs alone, the biases would make all states look alike.
            if isinstance(encoder, mlp.Auto) and self.inputs.normalizes:
                encoder.spread_first_layer(is_policy=encoder is encoders[0])
        has_two_towers = len(towers) == 2
        self.encoder = encoders[0]
        self.value_encoder = encoders[1] if has_two_towers else None
        self.memory: Memory | None = None
        self.value_memory: Memory | None = None
        self.state_size = self.inputs.state_size
        if network.memory:
            self.memory = MEMORIES[network.memory](network, widths[0])
            if has_two_towers:
                self.value_memory = MEMORIES[network.memory](network, widths[1])
            self.state_size += len(towers) * self.memory.state_size
            widths = tuple(width + network.memory_size for width in widths)

        # Such a critic can judge a whole rollout at once, which is faster than step by step.
        self.has_separate_critic = has_two_towers and not network.memory
        picks = self._picks()
        self._picked = picks.items.name if picks else None  # the table, if the action picks from it
        self.width = widths[0] + (math.prod(picks.rows.shape) if picks else 0)
        std = network.action_std
        names = spaces.action_names if network.joystick else None
        self.policy_head = policy_head(
            widths[0],
            spaces.action_space,
            std,
            scale_actions,
            names,
            smooth=network.smooth_choices,
            picks=picks,
        )
        self.value_head: Any = (
            orthogonal(nn.Linear(widths[-1], 1), _VALUE_GAIN) if has_values else None
        )
        if np.any(getattr(self.policy_head, "origin", 0)):
            self.converter.action_origin = self.policy_head.origin
        if network.init == "uniform":
            initialize_as_torch_does(self)
        # Until a first reward gives the returns a size, any value but zero would pass for a signal.
        if self.value_head is not None and normalize_rewards:
            nn.init.zeros_(self.value_head.weight)
            nn.init.zeros_(self.value_head.bias)

    def _picks(self) -> Picks | None:
        if self.items is None or not any(self.items.picks):
            return None
        if self.views[0] is not None and self.items.name not in self.views[0]:
            raise InputError(
                f"The action picks one of '{self.items.name}', which the policy does not see. "
                "Add it to network.policy_keys, or use network.picks_items=false."
            )
        return Picks(self.items, self.inputs.box(self.items.name), self.encoder.item_hidden)

    def with_slots(self, slots: int) -> "Agent":
        """Return an agent for a set of this many slots, which shares its weights with this one."""
        if self.items is None or self._rebuild is None:
            raise InputError("Only an agent with network=set can take another number of slots.")
        if slots < 1:
            raise InputError(f"A set cannot have {slots} slots. Give it 1 or more.")
        if slots == self.items.slots:
            return self
        spaces = self.items.resized(self.spaces, slots)
        with torch.random.fork_rng(devices=[]):
            twin = self._rebuild(spaces, items=replace(self.items, slots=slots))
        twin.place(self.device.type, "bf16" if self._bf16 else "fp32")
        twin.restore(self.saved())
        twin.load_state_dict(self.state_dict(keep_vars=True), assign=True)
        return twin.train(self.training)

    def fitted_to(self, env: Any) -> "Agent":
        """Return the agent for the slots of that environment. Most agents return themselves."""
        return self if self.items is None else self.with_slots(self.items.slots_in(env))

    def place(self, device: str, precision: str) -> None:
        """Move the agent to the device on which it computes, in that precision."""
        if device == "mps":  # which has no float64
            self.float()
            self.converter.avoid_float64()
        self.to(device)
        self._bf16 = precision == "bf16"

    def forward(self, obs: Tensor, mask: Tensor | None = None) -> tuple[Distribution, Tensor]:
        """Return the policy and the values at the start of an episode."""
        return self.advance(obs, mask, None)[:2]

    def advance(
        self,
        obs: Tensor | list[Tensor],
        mask: Tensor | None,
        state: Tensor | None,
        critic: bool = True,
    ) -> tuple[Distribution, Tensor, Tensor]:
        """Return the policy, the values ([B], zeros without a head) and the next state.

        Args:
            obs: [B, *packed observation], or a list of its parts.
            mask: [B, choices], true where allowed.
            state: [B, state_size], the memory before each sample. None is an episode's start.
            critic: if false, a separate critic is left out, and the values are zeros.
        """
        towers = 1 if self.has_separate_critic and not critic else 2
        features, state = self.encode(obs, state, None, towers)
        return *self.decide(features, mask), state

    def encode(
        self,
        obs: Tensor | list[Tensor],
        state: Tensor | None,
        starts: Tensor | None,
        towers: int = 2,
    ) -> tuple[list[Tensor], Tensor]:
        """Return the policy's features [B, width], then any of the critic's; and the next state.

        With `starts`, [B], the samples are sequences, and there is no next state.
        """
        if state is None:
            state = torch.zeros(
                obs[0].shape[0] if isinstance(obs, list) else obs.shape[0],
                self.state_size,
                device=self.device,
            )
        seen, past = self.inputs(obs, state[:, : self.inputs.state_size])
        pairs = zip((self.encoder, self.value_encoder), self.views[:towers], strict=False)
        features = [self._encode(encoder, viewed(seen, view)) for encoder, view in pairs]
        if self.memory is not None:
            features, state = self._remember(features, state[:, self.inputs.state_size :], starts)
            past = torch.cat([past, state], 1)
        if self._picked is not None:  # the head scores each row, which a shared critic must not see
            rows = seen[self._picked] if isinstance(seen, dict) else seen
            critics = features[1:] if len(self.views) == 2 else features
            features = [torch.cat([features[0], rows.flatten(1)], 1), *critics]
        return features, past

    def decide(self, features: list[Tensor], mask: Tensor | None) -> tuple[Distribution, Tensor]:
        """Return the policy and the values for the features that `encode` gave."""
        policy = self.policy_head(features[0], mask)
        if self.value_head is None or len(features) < len(self.views):
            return policy, features[0].new_zeros(features[0].shape[0])
        return policy, self.value_head(features[-1]).squeeze(-1)

    def separate_values(self, obs: Tensor, state: Tensor) -> Tensor:
        """Return the values, [B], by a separate critic alone."""
        seen = viewed(self.inputs(obs, state)[0], self.views[1])
        values: Tensor = self.value_head(self._encode(self.value_encoder, seen))
        return values.squeeze(-1)

    def _encode(self, encoder: Any, seen: Obs) -> Tensor:
        with (
            torch.autocast(self.device.type, torch.bfloat16, cache_enabled=False)
            if self._bf16
            else nullcontext()
        ):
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
        """The device that holds the weights."""
        device: torch.device = next(self.policy_head.parameters()).device
        return device

    def set_temperature(self, temperature: float) -> None:
        """Change the policy's weights so that they hold this temperature."""
        if temperature != self.temperature:
            apply_temperature(self.policy_head, temperature / self.temperature)
            self.temperature = temperature

    def saved(self) -> State:
        """Return all that a checkpoint needs in order to act as this agent does."""
        saved: State = {
            "agent": self.state_dict(),
            "interface": self.spaces.saved(),
            "action_origin": self.converter.action_origin,
            "env_statistics": self.env_statistics,
            "temperature": self.temperature,
        }
        if self.greedy is not None:
            saved["greedy"] = self.greedy
        return saved

    def restore(self, saved: State) -> None:
        """Become the agent that `saved` came from."""
        self.load_state_dict(saved["agent"])
        self.converter.action_origin = saved["action_origin"]
        self.env_statistics = saved["env_statistics"]
        self.temperature = saved["temperature"]
        self.greedy = saved.get("greedy")

    def fits(self, weights: State) -> bool:
        """Return whether a state dict has the names and the shapes of this agent's."""
        return shapes(weights) == shapes(self.state_dict())

    @property
    def calibration_steps(self) -> int:
        """How many steps of untrained play the input layers want to measure."""
        return max((layer.calibration_steps for layer in self._calibrated_inputs()), default=0)

    @torch.no_grad()
    def calibrate(self, obs: Tensor, state: Tensor) -> None:
        """Show each layer that measures its input what reaches it."""

        def measure(layer: CalibratedInput, inputs: tuple[Any, ...]) -> None:
            layer.calibrate(*inputs)

        with ExitStack() as hooks:
            for layer in self._calibrated_inputs():
                hooks.enter_context(layer.register_forward_pre_hook(measure))
            self.advance(obs, None, state)

    def _calibrated_inputs(self) -> list[CalibratedInput]:
        return [layer for layer in self.modules() if isinstance(layer, CalibratedInput)]
