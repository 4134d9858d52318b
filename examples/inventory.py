"""Ordering one of 301 quantities, with and without terms that neighbouring choices share.

Run: python examples/inventory.py [SEED ...]
"""

import sys
import time

import gymnasium as gym
import numpy as np

import rlgrad


class Bakery(gym.Env):
    """Each morning, bake for a demand that the forecast gives to within a tenth.

    A loaf costs 1 and sells for 3. Half of what is left over keeps until the next day.
    """

    def __init__(self) -> None:
        self.observation_space = gym.spaces.Box(0, np.inf, (2,))
        self.action_space = gym.spaces.Discrete(301)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        super().reset(seed=seed)
        self.day = 0
        self.stock = 0
        return self.next_morning(), {}

    def next_morning(self) -> np.ndarray:
        self.forecast = self.np_random.uniform(20, 250)
        return np.array([self.stock, self.forecast], np.float32)

    def step(self, action: int) -> tuple:
        demand = round(self.forecast * self.np_random.uniform(0.9, 1.1))
        sold = min(demand, self.stock + action)
        self.stock = (self.stock + action - sold) // 2
        self.day += 1
        return self.next_morning(), float(3 * sold - action), self.day == 7, False, {}


if __name__ == "__main__":
    folder = f"runs/inventory_{time.strftime('%F_%H-%M-%S')}"
    common = {"train.total_steps": 10_000, "eval.episodes": 200, "eval.seed": 0, "log.quiet": True}
    for seed in map(int, sys.argv[1:] or range(3)):
        for smooth in (False, True):
            choice = {"network.smooth_choices": smooth, "seed": seed}
            config = rlgrad.make_config(common, choice, env=Bakery)
            summary = rlgrad.train(config, f"{folder}/{smooth}_{seed}")
            print(f"seed {seed}, smooth_choices={smooth}: {summary['eval']['mean']:.0f}")
