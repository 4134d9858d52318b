"""Testing whether the finished agent reaches the target, and giving up as soon as it cannot."""

from collections.abc import Callable, Sequence
from contextlib import closing
from statistics import fmean
from typing import NamedTuple

import numpy as np

from rlgrad.config.schema import Config
from rlgrad.envs.episodes import Episode
from rlgrad.nets.agent import Agent
from rlgrad.system.seeding import Stream, derive_seed
from rlgrad.training.evaluation import Evaluator, result_of, standard_error

# The usual margin of two standard errors is too small for a test that a run may try many times.
_STANDARD_ERRORS = 4


class Confirmation(NamedTuple):
    """The outcome of one test."""

    is_confirmed: bool
    scores: list[float]
    steps: int
    is_bound: bool = False  # whether some scores are the best that an unfinished episode could get


def is_within_reach(scores: Sequence[float], window: int, target: float) -> bool:
    """Return whether `window` episodes with this mean and deviation would confirm the target."""
    return fmean(scores) - _STANDARD_ERRORS * standard_error(scores, window) >= target


def confirm(
    evaluator: Evaluator,
    agent: Agent,
    config: Config,
    target: float,
    at_step: int,
    is_stopping: Callable[[], bool] = bool,
) -> Confirmation | None:
    """Play up to `train.stop_window` fresh episodes. Return None if `is_stopping` cut that short.

    Where the environment declares its `max_gain`, an episode under way counts with the best score
    that it can still get. So a poor agent fails after a few lost points, and not after a game.
    """
    window = config.train.stop_window
    config = config.changed(
        seed=derive_seed(config.seed, Stream.CONFIRMATION, at_step),
        eval=config.eval.changed(episodes=window, seed=None),
    )
    played: list[tuple[Episode, bool]] = []
    steps = 0
    losses: np.ndarray | float = 0.0  # in each column's episode so far
    with closing(evaluator.play(agent, config, slow_start=True)) as moments:
        for step, ended, envs in moments:
            if is_stopping():
                return None
            is_valid = step.valid.numpy(force=True)
            steps += int(is_valid.sum())
            played += ended
            bounds = []
            has_lost = False
            if envs.max_gain is not None:
                is_over = step.episode_over.numpy(force=True)
                lost = np.fmin(step.stats[:, 0].numpy(force=True), 0)
                has_lost = lost.any()
                losses = np.where(is_over, 0, losses + lost)
                bounds = (envs.max_gain + losses[is_valid & ~is_over]).tolist()
            if ended or has_lost:
                scores = [episode.score for episode, _ in played] + bounds
                if not is_within_reach(scores, window, target):
                    return Confirmation(False, scores, steps, bool(bounds))
    result = result_of(played, agent, config)
    return Confirmation(not result.excess, result.returns, steps)
