"""Scoring a frozen policy on whole episodes."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from rlgrad.assembly import build_evaluation_envs
from rlgrad.config import Config, EvalConfig
from rlgrad.envs.episodes import episode_quotas
from rlgrad.envs.film import Film
from rlgrad.envs.slot import Viewer
from rlgrad.envs.vector import VectorEnv
from rlgrad.errors import TrainingError
from rlgrad.hardware import torch_threads
from rlgrad.nets.agent import Agent
from rlgrad.seeding import Stream, derive_seed


@dataclass(frozen=True)
class Evaluation:
    returns: list[float]
    capped: int  # episodes stopped at `eval.max_episode_steps`, which count with their score so far

    @property
    def mean(self) -> float:
        return float(np.mean(self.returns))

    def summary(self) -> dict[str, Any]:
        return {
            "mean": self.mean,
            "std": float(np.std(self.returns)),
            "episodes": len(self.returns),
            "returns": self.returns,
            "capped": self.capped,
        }


def evaluate_in_run(agent: Agent, config: Config, final: bool) -> tuple[Evaluation, bytes | None]:
    """With a GIF of one episode, if `eval.video` asks for it."""
    if not final:
        settings = config.eval.model_copy(update={"episodes": config.eval.episodes_in_training})
        # Those that pick `best.pt` play other episodes than the one whose result is reported.
        seed = derive_seed(config.seed, Stream.EVAL_IN_TRAINING)
        config = config.model_copy(update={"eval": settings, "seed": seed})
    if not config.eval.video:
        return evaluate(agent, config), None
    film = Film(config.eval.video_steps)
    return evaluate(agent, config, [film]), film.gif()


def evaluate(agent: Agent, config: Config, viewers: Sequence[Viewer] = ()) -> Evaluation:
    """In new environments, of which the viewers see the first. `config.seed` decides all chance."""
    with closing(build_evaluation_envs(config, viewers)) as envs, torch_threads(1):
        return _play(agent, envs, config.eval, derive_seed(config.seed, Stream.EVAL_ACTIONS))


@torch.no_grad()
def _play(agent: Agent, envs: VectorEnv, config: EvalConfig, seed: int) -> Evaluation:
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
    if not np.isfinite(returns).all():
        raise TrainingError("The environment's reward was NaN or infinite in the evaluation.")
    return Evaluation(returns, capped)
