"""Refusing a batched simulator whose episodes or rewards rlgrad could not follow."""

from collections.abc import Sequence
from contextlib import closing
from typing import Any

import torch
from gymnasium.vector import AsyncVectorEnv, AutoresetMode
from torch import Tensor

from rlgrad.envs.host.raw_rewards import learning_wrappers
from rlgrad.envs.host.statistics import keeps_a_mean
from rlgrad.envs.host.wrappers import layers
from rlgrad.envs.validation import (
    close_safely,
)
from rlgrad.errors import EnvFaultError, InputError


def autoreset_mode_of(sim: Any, name: str, configured: str | None) -> AutoresetMode:
    """Return when it resets an episode. Raises `InputError` if neither it nor the config says."""
    declared = getattr(sim.unwrapped, "autoreset_mode", None) or sim.metadata.get("autoreset_mode")
    if declared:
        return AutoresetMode(declared)
    if configured:
        return AutoresetMode[configured.upper()]
    close_safely(sim)
    raise InputError(
        f"{name} does not say when it resets an episode that has ended. Add "
        "env.autoreset=same_step if that very step returns the next episode's first observation, "
        "next_step if the step after does, or disabled if it waits for reset(). Or declare it "
        "in its metadata['autoreset_mode']."
    )


def check_partial_reset(chosen: Tensor, after: Sequence[Tensor], before: Sequence[Tensor]) -> None:
    """Refuse a simulator that has also restarted the episodes that were to go on."""
    for new, old in zip(after, before, strict=True):
        if not torch.allclose(new[~chosen].double(), old[~chosen].double(), equal_nan=True):
            raise EnvFaultError(
                "its reset() changed the observations of environments outside "
                "options['reset_mask']. Make it obey that mask, or let it reset its episodes itself"
            )


def refuse_hidden_wrappers(sim: Any, declared: Sequence[str]) -> None:
    """Refuse the wrappers in an `AsyncVectorEnv` that rlgrad would have to look into."""
    if not isinstance(sim.unwrapped, AsyncVectorEnv):
        return
    with closing(sim.unwrapped.env_fns[0]()) as env:
        hidden = [*learning_wrappers(env, declared), *filter(keeps_a_mean, layers(env))]
    if hidden:
        close_safely(sim)
        raise InputError(
            f"{type(hidden[0]).__name__} inside an AsyncVectorEnv hides the task's own rewards, or "
            "the statistics that the agent needs. Use a SyncVectorEnv, or in the wrapper's place "
            "env.normalize_observations, env.normalize_rewards or env.clip_rewards."
        )
