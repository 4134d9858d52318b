"""Snapshots of Python's own state, which a replay would neither change nor see changing."""

import random
from collections import deque
from collections.abc import Iterable, Iterator
from logging import Logger
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
from torch import Tensor

_SIMPLE = (bool, int, str, bytes, type(None))
_OPAQUE = (Tensor, type, FunctionType, MethodType, ModuleType, Logger)
_LEAVES = (*_SIMPLE, float, *_OPAQUE)
_CONTAINERS = (dict, list, tuple, set, deque)
_MAX_ITEMS = 256  # of a longer container, only the length is compared


def snapshot(owners: Iterable[Any]) -> list[Any]:
    """Return a list that compares equal for as long as nothing inside these objects changes.

    A tensor counts by its identity, since a replay does follow its numbers.
    """
    return [_describe(value) for value in _walk(owners)]


def objects_in(owners: Iterable[Any]) -> list[Any]:
    """Return every object that has attributes, at any depth of these."""
    return [x for x in _walk(owners) if hasattr(x, "__dict__") and not isinstance(x, _OPAQUE)]


def _walk(owners: Iterable[Any]) -> Iterator[Any]:
    seen = set()
    waiting = list(owners)
    while waiting:
        value = waiting.pop()
        yield value
        if isinstance(value, _LEAVES) or id(value) in seen:
            continue
        seen.add(id(value))
        if not isinstance(value, _CONTAINERS):
            waiting.extend(getattr(value, "__dict__", {}).values())
        elif len(value) <= _MAX_ITEMS:
            waiting.extend(value.values() if isinstance(value, dict) else value)


def _describe(value: Any) -> Any:
    """Return what stands for a value, apart from its parts."""
    if isinstance(value, _SIMPLE):
        return value
    if isinstance(value, _CONTAINERS):
        return len(value)
    if isinstance(value, float | np.number):
        return repr(value)  # NaN would differ from itself
    if isinstance(value, np.ndarray):
        return value.tobytes() if value.size <= _MAX_ITEMS else id(value)
    if isinstance(value, np.random.Generator):
        return repr(value.bit_generator.state)
    return value.getstate() if isinstance(value, random.Random) else id(value)


def global_generators() -> tuple[Any, ...]:
    """Return the states of Python's and numpy's global generators."""
    state: Any = np.random.get_state()
    return random.getstate(), state[1].tobytes(), state[2:]
