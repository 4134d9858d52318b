"""Who takes the other seats in self-play: the current policy, earlier ones, and random play."""

import copy
from itertools import pairwise
from typing import Any

import numpy as np
import torch

from rlgrad.config.schema import EnvConfig
from rlgrad.config.types import State
from rlgrad.nets.agent import Agent
from rlgrad.rollout.policy import InferencePolicy

CURRENT = -1
_RANDOM_SHARE, _POOL_SHARE = 0.3, 0.3  # of the games


class OpponentPool:
    """The current policy and earlier ones. Against itself alone, a policy would forget them."""

    def __init__(self, env: EnvConfig, seed: int) -> None:
        self._env = env
        self._generator = torch.Generator().manual_seed(seed)
        self._players: dict[int, InferencePolicy] = {}  # by the step at which each was copied
        self.earlier: dict[int, Agent] = {}
        self.is_greedy = False

    def seat(self, agent: Agent, who: int = CURRENT) -> None:
        """Let this agent play as `who`."""
        self._players[who] = InferencePolicy(agent, self._env, self._generator)
        if who != CURRENT:
            self.earlier[who] = agent

    def keep(self, agent: Agent, steps: int) -> None:
        """Add a copy if one is due. A full pool drops the one whose neighbours are closest."""
        if self.earlier and steps - max(self.earlier) < self._env.pool_every_steps:
            return
        self.seat(copy_of(agent), steps)
        if len(ages := sorted(self.earlier)) > self._env.pool_size:
            gaps = [after - before for before, after in pairwise(ages)]
            spans = {age: a + b for age, (a, b) in zip(ages[1:], pairwise(gaps), strict=False)}
            dropped = min(spans, key=spans.__getitem__, default=ages[0])
            del self.earlier[dropped], self._players[dropped]

    def choose(self, rng: np.random.Generator, is_cooperative: bool) -> int | None:
        """Return who plays the next game. A partner is always the current policy."""
        draw = rng.random() if self.earlier and not is_cooperative else 1
        if draw < _RANDOM_SHARE:  # it leads to the positions that good play never shows
            return None
        if draw < _RANDOM_SHARE + _POOL_SHARE:
            return int(rng.choice(sorted(self.earlier)))
        return CURRENT if self._players else None  # the first games begin before the agent exists

    def move(self, who: int, obs: Any, info: Any, memory: Any) -> tuple[Any, Any]:
        """Return that player's action, and what it then remembers."""
        player = self._players.get(who) or self._players[CURRENT]  # it may just have been dropped
        player.memory = memory
        return player.act(obs, info, greedy=self.is_greedy), player.memory

    def state_dict(self) -> State:
        """Return what a checkpoint needs."""
        earlier = {steps: agent.saved() for steps, agent in self.earlier.items()}
        return {"earlier": earlier, "generator": self._generator.get_state()}

    def load_state_dict(self, state: State, agent: Agent) -> None:
        """Restore the earlier policies into copies of this agent."""
        self._generator.set_state(state["generator"])
        for steps, saved in state["earlier"].items():
            twin = copy_of(agent)
            twin.restore(saved)
            self.seat(twin, steps)


class FixedOpponent(OpponentPool):
    """One agent in all other seats. With `partner_only`, a competitive game gets random play."""

    partner_only = False

    def choose(self, rng: np.random.Generator, is_cooperative: bool) -> int | None:
        """Return the seated agent, or None for random play."""
        return CURRENT if is_cooperative or not self.partner_only else None

    def move(self, who: int, obs: Any, info: Any, memory: Any) -> tuple[Any, Any]:
        """Return its action, drawn from the episode's own RNG so that no other game affects it."""
        self._generator.manual_seed(int(torch.randint(2**62, ())))
        return super().move(who, obs, info, memory)


def copy_of(agent: Agent) -> Agent:
    """Return an agent with weights of its own, and no gradients."""
    twin = copy.deepcopy(agent)
    twin.zero_grad()
    return twin
