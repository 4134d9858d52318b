"""An agent at play in several environments."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from rlgrad.envs.base import Envs, Step
from rlgrad.nets.agent import Agent
from rlgrad.rollout.storage import Decision
from rlgrad.system.torch_settings import to_device


class Actor:
    """Chooses each column's action, and keeps what the agent remembers of each episode.

    Without a generator, it takes the most likely actions. `capture` makes CUDA graphs.
    """

    def __init__(
        self,
        agent: Agent,
        envs: Envs,
        generator: torch.Generator | None,
        capture: Callable[..., Any] | None = None,
    ) -> None:
        self._agent = agent
        self._envs = envs
        self._generator = generator
        self._device = agent.device
        self._decide = capture(self.decide, generators=[generator]) if capture else self.decide
        self._values = capture(self.values) if capture else self.values
        envs.use_converter(agent.converter)
        self.state = torch.zeros(envs.num_columns, agent.state_size, device=self._device)
        self._next_state = self.state
        # The last actions and their log-probabilities, which a pending column keeps.
        self.pending_decision: dict[str, Tensor] = {}

    def observe(self) -> Tensor:
        """Return the current observations, packed and on the agent's device."""
        return to_device(self._envs.observe(), self._device)

    def decide(self, obs: Tensor, mask: Tensor, state: Tensor) -> tuple[Tensor, ...]:
        """Return the actions, their log-probabilities, the values and the next state.

        It changes nothing but the generator, so it can be recorded.
        """
        policy, values, state = self._agent.advance(obs, mask, state, critic=False)
        actions = policy.sample(self._generator) if self._generator else policy.mode()
        return actions, policy.log_prob(actions), values, state

    def values(self, obs: Tensor, state: Tensor) -> Tensor:
        """Return the critic's values."""
        if self._agent.has_separate_critic:
            return self._agent.separate_values(obs, state)
        return self._agent.advance(obs, None, state)[1]

    @torch.no_grad()
    def example(self) -> Decision:
        """Return a row with the shapes and types of those that `act` writes."""
        obs = self.observe()
        mask = to_device(self._envs.mask, self._device)
        policy, values, _ = self._agent.advance(obs, None, self.state, critic=False)
        return Decision(obs, mask, self.state, policy.mode(), values, values, values)

    def act(self, row: Decision | None = None) -> Tensor:
        """Return the actions for the current observations, and write the decision into `row`."""
        obs = self.observe()
        mask = to_device(self._envs.mask, self._device)
        actions, log_probs, values, self._next_state = self._decide(obs, mask, self.state)
        if self._envs.pending is not None:
            pending = self._envs.pending.to(self._device)
            decision = {"actions": actions, "log_probs": log_probs}
            for name, earlier in self.pending_decision.items():
                decision[name][pending] = earlier[pending]
            self.pending_decision = decision
        if row is not None:
            decided = (obs, mask, self.state, actions, log_probs, values)
            for place, tensor in zip(row, decided, strict=False):
                place.copy_(tensor)
        return actions

    def write_final_values(self, step: Step, row: Decision) -> None:
        """Write the value of the true last observation, where a step was truncated."""
        converter = self._agent.converter
        if not step.truncated.is_cpu:  # a GPU computes all sooner than it says which are needed
            obs = converter.pack(self._envs.final_obs).to(self._device)
            row.final_values.copy_(self._values(obs, self._next_state))
        elif step.truncated.any():
            cut = step.truncated.nonzero().squeeze(1)
            obs = converter.pack([part[cut] for part in self._envs.final_obs])
            cut = to_device(cut, self._device)
            row.final_values[cut] = self.values(to_device(obs, self._device), self._next_state[cut])

    def follow(self, step: Step) -> None:
        """Move the memory on in each column that took the step, and clear it for a new episode."""
        if self._agent.state_size:
            stepped = step.valid.to(self._device)[:, None]
            ended = step.episode_over.to(self._device)[:, None]
            state = torch.where(stepped, self._next_state, self.state)
            self.state.copy_(state.masked_fill(ended, 0))

    def batched_values(self, obs: Tensor, states: Tensor, size: int) -> Tensor:
        """Return the values of [T, N] observations, computed `size` at a time."""
        chunks = (tensor.flatten(0, 1).split(size) for tensor in (obs, states))
        return torch.cat(list(map(self._values, *chunks))).view(obs.shape[:2])
