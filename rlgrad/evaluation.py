"""Scoring a frozen policy on whole episodes."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from rlgrad.config import EvalConfig
from rlgrad.envs.episodes import episode_quotas
from rlgrad.envs.vector import VectorEnv
from rlgrad.nets.agent import Agent


@dataclass(frozen=True)
class Evaluation:
    returns: list[float]
    capped: int  # episodes stopped at `eval.max_episode_steps`, which count with their score so far

    def summary(self) -> dict[str, Any]:
        return {
            "mean": float(np.mean(self.returns)),
            "std": float(np.std(self.returns)),
            "episodes": len(self.returns),
            "returns": self.returns,
            "capped": self.capped,
        }


@torch.no_grad()
def evaluate(agent: Agent, envs: VectorEnv, config: EvalConfig, seed: int) -> Evaluation:
    """Play `config.episodes` episodes in fresh `envs`, which must cap their episodes' length."""
    generator = torch.Generator().manual_seed(seed)
    episodes_left = episode_quotas(config.episodes, envs.num_envs)
    returns: list[float] = []
    capped = 0
    while (active := episodes_left > 0).any():
        policy, _ = agent(torch.tensor(envs.steps["obs"], device=agent.device))
        actions = policy.mode() if config.greedy else policy.sample(generator)
        steps = envs.step(actions.cpu().numpy(), active)
        ended = steps["terminated"] | steps["truncated"]
        returns += steps["score"][ended].tolist()
        capped += int((steps["truncated"] & (steps["length"] >= config.max_episode_steps)).sum())
        episodes_left -= ended
    return Evaluation(returns, capped)
