"""The step contract: what goes into and comes out of each environment."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from rlgrad.envs.spaces import (
    Packing,
    action_shape,
    check_actions,
    choice_counts,
    choices_and_numbers,
)
from rlgrad.envs.tally import Summary

MakeEnv = Callable[..., gym.Env[Any, Any]]
Steps = NDArray[np.void]  # one `step_dtype` record for each environment


class Viewer(Protocol):
    """Is shown an environment after each step, before any reset."""

    def show(self, env: gym.Env[Any, Any], episode_over: bool) -> None: ...

    def close(self) -> None: ...


@dataclass(frozen=True)
class StepOptions:
    """What rlgrad does around an environment's own `step`."""

    max_episode_steps: int | None = None
    action_mask: bool = False
    log_info: Mapping[str, Summary] = field(default_factory=dict)
    legacy: bool = False  # for a run of env.revision=1


def step_dtype(env: Any, options: StepOptions) -> np.dtype[np.void]:
    """One environment's step, as a record in shared memory."""
    packing, actions = Packing(env.observation_space, not options.legacy), env.action_space
    check_actions(actions)
    choices = int(choice_counts(actions).sum())
    kind = np.int64 if choices_and_numbers(actions)[1] is None else np.float64
    fields: list[Any] = [
        ("action", kind, action_shape(actions)),
        ("active", bool),  # an inactive environment sits this step out
        ("obs", packing.dtype, packing.shape),  # of the next episode, if this one ended
        ("mask", bool, (choices if options.action_mask else 0,)),  # the choices that `obs` allows
        ("has_mask", bool),  # without one, all are allowed
        ("reward", np.float64),  # raw
        ("terminated", bool),
        ("truncated", bool),  # never together with `terminated`
        ("final_obs", packing.dtype, packing.shape),  # valid where truncated
        ("return_ends", bool),  # terminated, or a life or a point ended with no reset
        ("score", np.float64),  # raw, of the episode up to and including this step
        ("length", np.int64),
        ("info", np.float64, (len(options.log_info),)),  # of this step
        ("episode_info", np.float64, (len(options.log_info),)),  # valid where the episode ended
    ]
    return np.dtype(fields, align=True)


def has_ended(steps: Steps) -> NDArray[np.bool_]:
    ended: NDArray[np.bool_] = steps["terminated"] | steps["truncated"]
    return ended
