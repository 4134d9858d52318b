"""Environments from Gymnasium's registry."""

from typing import Any

import gymnasium as gym

from rlgrad.errors import InputError, suggest


def make_gym(id: str) -> gym.Env[Any, Any]:
    """`gymnasium.make`, with a short message for an id that cannot be made."""
    try:
        return gym.make(id)
    except (gym.error.UnregisteredEnv, gym.error.DeprecatedEnv):
        raise InputError(f"env.id={id} is not registered. {suggest(id, gym.registry)}") from None
    except (gym.error.Error, ModuleNotFoundError) as error:
        raise InputError(f"env.id={id} cannot be made: {error}") from None
