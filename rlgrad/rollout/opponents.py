"""Who the agent meets in a game for two: itself as it is and as it was, and chance."""

import copy
from itertools import pairwise
from typing import Any

import numpy as np
import torch

from rlgrad.config.schema import EnvConfig
from rlgrad.nets.agent import Agent
from rlgrad.rollout.policy import InferencePolicy

_CURRENT = -1
_RANDOM_SHARE, _POOL_SHARE = 0.3, 0.3  # of the games


class OpponentPool:
    """Against its latest self alone, a policy forgets how to beat what it has outgrown."""

    def __init__(self, env: EnvConfig, seed: int) -> None:
        self._env, self._generator = env, torch.Generator().manual_seed(seed)
        self._players: dict[int, InferencePolicy] = {}  # by the step at which each was copied
        self.earlier: dict[int, Agent] = {}

    def seat(self, agent: Agent, who: int = _CURRENT) -> None:
        self._players[who] = InferencePolicy(agent, self._env, self._generator)
        if who == _CURRENT:
            self.current = agent
        else:
            self.earlier[who] = agent

    def keep(self, agent: Agent, steps: int) -> None:
        """A full pool drops the one whose neighbours are closest, so it spans the whole run."""
        if self.earlier and steps - max(self.earlier) < self._env.pool_every_steps:
            return
        self.seat(_frozen(agent), steps)
        if len(ages := sorted(self.earlier)) > self._env.pool_size:
            gaps = [after - before for before, after in pairwise(ages)]
            spans = {age: a + b for age, (a, b) in zip(ages[1:], pairwise(gaps), strict=False)}
            dropped = min(spans, key=spans.__getitem__, default=ages[0])
            del self.earlier[dropped], self._players[dropped]

    def choose(self, random: np.random.Generator) -> int | None:
        lot = random.random() if self.earlier else 1
        if lot < _RANDOM_SHARE:  # it leads to the positions that good play never shows
            return None
        if lot < _RANDOM_SHARE + _POOL_SHARE:
            return int(random.choice(sorted(self.earlier)))
        return _CURRENT if self._players else None  # the first games begin before the agent exists

    def move(self, who: int, obs: Any, info: Any, memory: Any) -> tuple[Any, Any]:
        player = self._players.get(who) or self._players[_CURRENT]  # it may just have been dropped
        player.memory = memory
        return player.act(obs, info), player.memory

    def state_dict(self) -> dict[str, Any]:
        earlier = {steps: agent.saved() for steps, agent in self.earlier.items()}
        return {"earlier": earlier, "generator": self._generator.get_state()}

    def load_state_dict(self, state: dict[str, Any], agent: Agent) -> None:
        self._generator.set_state(state["generator"])
        for steps, saved in state["earlier"].items():
            self.seat(twin := _frozen(agent), steps)
            twin.restore(saved)


def _frozen(agent: Agent) -> Agent:
    twin = copy.deepcopy(agent)
    twin.zero_grad()
    return twin
