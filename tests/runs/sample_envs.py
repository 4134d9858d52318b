"""The environments of the stored samples. Never change them: the samples' pins depend on them."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv


class Offsets(gym.Env):
    """Its observations, actions and rewards all lie far from zero."""

    observation_space = spaces.Box(0, np.inf, (2,), np.float64)
    action_space = spaces.Box(1e7 - 2, 1e7 + 2, (1,), np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.observe(), {}

    def observe(self):
        self.goal = self.np_random.uniform(-1, 1)
        return np.array([1e9 + self.goal, self.t])

    def step(self, action):
        reward = 1e5 - abs(action[0] - 1e7 - self.goal)
        self.t += 1
        return self.observe(), reward, self.t == 5, False, {"error": 1e5 - reward}


class Picture(gym.Env):
    """A Dict with an image and a choice that starts at 3, and an action with one bound."""

    observation_space = spaces.Dict(
        image=spaces.Box(0, 255, (8, 8), np.uint8),
        level=spaces.Discrete(2, start=3),
        speed=spaces.Box(-1, 1, (1,)),
    )
    action_space = spaces.Box(np.float32([5, -3]), np.float32([np.inf, 7]))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.observe(), {}

    def observe(self):
        return {
            "image": self.np_random.integers(256, size=(8, 8), dtype=np.uint8),
            "level": 3 + self.t % 2,
            "speed": self.np_random.uniform(-1, 1, 1).astype(np.float32),
        }

    def step(self, action):
        self.t += 1
        return self.observe(), float(action[1]), self.t == 7, False, {}


class Relay(ParallelEnv):
    """Two agents repeat a bit. The first leaves after two steps, and the second after seven."""

    metadata = {"name": "relay"}  # noqa: RUF012
    possible_agents = ("first", "second")

    def observation_space(self, agent):
        return spaces.Box(0, 9, (2,))

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.rng, self.agents, self.t = np.random.default_rng(seed), list(self.possible_agents), 0
        return self.observe(self.agents), {name: {} for name in self.agents}

    def observe(self, names):
        self.bit = self.rng.integers(2)
        return {name: np.float32([self.bit, self.t]) for name in names}

    def step(self, actions):
        self.t += 1
        rewards = {name: float(action == self.bit) for name, action in actions.items()}
        ended = {name: self.t == (2 if name == "first" else 7) for name in actions}
        self.agents = [name for name in actions if not ended[name]]
        infos = {name: {"right": rewards[name]} for name in actions}
        return self.observe(actions), rewards, ended, dict.fromkeys(actions, False), infos
