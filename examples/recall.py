"""Acting on a sign from up to 50 steps back, with a transformer that sees too little, or enough.

Run: python examples/recall.py [SEED ...]
"""

import sys
import time

import gymnasium as gym
import numpy as np

import rlgrad

SIGNS = 4
STEPS = 51


class Fog(gym.Env):
    """Only the first step shows the way. The score is the share of steps taken that way."""

    def __init__(self) -> None:
        self.observation_space = gym.spaces.Box(0, 1, (SIGNS,))
        self.action_space = gym.spaces.Discrete(SIGNS)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        super().reset(seed=seed)
        self.way = self.np_random.integers(SIGNS)
        self.steps = 0
        return np.eye(SIGNS, dtype=np.float32)[self.way], {}

    def step(self, action: int) -> tuple:
        self.steps += 1
        reward = (action == self.way) / STEPS
        return np.zeros(SIGNS, np.float32), reward, self.steps == STEPS, False, {}


if __name__ == "__main__":
    folder = f"runs/recall_{time.strftime('%F_%H-%M-%S')}"
    common = ("network=transformer", "train.total_steps=16k", "eval.episodes=100", "log.quiet=true")
    for seed in map(int, sys.argv[1:] or range(3)):
        for context in (8, STEPS):
            choice = {"network.sequence_length": context, "seed": seed}
            config = rlgrad.make_config(*common, choice, env=Fog)
            summary = rlgrad.train(config, f"{folder}/{context}_{seed}")
            print(f"seed {seed}, a context of {context}: {summary['eval']['mean']:.2f}")
