"""An agent at play in several environments, with what it remembers of each episode."""

from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from rlgrad.envs.steps import Steps, has_ended
from rlgrad.functional.distributions import Distribution
from rlgrad.nets.agent import Agent
from rlgrad.system.gpu import to_device


class Actor:
    def __init__(self, agent: Agent, num_envs: int) -> None:
        self._agent, self._device = agent, agent.device
        self.state = self._next_state = torch.zeros(num_envs, agent.state_size, device=self._device)

    def predict(self, steps: Steps) -> tuple[Distribution, Tensor]:
        """For the current observations. The memory moves on only with `follow`."""
        self.obs, self.mask = self._observed(steps["obs"]), self._tensor(steps["mask"])
        policy, values, self._next_state = self._agent.advance(self.obs, self.mask, self.state)
        return policy, values

    def final_values(self, steps: Steps) -> Tensor | None:
        """Of the true last observations of the episodes that a time limit has just ended."""
        if not (cut := steps["truncated"]).any():
            return None
        obs, state = self._observed(steps["final_obs"][cut]), self._next_state[self._tensor(cut)]
        return self._agent.advance(obs, None, state)[1]

    def follow(self, steps: Steps) -> None:
        """An environment that sat the step out keeps its memory, and a new episode has none."""
        if self._agent.state_size:
            stepped = self._tensor(steps["active"])[:, None]
            ended = self._tensor(has_ended(steps))[:, None]
            self.state = torch.where(stepped, self._next_state, self.state).masked_fill(ended, 0)

    def _observed(self, obs: NDArray[Any]) -> Tensor:
        return to_device(torch.from_numpy(self._agent.inputs.narrowed(obs)), self._device)

    def _tensor(self, array: NDArray[Any]) -> Tensor:
        return to_device(torch.from_numpy(array.copy()), self._device)
