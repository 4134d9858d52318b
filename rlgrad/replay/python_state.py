"""Snapshots of Python's own state, which a replay would neither change nor see changing."""

import random
from collections import deque
from collections.abc import Iterable
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
from torch import Tensor

_SIMPLE = (bool, int, str, bytes, type(None))
_OPAQUE = (Tensor, type, FunctionType, MethodType, ModuleType)
_MAX_ITEMS = 256  # of a longer container, only the length is compared


def snapshot(owners: Iterable[Any]) -> list[Any]:
    """Return a list that compares equal for as long as nothing inside these objects changes.

    A tensor counts by its identity, since a replay does follow its numbers.
    """
    found: list[Any] = []
    seen = set()
    waiting = list(owners)
    while waiting:
        value = waiting.pop()
        if isinstance(value, _SIMPLE):
            found.append(value)
        elif isinstance(value, float | np.number):
            found.append(repr(value))  # NaN would differ from itself
        elif id(value) not in seen:
            seen.add(id(value))
            found.append(_describe(value, waiting))
    return found


def _describe(value: Any, waiting: list[Any]) -> Any:
    """Return what stands for the object itself, and add its parts to `waiting`."""
    if isinstance(value, dict | list | tuple | set | deque):
        if len(value) <= _MAX_ITEMS:
            waiting.extend(value.values() if isinstance(value, dict) else value)
        return len(value)
    if isinstance(value, np.ndarray):
        return value.tobytes() if value.size <= _MAX_ITEMS else id(value)
    if isinstance(value, np.random.Generator):
        return repr(value.bit_generator.state)
    if isinstance(value, random.Random):
        return value.getstate()
    if not isinstance(value, _OPAQUE):
        waiting.extend(getattr(value, "__dict__", {}).values())
    return id(value)


def global_generators() -> tuple[Any, ...]:
    """Return the states of Python's and numpy's global generators."""
    state: Any = np.random.get_state()
    return random.getstate(), state[1].tobytes(), state[2:]
