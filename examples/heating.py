"""Keep a room warm for 95% of the time, at the lowest bill: python examples/heating.py [SEED]

No penalty is tuned. `constraints.cold=0.05` states the limit in the quantity's own units.
"""

import sys
from typing import Any

import gymnasium as gym
import numpy as np

import rlgrad


class Room(gym.Env[np.ndarray, np.ndarray]):
    """Two days in hours. Power is cheap at night, and the reward is minus the bill."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (3,))
    action_space = gym.spaces.Box(0, 4, (1,))  # kW

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        """Begin at midnight, in a warm room."""
        super().reset(seed=seed)
        self.hour = 0
        self.temperature = 21.0
        return self._observe(), {}

    def step(self, action: np.ndarray) -> Any:
        """Heat for an hour, and report in `info` whether the room is cold."""
        power = float(action[0])
        price = 0.1 if self.hour % 24 < 6 else 0.3
        loss = 0.05 * (self.temperature - 5)
        self.temperature += 0.5 * power - loss + self.np_random.normal(0, 0.2)
        self.hour += 1
        info = {"cold": float(self.temperature < 20)}
        return self._observe(), -price * power, False, self.hour == 48, info

    def _observe(self) -> np.ndarray:
        angle = 2 * np.pi * self.hour / 24
        return np.array([self.temperature, np.sin(angle), np.cos(angle)], np.float32)


if __name__ == "__main__":
    seed = sys.argv[1] if sys.argv[1:] else 0
    settings = ("constraints.cold=0.05", "train.total_steps=100k", f"seed={seed}")
    rlgrad.train(rlgrad.make_config(*settings, env=Room), f"runs/heating_{seed}")
