"""Finding the tensors in arguments and results, at any depth of containers and dataclasses."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import is_dataclass
from typing import Any

from torch import Tensor

Builder = Callable[[Iterator[Tensor]], Any]
_SEQUENCES = (tuple, list)


def flatten(value: Any, tensors: list[Tensor], strides: bool = True) -> Any:
    """Append the tensors of `value` to the list, and return a hashable outline of it.

    Two values have equal outlines if they differ only in their tensors' numbers, or without
    `strides` also in how those lie in memory.
    """
    if isinstance(value, Tensor):
        tensors.append(value)
        return value.dtype, value.shape, strides and value.stride()
    if value is None:
        return None
    if isinstance(value, _SEQUENCES):
        return tuple([flatten(item, tensors, strides) for item in value])
    if isinstance(value, dict):
        return tuple([(key, flatten(item, tensors, strides)) for key, item in value.items()])
    if _is_record(value):
        return flatten(vars(value), tensors, strides)
    return value if isinstance(value, Hashable) else id(value)


def _is_record(value: Any) -> bool:
    return is_dataclass(value) and not isinstance(value, type) and hasattr(value, "__dict__")


def tensors_in(value: Any) -> list[Tensor]:
    """Return the tensors of `value`, in order."""
    tensors: list[Tensor] = []
    flatten(value, tensors)
    return tensors


def builder(value: Any) -> Builder:
    """Return a function that makes a value like this one from other tensors, given in order."""
    kind: Any = type(value)
    if isinstance(value, Tensor):
        return next
    if isinstance(value, tuple | list):
        items = [builder(item) for item in value]
        make = getattr(kind, "_make", kind)  # a named tuple takes no iterable
        return lambda tensors: make([item(tensors) for item in items])
    if isinstance(value, dict):
        entries = [(key, builder(item)) for key, item in value.items()]
        return lambda tensors: {key: item(tensors) for key, item in entries}
    if _is_record(value):
        fields = builder(vars(value))
        return lambda tensors: _instance(kind, fields(tensors))
    return lambda tensors: value


def _instance(kind: Any, fields: dict[str, Any]) -> Any:
    instance = object.__new__(kind)  # a dataclass may have fields that `__init__` does not take
    vars(instance).update(fields)
    return instance
