"""An exploration bonus: random network distillation (Burda et al. 2018).

One network learns to imitate a fixed random one. Its error is large where the agent has seldom
been, and is added to the reward.

Run: python examples/rnd.py [SEED ...]
"""

import sys
import time
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import torch
from curriculum import Lock
from torch import nn

import rlgrad
from rlgrad.algos import PPO


class Novelty(nn.Module):
    def __init__(self, states: int) -> None:
        super().__init__()
        self.target = nn.Embedding(states, 16).requires_grad_(False)
        self.predictor = nn.Sequential(nn.Embedding(states, 64), nn.ReLU(), nn.Linear(64, 16))

    def forward(self, obs: torch.Tensor) -> torch.Tensor:
        return (self.predictor(obs.long()) - self.target(obs.long())).square().mean(-1)


@dataclass(frozen=True, kw_only=True)
class RND(PPO):
    bonus: float = 0.05

    def make_head(self, width: int, observations: gym.Space, actions: gym.Space) -> nn.Module:
        return Novelty(observations.n)

    def update(self, rollout: Any, learner: Any) -> dict[str, float]:
        with torch.no_grad():
            novelty = learner.head(rollout.obs)  # [time, environment]
        rollout.rewards.add_(self.bonus * novelty / novelty.mean())
        return super().update(rollout, learner)

    def auxiliary_loss(self, rollout: Any, indices: Any, learner: Any) -> torch.Tensor:
        return learner.head(rollout.obs.flatten(0, 1)[indices]).mean()


if __name__ == "__main__":
    folder = f"runs/rnd_{time.strftime('%F_%H-%M-%S')}"
    common = {"train.total_steps": 20_000, "algo.horizon": 64, "log.quiet": True}
    for seed in map(int, sys.argv[1:] or range(5)):
        for algo in (PPO, RND):
            config = rlgrad.make_config(common, {"algo._target_": algo, "seed": seed}, env=Lock)
            summary = rlgrad.train(config, f"{folder}/{algo.__name__}_{seed}")
            print(f"seed {seed}, {algo.__name__}: {summary['eval']['mean']:.2f}")
