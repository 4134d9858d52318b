"""Telling PettingZoo's environments and batched simulators from plain ones."""

from typing import Any

import gymnasium as gym

from rlgrad.envs.interface import Interface
from rlgrad.errors import InputError


def is_batched(env: Any) -> bool:
    return isinstance(env, gym.vector.VectorEnv)


def has_agents(env: Any) -> bool:
    """By its members, since PettingZoo need not be installed."""
    return hasattr(env, "possible_agents") and callable(getattr(env, "action_space", None))


def takes_turns(env: Any) -> bool:
    return has_agents(env) and hasattr(env, "agent_iter")


def shared_interface(env: Any, name: str) -> Interface:
    """The spaces that all its agents have."""
    first, *others = env.possible_agents
    for kind in ("observation_space", "action_space"):
        space_of = getattr(env, kind)
        for other in others:
            if space_of(other) != space_of(first):
                raise InputError(
                    f"The agents of {name} share one policy, but {first} has the {kind} "
                    f"{space_of(first)!s:.200}, and {other} has {space_of(other)!s:.200}. "
                    "Make them equal in a wrapper, such as SuperSuit's pad_observations_v0 or "
                    "pad_action_space_v0."
                )
    return Interface(env.observation_space(first), env.action_space(first))
