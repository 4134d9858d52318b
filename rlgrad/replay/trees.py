"""Finding the tensors in arguments and results, at any depth of containers and dataclasses."""

from collections.abc import Callable, Iterator
from dataclasses import is_dataclass
from typing import Any

from torch import Tensor

Builder = Callable[[Iterator[Tensor]], Any]


def flatten(value: Any, tensors: list[Tensor]) -> Any:
    """Append the tensors of `value` to the list, and return a hashable outline of it.

    Two values have equal outlines if they differ only in their tensors' numbers.
    """
    if isinstance(value, Tensor):
        tensors.append(value)
        return value.dtype, value.shape, value.stride()
    if isinstance(value, tuple | list):
        return tuple([flatten(item, tensors) for item in value])
    if isinstance(value, dict):
        return tuple([(key, flatten(item, tensors)) for key, item in value.items()])
    if is_dataclass(value):
        return flatten(vars(value), tensors)
    return value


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
    if is_dataclass(value):
        fields = builder(vars(value))
        return lambda tensors: _instance(kind, fields(tensors))
    return lambda tensors: value


def _instance(kind: Any, fields: dict[str, Any]) -> Any:
    instance = object.__new__(kind)  # a dataclass may have fields that `__init__` does not take
    vars(instance).update(fields)
    return instance
