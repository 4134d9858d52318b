"""A short stretch of random play in one environment, and whether another copy repeats it."""

import copy
import math
import time
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rlgrad.envs.base import Envs
from rlgrad.envs.steps import has_ended

_MOST_STEPS, _MOST_EPISODES = 20_000, 100
_REPEATED_SHARE = 0.25  # of the time, so that the two repeats stay short


@dataclass
class Trial:
    low: NDArray[Any]  # of each number in the observations
    high: NDArray[Any]
    rewards: list[float] = field(default_factory=list)
    scores: list[float] = field(default_factory=list)
    lengths: list[int] = field(default_factory=list)
    speed: float = math.nan
    opening: list[tuple[NDArray[Any], Any]] = field(default_factory=list)  # actions and outcomes
    states: dict[int, Any] = field(default_factory=dict)  # after so many steps of the opening


def play_at_random(envs: Envs, act: Callable[[], NDArray[Any]], seconds: float) -> Trial:
    trial = Trial(envs.steps["obs"][0].copy(), envs.steps["obs"][0].copy())
    start, spent = time.perf_counter(), 0.0
    while spent < seconds and envs.steps_taken < _MOST_STEPS and len(trial.scores) < _MOST_EPISODES:
        actions = act()
        step = envs.step(actions)[0]
        trial.low, trial.high = np.fmin(trial.low, step["obs"]), np.fmax(trial.high, step["obs"])
        trial.rewards.append(float(step["reward"]))
        if (over := envs.finished()).any():
            scores, lengths, _ = envs.results(over)
            trial.scores += scores.tolist()
            trial.lengths += lengths.tolist()
        if spent < _REPEATED_SHARE * seconds:
            trial.opening.append((actions, _outcome(envs)))
            if (count := len(trial.opening)).bit_count() == 1:
                trial.states[count] = copy.deepcopy(envs.state_dict())
        spent = time.perf_counter() - start
    trial.speed = envs.steps_taken / spent
    return trial


def repeats(envs: Envs, trial: Trial, first: int = 0) -> bool:
    """Whether the same actions have the same outcomes here."""
    for actions, outcome in trial.opening[first:]:
        envs.step(actions)
        if _outcome(envs) != outcome:
            return False
    return True


def is_restorable(envs: Envs, trial: Trial) -> bool:
    """From a state that has a good part of the opening before it and after it."""
    count = max((count for count in trial.states if count <= 0.75 * len(trial.opening)), default=1)
    return not envs.load_state_dict(trial.states[count]) and repeats(envs, trial, first=count)


def _outcome(envs: Envs) -> tuple[int, float, bool]:
    step = envs.steps[0]
    return zlib.crc32(step["obs"].tobytes()), float(step["reward"]), bool(has_ended(envs.steps)[0])
