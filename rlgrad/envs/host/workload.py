"""How many processes should step a run's environments. No result depends on the answer."""

import math
import time

import numpy as np

from rlgrad.envs.base import Envs
from rlgrad.envs.random_actions import RandomActions

# What a step of all environments loses to its messages: with any worker, and for each one.
_SECONDS_FOR_WORKERS = 100e-6
_SECONDS_FOR_EACH = 50e-6
_TRIAL_STEPS = 32
_TRIAL_SECONDS = 0.1


def paying_processes(step_seconds: float, num_envs: int, cores: int) -> int:
    """Return the number of processes that steps such environments soonest."""

    def seconds(processes: int) -> float:
        messages = _SECONDS_FOR_WORKERS + _SECONDS_FOR_EACH * (processes - 1)
        return math.ceil(num_envs / processes) * step_seconds + (messages if processes > 1 else 0)

    return min(range(1, min(num_envs, cores) + 1), key=seconds)


def time_a_step(envs: Envs) -> float:
    """Play at random for a moment, and return the mean seconds of a step, resets included."""
    draw = RandomActions(envs.spaces.action_space)
    rng = np.random.default_rng(0)
    seconds: list[float] = []
    while len(seconds) < _TRIAL_STEPS and sum(seconds[1:]) < _TRIAL_SECONDS:
        envs.send(draw(envs.mask, rng))
        start = time.perf_counter()
        envs.receive()
        seconds.append(time.perf_counter() - start)
    return float(np.mean(seconds[1:]))  # the first step may load or check something
