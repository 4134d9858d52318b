"""A callback's calls of an environment's methods, and a record of them for a replay."""

import copy
from typing import Any

import gymnasium as gym
import numpy as np

_MOST_OF_ONE_METHOD = 200  # most calls set a value, and so make the earlier ones needless
_MOST_NUMBERS = 1000  # in an argument that is kept
BEFORE = -1  # the place of a call that came before the episode


def call(env: gym.Env[Any, Any], name: str, args: Any, kwargs: Any) -> Any:
    """A method's result or an attribute's value, as in Gymnasium's vector environments."""
    member = env.get_wrapper_attr(name)
    if not (callable(member) or args or kwargs):
        return copy.deepcopy(member)
    return member(*args, **kwargs)


class CallRecord:
    """Each call is [the steps of the episode before it, name, args, kwargs]."""

    def __init__(self) -> None:
        self.calls: list[list[Any]] = []

    def add(self, place: int, name: str, args: Any, kwargs: Any) -> None:
        if _can_be_stored([args, kwargs]):
            alike = [number for number, call in enumerate(self.calls) if call[1] == name]
            if len(alike) == _MOST_OF_ONE_METHOD:
                del self.calls[alike[0]]
            self.calls.append(copy.deepcopy([place, name, args, kwargs]))

    def begin_episode(self) -> None:
        for record in self.calls:
            record[0] = BEFORE


def _can_be_stored(value: Any) -> bool:
    if type(value) is dict:
        return _can_be_stored([*value, *value.values()])
    if type(value) in (list, tuple):
        return len(value) <= _MOST_NUMBERS and all(map(_can_be_stored, value))
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind in "biuf" and value.size <= _MOST_NUMBERS
    return value is None or type(value) in (bool, int, float, str)
