"""Environments and parts for the tests of callbacks, variants and composite spaces."""

from dataclasses import dataclass

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, Tuple
from torch import nn

from rlgrad.algos import PPO


class Levels(gym.Env):
    """Pays its level in each of seven steps, plus any `tip` from `reset`. It has no state_dict."""

    action_space = Discrete(2)

    def __init__(self, level=1, width=1):
        self.level, self.observation_space = level, Box(-9, 9, (width,))

    def set_level(self, level):
        self.level, before = level, self.level
        return before

    def fail(self):
        raise KeyError("in the environment")

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps, self.tip = 0, (options or {}).pop("tip", 0)
        return self.np_random.normal(size=self.observation_space.shape), {}

    def step(self, action):
        self.steps += 1
        obs = self.np_random.normal(size=self.observation_space.shape)
        return obs, self.level + self.tip, self.steps == 7, False, {}


class Raise:
    """A callback that raises the level at every `every`-th row."""

    def __init__(self, every):
        self.every, self.rows = every, 0

    def __call__(self, row, run):
        self.rows += 1
        if self.rows % self.every == 0:
            run.call_envs("set_level", self.rows)
        if "episode/return" not in row:
            run.log({"my/rows": self.rows})

    def state_dict(self):
        return {"rows": self.rows}

    def load_state_dict(self, state):
        self.rows = state["rows"]


def stop_at(row, run, steps):
    if run.steps >= steps:
        run.stop()


@dataclass(frozen=True, kw_only=True)
class Predicting(PPO):
    def make_head(self, width, observations, actions):
        return nn.Sequential(nn.Dropout(0.1), nn.Linear(width, 1))

    def auxiliary_loss(self, rollout, indices, learner):
        predicted = learner.head(learner.features).squeeze(1)
        return (predicted - rollout.rewards.flatten()[indices]).square().mean()


class Aim(gym.Env):
    """Pays only for the shown tool together with the shown force. The third tool is masked."""

    observation_space = Box(-1, 1, (2,))
    action_space = Dict(
        arm=Tuple([Box(10, 20, (1,)), MultiBinary(2)]),
        tool=Discrete(3, start=1),
        turns=Box(0, 3, (1, 2), np.int32),
    )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.show()

    def show(self):
        self.shown = self.np_random.choice([-1, 1], 2).astype(np.float32)
        return self.shown, {"action_mask": {"tool": [1, 1, 0]}}

    def step(self, action):
        assert self.action_space.contains(action)
        assert action["tool"] != 3
        has_tool = (action["tool"] == 2) == (self.shown[0] > 0)
        has_force = abs(action["arm"][0][0] - 15 - 4 * self.shown[1]) < 2.5
        self.steps += 1
        obs, info = self.show()
        return obs, float(has_tool and has_force), self.steps == 5, False, info


class Privileged(gym.Env):
    action_space = Discrete(2)
    observation_space = Dict(
        camera=Box(0, 255, (8, 9), np.uint8),
        secret=Dict(a=Box(-9, 9, (2,)), b=Discrete(3, start=1)),
        speed=Box(-1e6, 1e6, (1,)),
    )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(99)))
        self.latest = self.observation_space.sample()
        return self.latest, {}

    def step(self, action):
        return self.latest, float(action), True, False, {}
