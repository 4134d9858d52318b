"""`train.stop_when_solved=confirmed`: fresh episodes decide whether the frozen policy has won."""

import copy
import math
from contextlib import closing
from statistics import fmean, stdev
from typing import NamedTuple

from rlgrad.config.schema import Config
from rlgrad.nets.agent import Agent
from rlgrad.nets.heads import temper
from rlgrad.system.seeding import Stream, derive_seed
from rlgrad.training.evaluate import play

# More would play faster, but every episode that is under way is wasted when the test gives up.
_MOST_ENVS = 4
# A run may try many times, and the final evaluation has luck of its own, so two are too few.
_STANDARD_ERRORS = 4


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
        temper(agent.policy_head, config.train.final_temperature)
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
