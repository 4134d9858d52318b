"""Copying the state of Python's global RNG quickly.

`random.getstate` and `setstate` convert 625 numbers one by one, which costs several times a small
environment's step. In CPython, those numbers lie right behind the generator's header, so they
are copied as bytes. Any interpreter for which that cannot be confirmed gets the slow way.
"""

import _random
import ctypes
import random
import struct
import sys
from typing import Any

_LAYOUT = struct.Struct("i624I")  # the position, and the words of the Mersenne Twister


def _memory_of(generator: random.Random) -> memoryview | None:
    """Return the bytes that hold a generator's state, if `getstate` agrees with them."""
    start = object.__basicsize__
    if sys.implementation.name != "cpython" or _random.Random.__basicsize__ < start + _LAYOUT.size:
        return None
    memory = memoryview((ctypes.c_char * _LAYOUT.size).from_address(id(generator) + start))
    *words, position = generator.getstate()[1]
    return memory.cast("B") if memory.tobytes() == _LAYOUT.pack(position, *words) else None


_GLOBAL: Any = random.getstate.__self__  # type: ignore[attr-defined]
_MEMORY = _memory_of(_GLOBAL)


def get_state() -> Any:
    """Return the state, in a form that only `set_state` reads."""
    if _MEMORY is None:
        return _GLOBAL.getstate()
    return _MEMORY.tobytes(), _GLOBAL.gauss_next


def set_state(state: Any) -> None:
    """Restore what `get_state` returned."""
    if _MEMORY is None:
        _GLOBAL.setstate(state)
    else:
        _MEMORY[:], _GLOBAL.gauss_next = state
