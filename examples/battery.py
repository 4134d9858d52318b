"""From a CSV of prices to a table: random play, a rule, PPO, and PPO that starts from the rule.

Run: python examples/battery.py [SEED ...]
"""

import os
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np

HOURS = np.arange(24)


def write_prices(file: Path, days: int = 200) -> None:
    """A row for each day, with a morning and an evening peak and a dip at noon, of any size."""
    rng = np.random.default_rng(0)
    morning, noon, evening = (np.exp(-((HOURS - hour) ** 2) / 6) for hour in (8, 13, 19))
    work, sun, cold = rng.uniform(0, 1, (3, days, 1))
    prices = 30 + 60 * work * morning - 30 * sun * noon + (30 + 40 * cold) * evening
    np.savetxt(file, prices + rng.normal(0, 3, prices.shape), "%.2f", delimiter=",")


class Battery(gym.Env):
    """One day. Wear costs 1 for each unit moved, and 30 for each beyond the day's `wear_limit`."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (4,))  # hour, price, charge, wear
    action_space = gym.spaces.Discrete(3, start=-1)  # sell a unit, wait, or buy one

    def __init__(self, file: str, days: list[int], wear_limit: int = 14) -> None:
        self.days = np.loadtxt(file, delimiter=",")[slice(*days)]
        self.wear_limit = wear_limit

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        super().reset(seed=seed)
        self.prices = self.np_random.choice(self.days)
        self.hour = self.charge = self.wear = 0
        return self.observe(), {}

    def step(self, action: int) -> tuple:
        bought = int(np.clip(action, -self.charge, 4 - self.charge))
        self.charge += bought
        self.wear += abs(bought)
        cost = abs(bought) * (30 if self.wear > self.wear_limit else 1)
        reward = -bought * self.prices[self.hour] - cost
        self.hour += 1
        return self.observe(), reward, self.hour == 24, False, {"wear": self.wear}

    def observe(self) -> np.ndarray:
        return np.float32([self.hour, self.prices[self.hour % 24], self.charge, self.wear])


def rule(obs: np.ndarray) -> int:
    """Buys at night and whenever power is cheap, and sells whenever it is dear."""
    hour, price, *_ = obs
    return -1 if price > 45 else int(hour < 4 or price < 20)


if __name__ == "__main__":
    folder = Path("runs/battery")  # run it again to go on, or to add seeds
    folder.mkdir(parents=True, exist_ok=True)
    write_prices(folder / "prices.csv")
    os.environ["PYTHONPATH"] = str(Path(__file__).parent)  # so that `battery` can be imported
    sweep = f"""-m seed={",".join(sys.argv[1:] or "01234")} hydra.sweep.dir={folder}
        policy=null,random,battery.rule imitate.policy=null,battery.rule imitate.steps=2k
        imitate.entropy_weight=0.4
        env=gym env._target_=battery.Battery env.kwargs.file={folder.as_posix()}/prices.csv
        env.kwargs.days=[0,150] eval.env.kwargs.days=[150,200] env.log_info.wear=last
        train.total_steps=40k eval.seed=0 eval.episodes=100 eval.greedy=true
        eval.every_steps=2k eval.episodes_in_training=48"""
    subprocess.run([sys.executable, "-m", "rlgrad", *sweep.split()], check=True)
    report = f"""{folder} --metric eval/mean --metric eval/info/wear --ylabel Profit
        --table {folder}/table.tex --plot {folder}/curves.png"""
    subprocess.run([Path(sys.executable).with_name("rlgrad-report"), *report.split()], check=True)
