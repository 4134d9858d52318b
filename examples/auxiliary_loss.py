"""A variant of PPO whose encoder also learns to predict the reward (Jaderberg et al. 2017).

Run: python examples/auxiliary_loss.py [SEED ...]
"""

import sys
import time
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import torch
from torch import nn

import rlgrad
from rlgrad.algos import PPO, value_loss


@dataclass(frozen=True, kw_only=True)
class RewardPrediction(PPO):
    prediction_weight: float = 10.0

    def make_head(self, width: int, observations: gym.Space, actions: gym.Space) -> nn.Module:
        return nn.Linear(width, 1)

    def auxiliary_loss(self, rollout: Any, indices: Any, learner: Any) -> torch.Tensor:
        predicted = learner.head(learner.features).squeeze(1)
        rewards = rollout.rewards.flatten()[indices]
        return self.prediction_weight * value_loss(predicted, rewards, "mse")


class Farm(gym.Env):
    """Two of twelve signs tell whether the year will be wet, and a wet year pays well anyway.

    The right crop adds only a little, so the policy gradient alone finds those signs slowly.
    """

    def __init__(self) -> None:
        self.observation_space = gym.spaces.Box(-1, 1, (12,))
        self.action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        super().reset(seed=seed)
        self.signs = self.np_random.choice([-1.0, 1.0], 12)
        return self.signs, {}

    def step(self, action: int) -> tuple:
        weather = self.signs[0] * self.signs[1]
        is_right = action == (weather > 0)
        reward = weather + 0.2 * is_right + self.np_random.normal(0, 0.5)
        return self.signs, reward, True, False, {"right_crop": is_right}


if __name__ == "__main__":
    folder = f"runs/auxiliary_loss_{time.strftime('%F_%H-%M-%S')}"
    common = {
        "train.total_steps": 5_000,
        "algo.horizon": 64,
        "optimizer.lr": 3e-3,
        "env.log_info.right_crop": "last",
        "eval": {"episodes": 500, "greedy": True},
        "log.quiet": True,
    }
    for seed in map(int, sys.argv[1:] or range(5)):
        for algo in (PPO, RewardPrediction):
            config = rlgrad.make_config(common, {"algo._target_": algo, "seed": seed}, env=Farm)
            summary = rlgrad.train(config, f"{folder}/{algo.__name__}_{seed}")
            print(f"seed {seed}, {algo.__name__}: {summary['eval']['info']['right_crop']:.2f}")
