"""Scoring a frozen policy on whole episodes."""

import copy
import math
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from rlgrad.config.keys import for_evaluation
from rlgrad.config.schema import Config
from rlgrad.envs.base import Envs
from rlgrad.envs.episode_stats import Episode, as_episodes, episode_quotas
from rlgrad.envs.make import build_envs
from rlgrad.envs.spaces import choice_counts, choices_and_numbers
from rlgrad.envs.steps import Viewer
from rlgrad.envs.trajectory_csv import Trace
from rlgrad.nets.agent import Agent
from rlgrad.nets.heads import Choices, apply_temperature
from rlgrad.rollout.collector import Actor
from rlgrad.system.device import torch_threads
from rlgrad.system.seeding import Stream, derive_seed
from rlgrad.training.agents import fixed_opponent

_Policy = Callable[[], NDArray[Any]]  # the next action for each environment
# More would play faster, but every episode that is under way is wasted when the test gives up.
_MOST_ENVS = 4
# A run may try many times, and the final evaluation has luck of its own, so two are too few.
_STANDARD_ERRORS = 4


@dataclass(frozen=True)
class Evaluation:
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
    played = list(play(agent, config, viewers, trace))
    info = {
        key: fmean(values)
        for key in played[0][0].info
        if (values := [e.info[key] for e, _ in played if math.isfinite(e.info[key])])
    }
    return Evaluation([e.score for e, _ in played], sum(capped for _, capped in played), info)


@torch.no_grad()
def play(
    agent: Agent | None, config: Config, viewers: Sequence[Viewer] = (), trace: Trace | None = None
) -> Generator[tuple[Episode, bool], None, None]:
    """Each of `eval.episodes` as it ends, and whether it was capped. No agent means random play.

    The environments are new, and the viewers see the first. `config.seed` decides all chance.
    """
    count, cap = min(config.env.num_envs, config.eval.episodes), config.eval.max_episode_steps
    seeds = [derive_seed(config.seed, Stream.EVAL_ENVS, place) for place in range(count)]
    seed = derive_seed(config.seed, Stream.EVAL_ACTIONS)
    statistics = agent.env_statistics if agent else None
    envs = build_envs(
        for_evaluation(config).env, seeds, cap, viewers, statistics, fixed_opponent(config)
    )
    with closing(envs), torch_threads(1):
        episodes_left = episode_quotas(config.eval.episodes, envs.copies)
        act = _policy(agent, envs, seed, config.eval.greedy) if agent else random_play(envs, seed)
        if trace:
            trace.begin(envs)
        while episodes_left.any():
            obs = envs.steps["obs"].copy()
            steps = envs.step(act(), episodes_left > 0)
            if trace:
                trace.add(obs)
            if (over := envs.finished()).any():
                episodes_left -= over
                is_cut = np.ravel(steps["truncated"].reshape(envs.copies, -1)[over].any(1)).tolist()
                results = np.full(len(is_cut), envs.steps_taken), *envs.results(over)
                for episode, cut in zip(
                    as_episodes([results], envs.info_keys), is_cut, strict=True
                ):
                    yield episode, cut and episode.length >= cap


def _policy(agent: Agent, envs: Envs, seed: int, greedy: bool) -> _Policy:
    actor, generator = Actor(agent, envs.num_envs), torch.Generator().manual_seed(seed)

    def act() -> NDArray[Any]:
        actor.follow(envs.steps)  # before the first step none is active, so this does nothing
        policy, _ = actor.predict(envs.steps)
        return agent.in_env_units(policy.mode() if greedy else policy.sample(generator))

    return act


def random_play(envs: Envs, seed: int) -> _Policy:
    """Uniform over the allowed choices, and Gymnasium's own `sample` of a Box."""
    discrete, box = choices_and_numbers(copy.deepcopy(envs.action_space))
    draws: list[_Policy] = []
    if discrete is not None:
        choices, generator = Choices(discrete), torch.Generator().manual_seed(seed)
        logits = torch.zeros(envs.num_envs, int(choice_counts(discrete).sum()))
        draws.append(
            lambda: choices(logits, torch.tensor(envs.steps["mask"])).sample(generator).numpy()
        )
    if box is not None:
        box.seed(seed)
        draws.append(lambda: np.stack([box.sample() for _ in range(envs.num_envs)]))
    return draws[0] if len(draws) == 1 else lambda: np.hstack([draw() for draw in draws])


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
        apply_temperature(agent.policy_head, config.train.final_temperature)
    config = config.changed(
        seed=derive_seed(config.seed, Stream.CONFIRMATION, at_step),
        env=config.env.changed(num_envs=min(config.env.num_envs, _MOST_ENVS)),
        eval=config.eval.changed(episodes=window),
    )
    scores = []
    with closing(play(agent, config)) as episodes:
        for episode, _ in episodes:
            scores.append(episode.score)
            deviation = stdev(scores) if len(scores) > 1 else 0.0
            margin = _STANDARD_ERRORS * deviation / math.sqrt(window)
            if fmean(scores) - margin < target:
                return Verdict(False, scores, episode.step)
    return Verdict(True, scores, episode.step)


def standard_error(scores: list[float]) -> float:
    return stdev(scores) / math.sqrt(len(scores)) if len(scores) > 1 else 0.0
