"""The agent that a run ships: its averaged weights, and its one way to act."""

from typing import NamedTuple

import torch

from rlgrad.config.types import State
from rlgrad.nets.agent import Agent
from rlgrad.rollout.opponents import copy_of


class Acting(NamedTuple):
    """How an agent turns its policy into actions."""

    greedy: bool
    temperature: float = 1.0


class FinishedAgent:
    """Follows the agent that trains, and gives what would be shipped if the run ended now.

    `pace` is `train.average_weights`. The agent that trains never gets a temperature.
    """

    def __init__(self, agent: Agent, pace: float | None, greedy: bool) -> None:
        self.acting = Acting(greedy)  # as checkpoints hold it
        self._agent = agent
        self._pace = pace
        self._average: Agent | None = None

    @torch.no_grad()
    def follow(self) -> None:
        """Move the average toward the latest weights. Statistics are copied, and not averaged."""
        if self._pace is None:
            return
        if self._average is None:
            self._average = copy_of(self._agent)
        for mean, latest in zip(self._average.parameters(), self._agent.parameters(), strict=True):
            mean.lerp_(latest, self._pace)

    def agent(self, acting: Acting | None = None) -> Agent:
        """Return the agent for that way to act. It is valid until the next update."""
        acting = acting or self.acting
        agent = self._agent
        if self._average is not None:
            agent = self._average
            agent.env_statistics = self._agent.env_statistics
            for own, latest in zip(agent.buffers(), self._agent.buffers(), strict=True):
                own.copy_(latest)
        if acting.temperature != 1:
            agent = copy_of(agent)
            agent.set_temperature(acting.temperature)
        agent.greedy = acting.greedy
        return agent

    def state_dict(self) -> State:
        """Return the agent to ship, and beside it the weights that training goes on from."""
        shipped = self.agent()
        return shipped.saved() | {
            "trained": None if shipped is self._agent else self._agent.state_dict(),
            "average": self._average and self._average.state_dict(),
        }

    def load_state_dict(self, state: State) -> None:
        """Restore the agent that trains, and the average."""
        self._agent.restore(state)
        self._agent.set_temperature(1.0)
        if state["trained"]:
            self._agent.load_state_dict(state["trained"])
        if state["average"]:
            self._average = copy_of(self._agent)
            self._average.load_state_dict(state["average"])
