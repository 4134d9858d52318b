"""Environments from Gymnasium's registry."""

import warnings
from typing import Any, Literal

import gymnasium as gym

from rlgrad.errors import InputError, suggest


def make_gym(id: str, render_mode: Literal["rgb_array"] | None = None) -> gym.Env[Any, Any]:
    """`gymnasium.make`, with a short message for an id that cannot be made."""
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*is out of date")  # the user chose that version
            return gym.make(id, render_mode=render_mode) if render_mode else gym.make(id)
    except (gym.error.UnregisteredEnv, gym.error.DeprecatedEnv):
        raise InputError(f"env.id={id} is not registered. {suggest(id, gym.registry)}") from None
    except (gym.error.Error, ModuleNotFoundError) as error:
        raise InputError(f"env.id={id} cannot be made: {error}") from None
