"""A curriculum: a callback makes the task harder each time that the agent has mastered it.

Run: python examples/curriculum.py [SEED ...]
"""

import sys
import time
from typing import Any

import gymnasium as gym

import rlgrad

CODE = [2, 0, 3, 1, 1, 3, 0, 2, 2, 1]  # random play opens it once in a million tries


class Lock(gym.Env):
    """Pays 1 for the last `level` digits of the code. A wrong digit ends the episode."""

    def __init__(self, level: int = len(CODE)) -> None:
        self.observation_space = gym.spaces.Discrete(len(CODE) + 1)
        self.action_space, self.level = gym.spaces.Discrete(4), level

    def set_level(self, level: int) -> None:
        self.level = level

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        super().reset(seed=seed)
        self.place = len(CODE) - self.level
        return self.place, {}

    def step(self, action: int) -> tuple:
        is_right = action == CODE[self.place]
        self.place += int(is_right)
        is_open = self.place == len(CODE)
        return self.place, float(is_open), is_open or not is_right, False, {}


class Curriculum:
    def __init__(self) -> None:
        self.level, self.scores = 1, []

    def __call__(self, row: dict, run: Any) -> None:
        if "episode/return" in row:
            self.scores.append(row["episode/return"])
        elif "loss/total" in row:  # this row follows the episodes of its update
            if 2 * sum(self.scores) > len(self.scores) and self.level < len(CODE):
                self.level += 1
                run.call_envs("set_level", self.level)
            run.log({"curriculum/level": self.level})
            self.scores = []

    def state_dict(self) -> dict:  # so that a resumed run goes on at its level
        return vars(self)

    def load_state_dict(self, state: dict) -> None:
        vars(self).update(state)


if __name__ == "__main__":
    folder = f"runs/curriculum_{time.strftime('%F_%H-%M-%S')}"
    common = {"train.total_steps": 20_000, "algo.horizon": 64, "optimizer.lr": 3e-3}
    common |= {"env.target_score": 0.9, "log.every_steps": 1, "log.quiet": True}
    easy_start = {"env.kwargs.level": 1, "eval.env.kwargs.level": len(CODE)}
    for seed in map(int, sys.argv[1:] or range(5)):
        for name, own, callbacks in [("plain", {}, []), ("curriculum", easy_start, [Curriculum()])]:
            config = rlgrad.make_config(common, own, {"seed": seed}, env=Lock)
            summary = rlgrad.train(config, f"{folder}/{name}_{seed}", callbacks=callbacks)
            print(f"seed {seed}, {name}: {summary['eval']['mean']:.2f}")
