"""Scoring a frozen policy on whole episodes."""

import copy
import math
from collections.abc import Generator, Sequence
from contextlib import closing
from statistics import fmean, stdev
from typing import Any, NamedTuple

import numpy as np
import torch

from rlgrad.config.components import needs_count
from rlgrad.config.keys import for_evaluation
from rlgrad.config.schema import Config
from rlgrad.envs.episodes import Episode, EpisodeStats, episode_quotas
from rlgrad.envs.make import build_envs
from rlgrad.envs.spec import Viewer
from rlgrad.envs.trajectory_csv import Trace
from rlgrad.nets.agent import Agent
from rlgrad.rollout.collector import Actor
from rlgrad.rollout.fixed_policy import FixedPolicy
from rlgrad.system.seeding import Stream, derive_seed
from rlgrad.system.torch_settings import torch_threads
from rlgrad.training.agents import fixed_opponent

# The usual margin of two standard errors is too small for a test that a run may try many times.
_STANDARD_ERRORS = 4


class Evaluation(NamedTuple):
    returns: list[float]
    capped: int  # episodes stopped at `eval.max_episode_steps`, which count with their score so far
    info: dict[str, float]  # the mean of each `env.log_info` key, over the episodes that had it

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
            **({"info": self.info} if self.info else {}),
        }


def evaluate(
    agent: Agent | None, config: Config, viewers: Sequence[Viewer] = (), trace: Trace | None = None
) -> Evaluation:
    # In a fixed order, so that two policies' returns can be compared one by one.
    played = sorted(play(agent, config, viewers, trace), key=lambda pair: pair[0].number)
    info = {
        key: fmean(values)
        for key in played[0][0].info
        if (values := [e.info[key] for e, _ in played if math.isfinite(e.info[key])])
    }
    return Evaluation([e.score for e, _ in played], sum(capped for _, capped in played), info)


@torch.no_grad()
def play(
    agent: Agent | None,
    config: Config,
    viewers: Sequence[Viewer] = (),
    trace: Trace | None = None,
    slow_start: bool = False,
) -> Generator[tuple[Episode, bool], None, None]:
    """Each of `eval.episodes` as it ends, and whether it was capped. No agent means random play.

    The environments are new, and the viewers see the first. `config.seed` seeds everything, unless
    `eval.seed` gives each episode a seed, which no policy and no number of environments changes.
    With `slow_start`, two environments begin, and each episode that ends lets two more begin.
    A caller that gives up early then wastes few steps, and one that does not gets every core.
    """
    shared = config.eval.seed
    count = min(config.env.num_envs, config.eval.episodes)
    seeds = [derive_seed(config.seed, Stream.EVAL_ENVS, index) for index in range(count)]
    if shared is not None:
        if config.env.vectorized or needs_count(config.env.locate()):  # it takes only one seed
            count = config.eval.episodes
        seeds = [derive_seed(shared, Stream.EVAL_ENVS)] * count
    cap = config.eval.max_episode_steps
    statistics = agent.env_statistics if agent else None
    opponent = fixed_opponent(config, None if config.policy else agent)
    envs = build_envs(for_evaluation(config).env, seeds, cap, viewers, statistics, opponent)
    with closing(envs), torch_threads(1):
        seed = derive_seed(config.seed, Stream.EVAL_ACTIONS)
        actor: Actor | FixedPolicy
        if agent and not config.policy:
            generator = None if config.eval.greedy else torch.Generator().manual_seed(seed)
            actor = Actor(agent, envs, generator)
        else:
            actor = FixedPolicy("policy", (agent and config.policy) or "random", envs, seed)
        stats = EpisodeStats(envs)
        quotas = episode_quotas(config.eval.episodes, envs.num_envs)
        episodes_left = torch.tensor(quotas).to(envs.mask.device)
        numbers = np.arange(quotas.max() * envs.num_envs).reshape(-1, envs.num_envs).T
        if shared is not None:
            envs.restart((seeds[0] + numbers) % 2**31, quotas)
        if trace:
            trace.begin(envs)
        indices = torch.arange(envs.num_envs).to(episodes_left)
        started = 2 if slow_start and not envs.is_batched else envs.num_envs
        while episodes_left.any():
            actions = actor.act()["actions"]
            if trace:
                trace.add_actions(actions)
            step = envs.step(actions, (episodes_left > 0) & (indices < started))
            actor.follow(step)
            if trace:
                trace.add_outcomes(step)
            if episodes := stats.add_one(step):
                ended = envs.by_env(step.episode_over).nonzero().flatten().tolist()
                is_cut = envs.by_env(step.truncated).tolist()
                for episode, index in zip(episodes, ended, strict=True):
                    number = numbers[index, quotas[index] - int(episodes_left[index])]
                    episodes_left[index] -= 1
                    started += 2
                    is_capped = is_cut[index] and episode.length >= cap
                    yield episode._replace(number=number, step=stats.steps), is_capped


class Verdict(NamedTuple):
    is_confirmed: bool
    scores: list[float]
    steps: int


def confirm(agent: Agent, config: Config, target: float, at_step: int) -> Verdict:
    """It confirms if the mean of `train.stop_window` episodes, less a margin, reaches the target.

    It gives up as soon as a full window with the mean and deviation so far would fail.
    """
    window = config.train.stop_window
    if config.train.final_temperature != 1:  # it plays as it would if the run ended here
        agent = copy.deepcopy(agent)
        agent.set_temperature(config.train.final_temperature)
    config = config.changed(
        seed=derive_seed(config.seed, Stream.CONFIRMATION, at_step),
        eval=config.eval.changed(episodes=window, seed=None),
    )
    scores = []
    with closing(play(agent, config, slow_start=True)) as episodes:
        for episode, _ in episodes:
            scores.append(episode.score)
            margin = _STANDARD_ERRORS * standard_error(scores, window)
            if fmean(scores) - margin < target:
                return Verdict(False, scores, episode.step)
    return Verdict(True, scores, episode.step)


def standard_error(scores: list[float], count: int | None = None) -> float:
    """Of the mean of `count` such scores, or else of these."""
    return stdev(scores) / math.sqrt(count or len(scores)) if len(scores) > 1 else 0.0
