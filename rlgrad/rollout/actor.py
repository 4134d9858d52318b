"""An agent at play in several environments."""

import numpy as np
import torch
from torch import Tensor

from rlgrad.envs.base import Envs, Step
from rlgrad.envs.simulators.values import merged
from rlgrad.nets.agent import Agent
from rlgrad.replay.replayer import Replayer
from rlgrad.rollout.storage import Decision
from rlgrad.system.torch_settings import to_device

_FEW_COLUMNS = 32  # a replay on all of them is faster than a plain call on one
_VALUES_AT_ONCE = 2048
# A GPU is idle with so few. These limits keep a pass smaller than a large run's gradient step.
_GPU_VALUES_AT_ONCE = 2**15
_GPU_NUMBERS_AT_ONCE = 2**22


class Actor:
    """Chooses each column's action, and keeps what the agent remembers of each episode.

    Without a generator, it takes the most likely actions.
    """

    def __init__(
        self, agent: Agent, envs: Envs, generator: torch.Generator | None, replayer: Replayer
    ) -> None:
        self._agent = agent
        self._envs = envs
        self._generator = generator
        self._device = agent.device
        envs.use_converter(agent.converter)
        # These stay in place, where a replay reads them.
        self._obs = self.observe()
        self._mask = to_device(envs.mask, self._device).clone()
        self.state = torch.zeros(envs.num_columns, agent.state_size, device=self._device)
        self._next_state = self.state.clone()
        self._decide = replayer.wrap("acting", self.decide, copies_results=False)
        self._step_values = replayer.wrap("a step's values", self.values)
        self._rollout_values = replayer.wrap("a rollout's values", self.values)
        is_near = envs.mask.device == self._device
        self._needs_packing = agent.converter.is_composite or not is_near
        self._has_masks = bool(self._mask.numel())
        # The last actions and their log-probabilities, which a pending column keeps.
        self.pending_decision: dict[str, Tensor] = {}

    def observe(self) -> Tensor:
        """Return the current observations, packed and on the agent's device."""
        return to_device(self._envs.observe(), self._device)

    def decide(self) -> tuple[Tensor, ...]:
        """Return the actions, their log-probabilities, the values and the next state.

        It changes nothing but the generator, so it can be recorded.
        """
        policy, values, state = self._agent.advance(self._obs, self._mask, self.state, critic=False)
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
        """Return the actions for the current observations, and write the decision into `row`.

        The next call may overwrite the actions.
        """
        envs = self._envs
        self._obs.copy_(self.observe() if self._needs_packing else envs.obs[0])
        if self._has_masks:
            self._mask.copy_(to_device(envs.mask, self._device))
        decided: tuple[Tensor, ...] = self._decide()
        actions, log_probs, values, next_state = decided
        if self._agent.state_size:
            self._next_state.copy_(next_state)
        if envs.pending is not None:
            actions, log_probs = self._keep_pending(envs.pending, actions, log_probs)
        if row is not None:
            decided = (self._obs, self._mask, self.state, actions, log_probs, values)
            torch._foreach_copy_(row[:-1], decided)
        return actions

    def _keep_pending(self, pending: Tensor, actions: Tensor, log_probs: Tensor) -> list[Tensor]:
        decision = {"actions": actions.clone(), "log_probs": log_probs.clone()}
        if pending.any():
            pending = pending.to(self._device)
            for name, earlier in self.pending_decision.items():
                decision[name][pending] = earlier[pending]
        self.pending_decision = decision
        return list(decision.values())

    def write_final_values(self, step: Step, row: Decision) -> None:
        """Write the value of the true last observation, where a step was truncated."""
        envs = self._envs
        final_obs = envs.final_obs
        if step.truncated.is_cpu:  # a GPU computes all sooner than it says which are needed
            if not np.count_nonzero(step.truncated.numpy()):
                return
            is_costly = self._step_values.is_plain or envs.num_columns > _FEW_COLUMNS
            if is_costly and self._device.type == "cpu":
                cut = step.truncated.nonzero().squeeze(1)
                obs = self._agent.converter.pack([part[cut] for part in final_obs])
                row.final_values[cut] = self.values(obs, self._next_state[cut])
                return
            final_obs = merged(step.truncated, final_obs, envs.obs)  # the others may be invalid
        obs = to_device(self._agent.converter.pack(final_obs), self._device)
        row.final_values.copy_(self._step_values(obs, self._next_state))

    def follow(self, step: Step) -> None:
        """Move the memory on in each column that took the step, and clear it for a new episode."""
        if self._agent.state_size:
            stepped = step.valid.to(self._device)[:, None]
            ended = step.episode_over.to(self._device)[:, None]
            state = torch.where(stepped, self._next_state, self.state)
            self.state.copy_(state.masked_fill(ended, 0))

    def current_values(self) -> Tensor:
        """Return the values of the current observations."""
        values: Tensor = self._step_values(self.observe(), self.state)
        return values

    def batched_values(self, obs: Tensor, states: Tensor) -> Tensor:
        """Return the values of [T, N] observations, in batches that suit the device."""
        size = max(_VALUES_AT_ONCE, obs.shape[1])
        if not obs.is_cpu:
            size = max(size, min(_GPU_VALUES_AT_ONCE, _GPU_NUMBERS_AT_ONCE // obs[0, 0].numel()))
        chunks = (tensor.flatten(0, 1).split(size) for tensor in (obs, states))
        return torch.cat(list(map(self._rollout_values, *chunks))).view(obs.shape[:2])
