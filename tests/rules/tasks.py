"""Small tasks on which a careless default gives a wrong score or teaches the wrong thing."""

from typing import ClassVar

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from gymnasium.vector import VectorEnv
from pettingzoo import AECEnv, ParallelEnv


class Cue(gym.Env):
    """Repeating a shown bit pays 1, ten times over."""

    observation_space, action_space = Box(-np.inf, np.inf, (1,), np.float64), Discrete(2)

    def __init__(self, flip=False, offset=0.0, unit=1.0, constant=0.0, cut=False, data=""):
        self.flip, self.offset, self.unit = flip, offset, unit
        self.constant, self.cut = constant, cut

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.observe(), {}

    def observe(self):
        self.bit = int(self.np_random.integers(2))
        return np.array([self.offset + self.unit * self.bit])

    def step(self, action):
        reward = self.constant + ((action == self.bit) != self.flip)
        self.time += 1
        is_over = self.time == 10
        return self.observe(), reward, is_over and not self.cut, is_over and self.cut, {}


class FarCue(Cue):
    observation_space = Discrete(2, start=20_000_000)

    def observe(self):
        super().observe()
        return 20_000_000 + self.bit


class LongWalk(gym.Env):
    """A step costs 1, and walking 0.05 more. 26 of 30 steps reach the goal: -27.3 at best."""

    observation_space, action_space = Box(0, 30, (1,)), Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = self.time = 0
        return np.zeros(1), {}

    def step(self, walks):
        self.position += int(walks)
        self.time += 1
        return np.array([self.position]), -1 - walks / 20, self.position == 26, self.time == 30, {}


class SameStepSimulator(VectorEnv):
    """Episodes of four steps, with no last observation. The first step pays 1, the others 0.1."""

    single_observation_space, single_action_space = Box(0, 4, (2,)), Discrete(2)

    def __init__(self, num_envs, declares=False):
        self.num_envs = num_envs
        self.metadata = {"autoreset_mode": "SameStep"} if declares else {}

    def reset(self, *, seed=None, options=None):
        self.rng, self.time = np.random.default_rng(seed), np.zeros(self.num_envs, int)
        return self.observe(), {}

    def observe(self):
        self.bits = self.rng.integers(2, size=self.num_envs)
        return np.column_stack([self.time, self.bits])

    def step(self, actions):
        is_same = actions == self.bits
        rewards = np.where(self.time == 0, ~is_same, 0.1 * is_same)
        self.time = (self.time + 1) % 4
        return self.observe(), rewards, self.time < 0, self.time == 0, {}


class Spaced:
    """The same spaces for every agent."""

    metadata: ClassVar = {"name": "game"}
    render_mode = None

    def observation_space(self, agent):
        return self.observations

    def action_space(self, agent):
        return self.actions


class PaidLast(Spaced, ParallelEnv):
    """Agents leave one by one. Action 1 then costs 0.1, and earns 1 once all have left."""

    possible_agents: ClassVar = [0, 1, 2]
    observations, actions = Box(0, 3, (2,)), Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents, self.chosen = [0, 1, 2], []
        return self.observe(), {}

    def observe(self):
        return {agent: np.array([len(self.chosen), agent]) for agent in self.agents}

    def step(self, actions):
        leaver = self.agents.pop(0)
        self.chosen.append(int(actions[leaver]))
        rewards = {} if self.agents else dict(enumerate(self.chosen))
        rewards[leaver] = rewards.get(leaver, 0) - 0.1 * self.chosen[-1]
        return self.observe(), rewards, {leaver: True}, {}, {}


class Rest(Spaced, ParallelEnv):
    """Each agent may sit out the step after its own. Steps then pay 1 and not 0.2: 6.8 at best."""

    possible_agents: ClassVar = [0, 1, 2, 3]
    observations, actions = Box(0, 10, (3,)), Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents, self.time, self.rested = [0, 1, 2, 3], 0, set()
        return self.observe(), {}

    def observe(self):
        return {a: np.array([self.time, a == self.time, a in self.rested]) for a in self.agents}

    def step(self, actions):
        rewards = {agent: 1 if agent in self.rested else 0.2 for agent in actions}
        self.agents = [0, 1, 2, 3]
        if actions.get(self.time) == 1:
            self.rested.add(self.time)
            self.agents.remove(self.time)
            rewards[self.time] = 0
        self.time += 1
        if self.time == 10:
            self.agents = []
        return self.observe(), rewards, dict.fromkeys(actions, self.time == 10), {}, {}


class InTurns(Spaced, AECEnv):
    """Each player moves once, and `payoffs` then pays them all."""

    def reset(self, seed=None, options=None):
        self.rng, self.moves = np.random.default_rng(seed), []
        self.card = int(self.rng.integers(4))
        self.agents = list(self.possible_agents)
        self.agent_selection = self.agents[0]
        self.rewards, self._cumulative_rewards, self.terminations, self.truncations = (
            dict.fromkeys(self.agents, 0) for _ in range(4)
        )
        self.infos = {agent: {} for agent in self.agents}

    def step(self, action):
        if self.terminations[self.agent_selection]:
            self._was_dead_step(action)
            return
        self.moves.append(action)
        self.agent_selection = self.agents[len(self.moves) % len(self.agents)]
        if len(self.moves) == len(self.agents):
            self.rewards = dict(zip(self.agents, self.payoffs(), strict=True))
            self.terminations = dict.fromkeys(self.agents, True)


class Hint(InTurns):
    """One partner sees a card and hints, and the other guesses it. Both get 1 if that is right."""

    possible_agents: ClassVar = ["teller", "guesser"]
    observations, actions = MultiDiscrete([2, 4]), Discrete(4)

    def observe(self, agent):
        return np.array([0, self.card] if agent == "teller" else [1, [*self.moves, 0][0]])

    def payoffs(self):
        return [float(self.moves[1] == self.card)] * 2


class Silent(Hint):
    def payoffs(self):
        return [0, 0]


class Three(InTurns):
    """Each names the card, with a masked second element. A right one gains at the others' cost."""

    possible_agents: ClassVar = ["a", "b", "c"]
    observations, actions = Discrete(4), MultiDiscrete([4, 2])

    def reset(self, seed=None, options=None):
        super().reset(seed)
        self.infos = {agent: {"action_mask": np.array([1] * 5 + [0])} for agent in self.agents}

    def observe(self, agent):
        return self.card

    def payoffs(self):
        assert not any(move[1] for move in self.moves)
        right = np.array([move[0] == self.card for move in self.moves])
        return right - (right.sum() - right) / 2


class PaidWhenOut(Hint):
    """The first player is out after its move, and is paid the second one's."""

    def step(self, action):
        if action is None:
            self._was_dead_step(action)
            self.agent_selection = "guesser"
        elif self.agent_selection == "teller":
            self.terminations["teller"] = True
        else:
            self.rewards = {"teller": 5.0, "guesser": 0.0}
            self.terminations["guesser"] = True
