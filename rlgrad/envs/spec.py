"""What an agent has to know of an environment, and its form in a checkpoint."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, NamedTuple, Protocol, Self

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Text, Tuple

from rlgrad.config.types import State
from rlgrad.envs.sequences import Sequences
from rlgrad.envs.spaces import Simple, Space, choice_counts, leaves


class Viewer(Protocol):
    """What is shown an environment after each step, before any reset."""

    def show(self, env: gym.Env[Any, Any], episode_over: bool) -> None:
        """Look at the environment."""

    def close(self) -> None:
        """Finish, since the environment is being closed."""


class StepOptions(NamedTuple):
    """The settings that each step of an environment follows."""

    max_episode_steps: int | None = None
    action_mask: bool = False
    log_info: Mapping[str, str] = {}  # sum, mean or last for each key
    learning_wrappers: tuple[str, ...] = ()  # which are left out of the score


def episode_quotas(episodes: int, envs: int) -> np.ndarray:
    """Return how many episodes each environment must play.

    They are fixed beforehand, since taking the first ones to finish would favour short episodes.
    """
    return (episodes + np.arange(envs)[::-1]) // envs


@dataclass(frozen=True)
class EnvSpaces:
    """What an agent has to know. Checkpoints hold it, so that loading builds no environment."""

    observation_space: Space
    action_space: Space
    has_masks: bool = False  # whether the environment gives them
    has_mask_method: bool = False
    policy_keys: list[str] | None = None  # the parts that a simulator means for the policy
    frame_stack: int = 1  # how many of the latest observations the agent stacks itself
    action_names: list[str] | None = None  # Atari's, such as UPFIRE
    sequences: Sequences = field(default_factory=Sequences)  # which the space shows padded

    def saved(self) -> State:
        """Return it as plain data."""
        values = {k: _plain(v) if isinstance(v, gym.Space) else v for k, v in vars(self).items()}
        return values | {"sequences": self.sequences.saved()}

    @classmethod
    def from_saved(cls, saved: State) -> Self:
        """Return the spaces that `saved` was given."""
        values: State = {k: _space(v) if type(v) is dict else v for k, v in saved.items()}
        if "sequences" in saved:
            values["sequences"] = Sequences.from_saved(saved["sequences"])
        return cls(**values)

    def mismatch(self, env: Any) -> str | None:
        """Return why the agent cannot play in that environment. Other bounds are no reason."""
        for name in ("observation_space", "action_space"):
            ours = getattr(self, name)
            theirs = getattr(env, name)
            if _layout(ours) != _layout(theirs):
                return f"its {name} is {theirs!s:.200}, and the agent's is {ours!s:.200}"
        return None


def _layout(space: Space) -> list[Any]:
    parts = ((path, leaf) for path, leaf in leaves(space) if isinstance(leaf, Simple))
    return [(path, leaf.shape, choice_counts(leaf).tolist()) for path, leaf in parts]


def _plain(space: Any) -> State:
    if isinstance(space, Dict):
        return {"kind": "Dict", "parts": [[_key(k), _plain(inner)] for k, inner in space.items()]}
    if isinstance(space, Tuple):
        return {"kind": "Tuple", "parts": [_plain(inner) for inner in space]}
    common = {"shape": list(space.shape or ()), "dtype": np.dtype(space.dtype).name}
    if isinstance(space, Box):
        return {"kind": "Box", "low": _short(space.low), "high": _short(space.high), **common}
    if isinstance(space, Discrete):
        return {"kind": "Discrete", "n": int(space.n), "start": int(space.start), **common}
    if isinstance(space, MultiDiscrete):
        values = {"n": _short(space.nvec), "start": _short(space.start)}
        return {"kind": "MultiDiscrete", **values, **common}
    if isinstance(space, MultiBinary):
        return {"kind": "MultiBinary", "n": np.asarray(space.n).tolist()}
    return {"kind": "Text"}


def _key(key: Any) -> Any:
    """An enum's member equals its value, and only that can be stored."""
    key = key.value if isinstance(key, Enum) else key
    return key.item() if isinstance(key, np.generic) else key


def _short(array: Any) -> Any:
    """One number for all the pixels of an image."""
    return array.flat[0].item() if np.unique(array).size == 1 else array.tolist()


def _space(plain: State) -> Space:
    def full(key: str) -> Any:
        return np.full(plain["shape"], plain[key], plain["dtype"])

    match plain["kind"]:
        case "Dict":
            return Dict([(key, _space(inner)) for key, inner in plain["parts"]])
        case "Tuple":
            return Tuple(map(_space, plain["parts"]))
        case "Box":
            return Box(full("low"), full("high"), dtype=plain["dtype"])
        case "Discrete":  # older versions of Gymnasium take no type
            kind = {} if plain["dtype"] == "int64" else {"dtype": plain["dtype"]}
            return Discrete(plain["n"], start=plain["start"], **kind)
        case "MultiDiscrete":
            return MultiDiscrete(full("n"), plain["dtype"], start=full("start"))
        case "MultiBinary":
            return MultiBinary(plain["n"])
    return Text(1)
