"""What rlgrad adds to a step, and that its shortcuts change no result."""

import random
import sys
from contextlib import closing

import gymnasium as gym
import numpy as np
import pytest
import torch

from rlgrad.envs.host import python_rng
from rlgrad.envs.host.rng import IsolatedRNG
from tests.helpers import plain_envs


class Tank(gym.Env):
    """As users write them: a few lines of numpy, and the global RNG."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,))
    action_space = gym.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        self.level = 0.0
        return np.zeros(2, np.float32), {}

    def step(self, action):
        self.level += float(action[0]) + np.random.randn()
        return np.float32([self.level, 0]), -abs(self.level), False, False, {}


def python_calls(count):
    calls = []
    with closing(plain_envs(Tank, range(count))) as envs:
        actions = torch.zeros(count, 1)
        envs.step(actions)
        sys.setprofile(lambda frame, event, _: calls.append(event))
        try:
            envs.step(actions)
        finally:
            sys.setprofile(None)
    return calls.count("call")


def test_a_step_takes_few_python_calls():
    one, nine = python_calls(1), python_calls(9)
    for_each_env = (nine - one) / 8
    assert 1 <= for_each_env <= 13
    assert one - for_each_env <= 27


@pytest.mark.parametrize("is_quick", [True, False])
@pytest.mark.parametrize("seed", range(2))
def test_pythons_rng_gives_its_own_stream_however_its_draws_are_spread(seed, is_quick, monkeypatch):
    assert python_rng._MEMORY is not None  # or this Python makes every step slower
    if not is_quick:
        monkeypatch.setattr(python_rng, "_MEMORY", None)
    plan = np.random.default_rng(seed)
    rng, own, callers = IsolatedRNG(seed), random.Random(seed), random.Random(99)
    random.seed(99)
    for _ in range(600):
        with rng:
            for name in plan.choice(["random", "gauss"], plan.choice([0, 0, 1, 5])):
                assert getattr(random, name)() == getattr(own, name)()
        if plan.random() < 0.3:
            assert random.gauss() == callers.gauss()
