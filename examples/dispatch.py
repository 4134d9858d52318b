"""Picking the next of up to 10 jobs with `network=set`, and then of 30 with the same agent.

Run: python examples/dispatch.py [SEED ...]
"""

import sys
import time

import gymnasium as gym
import numpy as np

import rlgrad


class Workshop(gym.Env):
    """Each job has a duration, and a cost for each hour until it is done. Pick the next one.

    Its `quality` is the lowest possible cost, divided by the agent's: 1 is perfect.
    """

    def __init__(self, slots: int = 10) -> None:
        self.observation_space = gym.spaces.Sequence(gym.spaces.Box(1, 9, (2,)), stack=True)
        self.action_space = gym.spaces.Discrete(slots)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        super().reset(seed=seed)
        count = self.np_random.integers(3, self.action_space.n + 1)
        self.jobs = self.np_random.uniform(1, 9, (count, 2)).astype(np.float32)
        hours, costs = self.jobs[np.argsort(self.jobs[:, 0] / self.jobs[:, 1])].T
        self.lowest = hours.cumsum() @ costs  # by Smith's rule
        self.paid = 0.0
        return self.jobs, {}

    def step(self, action: int) -> tuple:
        cost = float(self.jobs[action, 0] * self.jobs[:, 1].sum())
        self.paid += cost
        self.jobs = np.delete(self.jobs, action, 0)
        return self.jobs, -cost, not len(self.jobs), False, {"quality": self.lowest / self.paid}


def quality_with_30_slots(run: str) -> float:
    agent = rlgrad.load_agent(run, env=Workshop)
    env = Workshop(slots=30)
    qualities = []
    for seed in range(20):
        jobs, info = env.reset(seed=seed)
        while len(jobs):
            jobs, _, _, _, info = env.step(agent.act(jobs))
        qualities.append(info["quality"])
    return float(np.mean(qualities))


if __name__ == "__main__":
    folder = f"runs/dispatch_{time.strftime('%F_%H-%M-%S')}"
    common = {"train.total_steps": 10_000, "env.log_info.quality": "last", "log.quiet": True}
    for seed in map(int, sys.argv[1:] or range(3)):
        for network in ("auto", "set"):
            choices = (f"network={network}", f"seed={seed}", "eval.episodes=200")
            config = rlgrad.make_config(common, *choices, env=Workshop)
            summary = rlgrad.train(config, f"{folder}/{network}_{seed}")
            print(f"seed {seed}, network={network}: {summary['eval']['info']['quality']:.3f}")
        print(f"  and with 30 slots: {quality_with_30_slots(f'{folder}/set_{seed}'):.3f}")
