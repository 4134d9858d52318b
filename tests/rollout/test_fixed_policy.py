"""A user's rule: what it is given, what it may return, and what it remembers."""

import collections
import io
import pickle
import random
import threading
from contextlib import closing
from dataclasses import dataclass

import gymnasium as gym
import numpy as np
import pytest
import torch

from rlgrad import make_config
from rlgrad.envs.make import build_envs
from rlgrad.rollout.fixed_policy import FixedPolicy
from rlgrad.runs.checkpoints import encode

HERE = __name__
RNG = np.random.default_rng(0)


class Dial(gym.Env):
    observation_space = gym.spaces.Box(0, 9, (1,))
    action_space = gym.spaces.Box(-1000, 1000, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.steps += 1
        return np.float32([self.steps]), 0.0, self.steps == 7, False, {}


def global_draws(obs):
    return np.random.random() + random.random() + torch.rand(()).item()


def _draw():
    return RNG.random()


def module_generator(obs):
    return _draw()


def _counter():
    count = 0

    def rule(obs):
        nonlocal count
        count += 1
        return count

    return rule


closure = _counter()


@dataclass
class Tally:
    total: float = 0.0


class Remembers:
    def __init__(self):
        self.generators = [np.random.default_rng(1), random.Random(1), np.random.RandomState(1)]
        self.tally = Tally()
        self.hidden = torch.zeros(1)
        self.model = torch.nn.Linear(1, 1)  # which never changes, and so need not be stored

    def reset(self):
        self.recent = collections.deque(maxlen=3)

    def __call__(self, obs):
        self.recent.append(obs)
        self.tally.total += sum(generator.random() for generator in self.generators)
        self.hidden = self.hidden + 1
        return self.tally.total + sum(self.recent)[0] + self.hidden.item()


class Opaque:
    def reset(self):
        self.lock = threading.Lock()
        self.count = 0

    def __call__(self, obs):
        self.count += 1
        return self.count


class SavesItself(Opaque):
    def state_dict(self):
        return {"count": self.count}

    def load_state_dict(self, state):
        self.count = state["count"]


def play(policy, envs, steps):
    taken = []
    for _ in range(steps):
        actions = policy.act()["actions"]
        policy.follow(envs.step(actions))
        taken.append(actions.flatten().tolist())
    return taken


def stored(state):
    return torch.load(io.BytesIO(encode({"state": state})), weights_only=True)["state"]


@pytest.fixture
def envs():
    with closing(build_envs(make_config(env=Dial).env, [0, 1])) as envs:
        yield envs


@pytest.mark.parametrize(
    "rule", ["random", "global_draws", "module_generator", "closure", "Remembers", "SavesItself"]
)
def test_a_restored_rule_goes_on_as_it_would_have(rule, envs):
    name = rule if rule == "random" else f"{HERE}.{rule}"
    policy = FixedPolicy("imitate.policy", name, envs, seed=3)
    play(policy, envs, 10)
    state = stored(policy.state_dict())
    expected = play(
        policy, envs, 7
    )  # a whole episode, so the environments are back where they were

    restored = FixedPolicy("imitate.policy", name, envs, seed=3)
    assert restored.load_state_dict(state) is True
    assert play(restored, envs, 7) == expected


def test_a_memory_that_cannot_be_saved_is_reported(envs):
    policy = FixedPolicy("imitate.policy", f"{HERE}.Opaque", envs, seed=3)
    play(policy, envs, 2)
    assert policy.load_state_dict(stored(policy.state_dict())) is False


def test_a_stored_memory_can_name_no_function(envs):
    policy = FixedPolicy("imitate.policy", f"{HERE}.Remembers", envs, seed=3)
    state = policy.state_dict()
    state["memory"]["variables"] = pickle.dumps({"0.tally": print})
    assert policy.load_state_dict(state) is False
