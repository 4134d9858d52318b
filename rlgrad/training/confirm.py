"""`train.stop_when_solved=confirmed`: fresh episodes decide whether the frozen policy has won."""

import math
from contextlib import closing
from statistics import fmean, stdev
from typing import NamedTuple

from rlgrad.config.schema import Config
from rlgrad.nets.agent import Agent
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
    """Gives up at the first episode that leaves the mean so far below the target.

    It confirms if the mean of `train.stop_window` episodes, less a margin, reaches the target.
    """
    config = config.changed(
        seed=derive_seed(config.seed, Stream.CONFIRMATION, at_step),
        env=config.env.changed(num_envs=min(config.env.num_envs, _MOST_ENVS)),
        eval=config.eval.changed(episodes=config.train.stop_window),
    )
    scores = []
    with closing(play(agent, config)) as episodes:
        for episode, _ in episodes:
            scores.append(episode.score)
            if fmean(scores) < target:
                break
    margin = _STANDARD_ERRORS * standard_error(scores)
    return Verdict(fmean(scores) - margin >= target, scores, episode.step)


def standard_error(scores: list[float]) -> float:
    return stdev(scores) / math.sqrt(len(scores)) if len(scores) > 1 else 0.0
